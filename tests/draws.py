"""Seeded draws of dtype, size, batch, strides, triangle and family, and each op's tolerance on them."""

import random

import torch
from support import DTYPES, is_native, layouts, poison

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, tolerances


class Draw(random.Random):
    """n is log-uniform up to `largest`, and a batch has up to 512 matrices or so many `entries`."""

    def __init__(self, seed, device, largest, entries):
        super().__init__(seed)
        self.device, self.upper, self.dtype = device, self.random() < 0.5, self.choice(DTYPES)
        self.n = int((largest + 1) ** self.random())
        self.rows = self.n
        self.judged = self.batch = self.randint(1, max(1, min(512, entries // self.n**2)))

    def __str__(self):
        return f"{self.family} {self.dtype} {self.batch}×{self.rows}×{self.n}"

    def matrices(self, kinds):
        self.family = self.choice(list(kinds))
        shape = self.batch, self.n, self.dtype, self.device
        A = families.make(self.family, *shape, self.getrandbits(31))
        # Some families have one matrix of each size. A factor changes how each of these rounds.
        generator = torch.Generator(self.device).manual_seed(self.getrandbits(31))
        factors = 1 + torch.rand(self.batch, 1, 1, device=self.device, generator=generator)
        factors[0] = 1
        return A * factors

    def rectangles(self):
        """Half are square. Of the others, one side is log-uniform up to n."""
        if self.random() < 0.5:
            sides = self.n, int((self.n + 1) ** self.random())
            self.rows, self.n = sides[::-1] if self.upper else sides
        self.family = self.choice(list(families.RECTANGULAR))
        shape = self.batch, self.rows, self.n
        A = families.rectangular(self.family, shape, self.dtype, self.device, self.getrandbits(31))
        return self.choice([A, *layouts(A)])

    def disguised(self, A):
        A = poison(A, self.upper)
        return self.choice([A, *layouts(A)])


def eigh(draw):
    A = draw.matrices(families.EIGH)
    w, V, _ = fl.eigh_ex(draw.disguised(A), "LU"[draw.upper])
    return tolerances.eigh(A, w, V)


def eigvalsh(draw):
    A = draw.matrices(families.EIGH)
    return tolerances.eigvalsh(A, fl.eigvalsh(draw.disguised(A), "LU"[draw.upper]))


def cholesky(draw):
    A = draw.matrices(families.CHOLESKY)
    function = draw.choice([fl.cholesky_ex, fl.cholesky_jittered])
    L = function(draw.disguised(A), upper=draw.upper).L
    return tolerances.cholesky(A, L.mH if draw.upper else L)


def solve(draw):
    L = torch.linalg.cholesky(tolerances.wide(draw.matrices(families.CHOLESKY))).to(draw.dtype)
    source = families.Source(draw.batch, draw.n, draw.dtype, draw.device, draw.getrandbits(31))
    B, T = source.gaussian(int(100 ** draw.random())).to(L), L.mH if draw.upper else L
    if draw.random() < 0.5:
        X = fl.cholesky_solve(B, draw.disguised(T), draw.upper)
        return tolerances.cholesky_solve(L, B, X, torch.cholesky_solve(B, L))
    X = fl.solve_triangular(draw.disguised(T), B, upper=draw.upper)
    return tolerances.solve(T, B, X, torch.linalg.solve_triangular(T, B, upper=draw.upper))


def subset(draw):
    A, lo = draw.matrices(families.EIGH), draw.randrange(draw.n)
    ends = lo, lo + int((draw.n - lo + 1) ** draw.random())
    return tolerances.eigh(
        A, *fl.eigh_ex(draw.disguised(A), "LU"[draw.upper], subset_by_index=ends)[:2]
    )


def qr(draw):
    A = draw.rectangles()
    return tolerances.qr(A, *fl.qr(A, draw.choice(["reduced", "complete"])))


def svd(draw):
    A = draw.rectangles()
    return tolerances.svd(A, *fl.svd_ex(A, draw.random() < 0.5)[:3])


def polar(draw):
    A = draw.rectangles()
    special = draw.upper and draw.rows == draw.n and not A.is_complex()
    return tolerances.polar(A, *fl.polar(A, special=special)[:2], special)


def general(draw, square=True):
    """Of the families whose square matrices are invertible."""
    if not square and draw.random() < 0.5:
        sides = draw.n, int((draw.n + 1) ** draw.random())
        draw.rows, draw.n = sides[::-1] if draw.upper else sides
    draw.family = draw.choice(["gaussian", "mixed-rows", "mixed-columns", "huge", "tiny"])
    A = families.rectangular(
        draw.family, (draw.batch, draw.rows, draw.n), draw.dtype, draw.device, draw.getrandbits(31)
    )
    return draw.choice([A, *layouts(A)])


def lu(draw):
    A = draw.rectangles() if draw.random() < 0.5 else general(draw, square=False)
    return tolerances.lu(A, *fl.lu_factor_ex(A)[:2])


def general_solve(draw):
    A = general(draw)
    source = families.Source(draw.batch, draw.n, draw.dtype, draw.device, draw.getrandbits(31))
    B, how = source.gaussian(int(100 ** draw.random())).to(A), draw.randrange(5)
    A = A[:1] if draw.random() < 0.2 else A
    if how == 0:
        identity = torch.eye(draw.n, dtype=A.dtype, device=A.device)
        return tolerances.general_solve(A, identity, fl.inv_ex(A).inverse)
    if how < 3:
        X = fl.solve_ex(A, B).result if how == 1 else fl.solve_ex(A.mH, B.mH, left=False).result.mH
    else:
        X = fl.lu_solve(*fl.lu_factor_ex(A.mH if how == 3 else A)[:2], B, adjoint=how == 3)
    return tolerances.general_solve(A, B, X)


def update(draw):
    L = torch.linalg.cholesky(tolerances.wide(draw.matrices(["wishart"]))).to(draw.dtype)
    source = families.Source(draw.batch, draw.n, draw.dtype, draw.device, draw.getrandbits(31))
    V, sign = source.gaussian(draw.randint(1, 4)).to(L), draw.choice([1, -1])
    if sign < 0:
        V = L @ V / (1.5 * torch.linalg.matrix_norm(V, keepdim=True))
    given = draw.disguised(L.mH if draw.upper else L)
    updated = fl.cholesky_update(given, V, downdate=sign < 0, upper=draw.upper).L
    return tolerances.cholesky_update(L, V, updated.mH if draw.upper else updated, sign)


def pivoted(draw):
    A, draw.upper = draw.matrices(families.CHOLESKY), False
    L, pivots, *_ = fl.cholesky_pivoted(draw.disguised(A), int((draw.n + 1) ** draw.random()))
    return tolerances.cholesky_pivoted(A, L, pivots)


def planted(draw, square=False):
    """Of a plain rank and a condition under 4, and enough of them for a fair worst case."""
    if not square and draw.random() < 0.8:
        sides = draw.n, int((draw.n + 1) ** draw.random())
        draw.rows, draw.n = sides[::-1] if draw.upper else sides
    count = min(draw.rows, draw.n)
    draw.judged = draw.batch = max(draw.batch, 2, 64 // count)
    generator = torch.Generator(draw.device).manual_seed(draw.getrandbits(31))
    options = {"dtype": tolerances.wide(torch.zeros(0, dtype=draw.dtype)).dtype}
    options |= {"device": draw.device, "generator": generator}
    U, V, B = (
        torch.randn(draw.batch, side, count, **options) for side in (draw.rows, draw.n, draw.rows)
    )
    # In the smallest sizes, rounding A can reach the cutoff.
    draw.family = draw.choice(["full", "mixed-ranks"]) if max(draw.rows, draw.n) > 3 else "full"
    ranks = count - torch.arange(draw.batch, device=draw.device) * (draw.family != "full") % (
        count + 1
    )
    values = torch.linspace(1, 0.3, count, device=draw.device)
    values = values * (torch.arange(count, device=draw.device) < ranks[:, None])
    U, V = (torch.linalg.qr(X.cpu()).Q.to(X.device) for X in (U, V))
    A = ((U * values[:, None]) @ V.mH).to(draw.dtype)
    return draw.choice([A, *layouts(A)]), B.to(draw.dtype), ranks


def lstsq(draw):
    A, B, ranks = planted(draw)
    B = B[..., : draw.randint(1, 3)]
    X, rank, _ = fl.lstsq(A, B)
    return tolerances.lstsq(A, B, X, draw.family == "full") if rank.equal(ranks) else torch.inf


def pinv(draw):
    A = planted(draw)[0]
    return tolerances.pinv(A, fl.pinv(A))


def matrix_exp(draw):
    G, size = planted(draw, square=True)[0], 10 ** draw.uniform(-3, 1)
    draw.family = draw.choice(["general", "skew", "nilpotent", "decaying"])
    eye = torch.eye(draw.n, device=draw.device)
    A = {"general": G, "skew": 100 * (G - G.mH), "nilpotent": G.triu(1), "decaying": G - 2 * eye}
    A = A[draw.family] * size
    return tolerances.matrix_exp(A, fl.matrix_exp(draw.choice([A, *layouts(A)])))


def eig(draw):
    """The kernels' sizes. The rest is LAPACK's, which misses this tolerance on graded matrices."""
    draw.rows = draw.n = (draw.n - 1) % 32 + 1
    draw.family = draw.choice(list(families.RECTANGULAR)) if is_native(draw.device) else "gaussian"
    shape = draw.batch, draw.n, draw.n
    A = families.rectangular(draw.family, shape, draw.dtype, draw.device, draw.getrandbits(31))
    return tolerances.eig(A, *fl.eig_ex(draw.choice([A, *layouts(A)]))[:2])
