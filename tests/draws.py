"""Seeded draws of dtype, size, batch, strides, triangle and family, and each op's gate on them."""

import random

import torch
from support import DTYPES, layouts, poison

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, gates


class Draw(random.Random):
    """n is log-uniform up to `largest`, and a batch has up to 512 matrices or so many `entries`."""

    def __init__(self, seed, device, largest, entries):
        super().__init__(seed)
        self.device, self.upper, self.dtype = device, self.random() < 0.5, self.choice(DTYPES)
        self.n = int((largest + 1) ** self.random())
        self.batch = self.randint(1, max(1, min(512, entries // self.n**2)))

    def __str__(self):
        return f"{self.family} {self.dtype} {self.batch}×{self.n}×{self.n}"

    def matrices(self, kinds):
        self.family = self.choice(list(kinds))
        shape = self.batch, self.n, self.dtype, self.device
        A = families.make(self.family, *shape, self.getrandbits(31))
        # Some families have one matrix of each size. A factor changes how each of these rounds.
        generator = torch.Generator(self.device).manual_seed(self.getrandbits(31))
        factors = 1 + torch.rand(self.batch, 1, 1, device=self.device, generator=generator)
        factors[0] = 1
        return A * factors

    def disguised(self, A):
        A = poison(A, self.upper)
        return self.choice([A, *layouts(A)])


def eigh(draw):
    A = draw.matrices(families.EIGH)
    w, V, _ = fl.eigh_ex(draw.disguised(A), "LU"[draw.upper])
    return gates.eigh(A, w, V)


def eigvalsh(draw):
    A = draw.matrices(families.EIGH)
    return gates.eigvalsh(A, fl.eigvalsh(draw.disguised(A), "LU"[draw.upper]))


def cholesky(draw):
    A = draw.matrices(families.CHOLESKY)
    function = draw.choice([fl.cholesky_ex, fl.cholesky_jittered])
    L = function(draw.disguised(A), upper=draw.upper).L
    return gates.cholesky(A, L.mH if draw.upper else L)


def solve(draw):
    L = torch.linalg.cholesky(gates.wide(draw.matrices(families.CHOLESKY))).to(draw.dtype)
    source = families.Source(draw.batch, draw.n, draw.dtype, draw.device, draw.getrandbits(31))
    B, T = source.gaussian(int(100 ** draw.random())).to(L), L.mH if draw.upper else L
    if draw.random() < 0.5:
        X = fl.cholesky_solve(B, draw.disguised(T), draw.upper)
        return gates.cholesky_solve(L, B, X, torch.cholesky_solve(B, L))
    X = fl.solve_triangular(draw.disguised(T), B, upper=draw.upper)
    return gates.solve(T, B, X, torch.linalg.solve_triangular(T, B, upper=draw.upper))


CASES = [eigh, eigvalsh, cholesky, solve]
