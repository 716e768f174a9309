"""Seeded draws of op, dtype, size, batch, strides, triangle and family. None may miss a gate."""

import random

import pytest
import torch
from support import DTYPES, layouts, poison

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, gates


class Draw(random.Random):
    def __init__(self, seed, device):
        super().__init__(seed)
        self.device, self.upper = device, self.random() < 0.5

    def matrices(self, kinds, least_batch=1, least_n=1):
        largest, elements = (600, 2**19) if self.device == "cuda" else (140, 2**12)
        n = max(least_n, int((largest / least_batch**0.3) ** self.random()))
        batch = least_batch + int(min(3000, 1 + elements / n**2) ** self.random()) - 1
        family, dtype = self.choice(list(kinds)), self.choice(DTYPES)
        # Above n = 32 a planted spectrum is slow to make, and the batch repeats its first few.
        distinct = batch if n <= 32 else min(batch, least_batch + 3)
        A = families.make(
            family, distinct, n, dtype, "cpu" if n <= 32 else self.device, self.getrandbits(31)
        )
        return A.to(self.device)[torch.arange(batch) % distinct]

    def disguised(self, A):
        A = poison(A, self.upper)
        return self.choice([A, *layouts(A)])


def eigh(draw):
    A = draw.matrices(families.EIGH)
    w, V, info = fl.eigh_ex(draw.disguised(A), "LU"[draw.upper])
    assert not info.any()
    return gates.eigh(A, w, V)


def eigvalsh(draw):
    A = draw.matrices(families.EIGH)
    return gates.eigvalsh(A, fl.eigvalsh(draw.disguised(A), "LU"[draw.upper]))


def cholesky(draw):
    A = draw.matrices(families.CHOLESKY)
    function = draw.choice([fl.cholesky_ex, fl.cholesky_jittered])
    L, *rest = function(draw.disguised(A), upper=draw.upper)
    assert not any(x.any() for x in rest)
    return gates.cholesky(A, L.mH if draw.upper else L)


def solve(draw):
    # The gate compares the worst residuals of two batches, so it needs more than a few roundings in
    # each, and rows of one scale.
    L = torch.linalg.cholesky(draw.matrices(families.CHOLESKY, least_batch=24, least_n=2))
    wide = L.to(torch.promote_types(L.dtype, torch.float64))
    scale = wide.norm(dim=-1, keepdim=True)
    B = (torch.randn(*L.shape[:-1], int(100 ** draw.random())).to(wide) * scale).to(L)
    T, unit = L.mH if draw.upper else L, wide / scale
    if draw.random() < 0.5:
        X = fl.cholesky_solve(B, draw.disguised(T), draw.upper)
        return gates.solve(unit @ unit.mH, B / scale, X * scale, torch.cholesky_solve(B, L) * scale)
    B = (B / scale).to(L) if draw.upper else B
    X = fl.solve_triangular(draw.disguised(T), B, upper=draw.upper)
    theirs = torch.linalg.solve_triangular(T, B, upper=draw.upper)
    if draw.upper:
        return gates.solve(unit.mH, B, X * scale, theirs * scale)
    return gates.solve(unit, B / scale, X, theirs)


@pytest.mark.parametrize("part", range(5))
@pytest.mark.parametrize("case", [eigh, eigvalsh, cholesky, solve])
def test_random_cases(native, case, part):
    """5,000 cases on a GPU, and 100 in the emulator."""
    count = 250 if native == "cuda" else 5
    errors = {seed: case(Draw(seed, native)) for seed in range(part * count, (part + 1) * count)}
    assert not {seed: error for seed, error in errors.items() if not error <= 1}
