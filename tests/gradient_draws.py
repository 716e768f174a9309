"""Seeded gradients on degenerate input, judged against double precision and finite differences.

Each loss is smooth where it is drawn, although the factors that it is made of are not. In half of
the draws some matrices get a NaN, and the loss reads only what stays finite.
"""

from typing import NamedTuple

import torch
from support import is_native

import torch_fastlinalg as fl
from torch_fastlinalg._tensors import value_rounding
from torch_fastlinalg.bench.tolerances import wide

FAMILIES = ["low-rank", "centred", "ties", "exact-ties", "zero-padded", "scaled-columns"]
# Of the condition number times the rounding of an eigenvalue.
TOLERANCE = 20


class Degenerate(NamedTuple):
    """The matrices are X * scales. They have independent leading columns and a gap up to `cut`."""

    X: torch.Tensor
    scales: torch.Tensor
    cut: int

    def condition(self, inner=True):
        """Of the subspace before the cut.

        A formula in the vectors also divides rounding errors by each `inner` gap that is no tie.
        A tie in single precision is none for the reference, whose rounding is 1e-9 times as large.
        """
        s = torch.linalg.svdvals(wide(self.X * self.scales).cpu()).to(self.X.device)
        gaps = -torch.nn.functional.pad(s, (0, 1)).diff() / s[:, :1]
        is_tie = gaps < value_rounding(max(self.X.shape[-2:]), self.X.dtype) / 2
        least = TOLERANCE * gaps.where(~is_tie & inner, 1).amin(-1)
        split = is_tie & inner & (gaps > value_rounding(max(self.X.shape[-2:]), torch.float64))
        least = least.minimum(1e9 * gaps.where(split, 1).amin(-1))
        return 1 / gaps[:, self.cut - 1].minimum(least)


def gaussian(draw, *shape):
    generator = torch.Generator(draw.device).manual_seed(draw.getrandbits(31))
    return torch.randn(
        draw.batch, *shape, dtype=draw.dtype, device=draw.device, generator=generator
    )


def orthonormal(draw, rows, columns):
    return fl.qr(wide(gaussian(draw, rows, columns))).Q


def degenerate(draw, square=False):
    if not square and draw.random() < 0.6:
        sides = draw.n, draw.randint(1, draw.n)
        draw.rows, draw.n = sides[::-1] if draw.upper else sides
    rows, n, draw.family = draw.rows, draw.n, draw.choice(FAMILIES)
    X, cut = gaussian(draw, rows, n), draw.randint(1, min(rows, n))
    scales = torch.ones(n, device=draw.device)
    if draw.family == "low-rank":
        X = gaussian(draw, rows, cut) @ gaussian(draw, cut, n)
    elif draw.family == "centred" and rows > 1:
        X, cut = X - X.mean(-2, keepdim=True), min(rows - 1, n)
    elif draw.family == "zero-padded":
        X[:, :, cut:], X[:, draw.randint(cut, rows) :] = 0, 0
    elif draw.family == "scaled-columns":
        scales, cut = torch.logspace(0, -3, n, device=draw.device), min(cut, 1 + n // 4)
    elif "ties" in draw.family:
        place = torch.arange(min(rows, n), device=draw.device)
        s = torch.where(place < cut, 2.0 + (place < cut // 3), draw.choice([0.0, 1.0]))
        U, V = (orthonormal(draw, side, len(s)) for side in (rows, n))
        if draw.family == "exact-ties":
            U, V = (torch.eye(*B.shape[-2:]).to(B).expand_as(B) for B in (U, V))
        X = ((U * s) @ V.mH).to(draw.dtype)
    return Degenerate(X, scales, cut)


def outer(X, Y=None):
    return fl.matmul(X, (X if Y is None else Y).mH)


def hermitian(X):
    return (X + X.mH) / 2


def norms(tensors):
    return sum(x.flatten(1).abs().square().sum(-1) for x in tensors).sqrt()


def judge(draw, function, leaves, condition):
    """The worst error over its tolerance. `function` takes a way to spoil an operand, and the leaves."""
    condition = torch.ones(draw.batch, device=draw.device) * condition
    spoiled = torch.arange(draw.batch, device=draw.device) % 3 == draw.choice([0, -1])
    row, column, operand = draw.getrandbits(20), draw.getrandbits(20), draw.getrandbits(1)
    if draw.random() < 0.5:
        row, column = draw.choice([0, -1]), draw.choice([0, -1])

    def spoil(M, which=operand):
        noise = torch.zeros_like(M)
        noise[spoiled & (which == operand), row % M.shape[-2], column % M.shape[-1]] = torch.nan
        return M + noise

    def clean(M, which=0):
        return M

    leaves = [x.detach().requires_grad_() for x in leaves]
    outputs = function(spoil, *leaves)
    seeds = [gaussian(draw, *x.shape[1:]) for x in outputs]
    seeds = [
        (seed if x.is_complex() else seed.real).where(x.isfinite(), 0)
        for seed, x in zip(seeds, outputs, strict=True)
    ]
    found = torch.autograd.grad(outputs, leaves, seeds)

    leaves, seeds = [wide(x.detach()).requires_grad_() for x in leaves], list(map(wide, seeds))
    outputs = function(clean, *leaves)
    exact = torch.autograd.grad(outputs, leaves, seeds)

    def dot(xs, ys):
        return sum((x.conj() * y).real.flatten(1).sum(-1) for x, y in zip(xs, ys, strict=True))

    with torch.no_grad():
        size = norms(exact).maximum(norms(outputs) / norms(leaves))
        rounding = (8 + 4 * max(draw.rows, draw.n) ** 0.5) * torch.finfo(draw.dtype).eps
        allowed = TOLERANCE * rounding * condition
        excused = spoiled[:, None, None]
        misses = [
            (g - e).where(g.isfinite() | ~excused, 0) for g, e in zip(found, exact, strict=True)
        ]
        against_double = norms(misses) / (allowed * size)

        direction = [wide(gaussian(draw, *x.shape[1:])) for x in leaves]
        entries = sum(x[0].numel() for x in leaves)
        step = 1e-5 * norms(leaves) / (entries * condition)

        def loss(sign):
            moves = (sign * step[:, None, None] * d for d in direction)
            return dot(seeds, function(clean, *map(torch.add, leaves, moves)))

        slope = (loss(1) - loss(-1)) / (2 * step)
        against_differences = (slope - dot(exact, direction)).abs() / (1e-6 * condition * size)

    # Where rounding may change the gradient by a tenth, there is nothing to judge.
    judged = (allowed < 0.1) & (condition < 1e4)
    draw.judged = int(judged.sum())
    errors = against_double.maximum(against_differences).nan_to_num(torch.inf)
    return errors.where(judged, 0).max().item()


def eigh(draw):
    data, loss = degenerate(draw), draw.choice(["top", "rest", "function", "subset"])
    A, k = outer((data.X * data.scales).mH), data.cut
    unit = norms([A])[:, None]

    def function(spoil, A):
        A = spoil(hermitian(A))
        if loss == "subset":
            return [outer(fl.eigh_ex(A, subset_by_index=(-k, None)).eigenvectors)]
        w, V, _ = fl.eigh_ex(A, "LU"[draw.upper])
        if loss == "top":
            return outer(V[..., -k:]), w[:, -k:].sum(-1, keepdim=True) / unit
        if loss == "rest":
            return outer(V[..., :-k]), (w / unit).square().sum(-1, keepdim=True)
        return [outer(V[..., -k:] * (w[:, None, -k:] / unit[..., None]).exp(), V[..., -k:])]

    draw.family += f" {loss} {k}"
    return judge(draw, function, [A], Degenerate(A, 1, k).condition())


def spectral(draw):
    data = degenerate(draw)
    A = outer((data.X * data.scales).mH)

    def function(spoil, A):
        A = spoil(hermitian(A))
        return fl.spectral.power(A, -0.5, eps=0.5), fl.spectral.apply(A, torch.sin)

    return judge(draw, function, [A / norms([A])[:, None, None]], 3)


def svd(draw):
    data, loss = degenerate(draw), draw.choice(["truncated", "top", "rest", "values"])
    k = data.cut

    def function(spoil, A):
        U, S, Vh, _ = fl.svd_ex(spoil(A), full_matrices=loss == "rest" or draw.upper)
        if loss == "truncated":
            return [fl.matmul(U[..., :k] * S[:, None, :k], Vh[:, :k])]
        if loss == "top":
            return outer(U[..., :k]), outer(Vh[:, :k].mH)
        if loss == "rest":
            return outer(U[..., k:]), outer(Vh[:, k:].mH), S.square().sum(-1, keepdim=True) / unit
        return S[:, :k].sum(-1, keepdim=True), S.square().sum(-1, keepdim=True) / unit

    A = data.X * data.scales
    unit, draw.family = norms([A])[:, None] ** 2, f"{draw.family} {loss} {k}"
    return judge(draw, function, [A], data.condition())


def polar(draw):
    data = degenerate(draw)
    A, k = data.X * data.scales, data.cut
    if draw.random() < 0.5:
        return judge(draw, lambda spoil, A: [outer(fl.polar(spoil(A)).H)], [A], 1)
    # Pᴴ Q has rank k, and P U does not see the rotation that is then free.
    P, Q = (
        orthonormal(draw, draw.rows, k).mH.to(A),
        A[:, :k] / norms([A[:, :k]])[:, None, None] * k**0.5,
    )
    special = draw.rows == draw.n > k and not A.is_complex()

    def function(spoil, P, Q):
        return [fl.matmul(P, fl.polar(spoil(fl.matmul(P.mH, Q)), special=special).U)]

    draw.family += f" rotation {k}"
    return judge(draw, function, [P, Q], Degenerate(Q, 1, k).condition(inner=False))


def qr(draw):
    data, mode = degenerate(draw), draw.choice(["reduced", "complete", "r"])
    k = data.cut

    def function(spoil, X):
        Q, R = fl.qr(spoil(X * data.scales), mode)
        of_R = outer((R[:, :k] / data.scales).mH) / unit
        if mode == "r":
            return [of_R]
        return of_R, outer(Q[..., :k]) if mode == "reduced" else outer(Q[..., k:])

    unit, draw.family = norms([data.X])[:, None, None] ** 2, f"{draw.family} {mode} {k}"
    leading = Degenerate(data.X[..., :k], 1, k)
    share = norms([leading.X]) / norms([data.X])
    return judge(draw, function, [data.X], leading.condition(inner=False) / share)


def factors(draw):
    """Cholesky and all that stands on it, for a degenerate Gram matrix with a ridge."""
    data = degenerate(draw, square=True)
    A, B, upper = outer(data.X.mH), gaussian(draw, draw.n, draw.randint(1, 3)), draw.upper
    A = A / norms([A])[:, None, None] + 0.1 * torch.eye(draw.n, device=draw.device)
    rows, unit = data.scales[:, None], draw.random() < 0.3

    def factor(A):
        return fl.cholesky_ex(A.mH if upper else A, upper=upper).L

    def solve(spoil, A, B):
        L = spoil(factor(A) / (rows.mT if upper else rows), 0)
        return [fl.solve_triangular(L, spoil(B, 1), upper=upper, unitriangular=unit)]

    functions = {
        "cholesky": lambda spoil, A, B: [fl.cholesky_ex(spoil(A)).L / rows, B],
        "jittered": lambda spoil, A, B: [fl.cholesky_jittered(spoil(A)).L / rows, B],
        "triangular": solve,
        "solve": lambda spoil, A, B: [
            rows * fl.cholesky_solve(spoil(rows * B, 1), spoil(factor(A), 0), upper)
        ],
        "inverse": lambda spoil, A, B: [
            fl.matmul(fl.cholesky_inverse(spoil(factor(A)), upper), rows * B) * rows
        ],
        "gaussian": lambda spoil, A, B: [
            x.view(len(A), -1) for x in fl.inv_quad_logdet(spoil(A, 0), spoil(rows * B, 1))[:2]
        ],
        "update": lambda spoil, A, B: [
            fl.cholesky_update(spoil(fl.cholesky_ex(A).L, 0), spoil(rows * B, 1)).L / rows
        ],
        "matmul": lambda spoil, A, B: [fl.matmul(spoil(A, 0), spoil(B / rows, 1)) / rows],
    }
    op = draw.choice(list(functions))
    draw.family += f" {op}"

    def function(spoil, A, B):
        return functions[op](spoil, rows * hermitian(A) * rows.mT, B)

    return judge(draw, function, [A, B / draw.n**0.5], 10)


def determinant(draw):
    """The cofactors of a matrix that has full rank or lacks one, with a zero row or equal ones."""
    n, draw.family = draw.n, draw.choice(["full", "zero-row", "equal-rows", "low-rank"])
    A = orthonormal(draw, n, n).to(draw.dtype)
    if draw.family == "low-rank":
        A = A - fl.matmul(fl.matmul(A, A[..., :1]), A[..., :1].mH)
    elif draw.family != "full":
        A[:, n // 2] = A[:, 0] * (draw.family == "equal-rows" and n > 1)
    if n == 1:
        A = A + 1

    return judge(draw, lambda spoil, A: [2 + fl.det(spoil(A))[:, None]], [A], 3 * n**0.5)


def general(draw):
    """Solves, inverses and logarithms, with rows in mixed units."""
    A, B = orthonormal(draw, draw.n, draw.n).to(draw.dtype), gaussian(draw, draw.n, 2)
    rows = torch.logspace(0, -2, draw.n, device=draw.device)[:, None] ** draw.upper
    functions = {
        "solve": lambda spoil, A, B: [fl.solve_ex(spoil(rows * A, 0), spoil(rows * B, 1)).result],
        "inv": lambda spoil, A, B: [fl.inv_ex(spoil(rows * A)).inverse * rows.mT, B],
        "slogdet": lambda spoil, A, B: [fl.slogdet(spoil(rows * A)).logabsdet[:, None], B],
    }
    draw.family = draw.choice(list(functions))
    return judge(draw, functions[draw.family], [A, B], 3)


def pivoted(draw):
    draw.family, k = "low-rank", draw.randint(1, draw.n)
    G = orthonormal(draw, draw.n, k).to(draw.dtype)

    def function(spoil, G):
        return [outer(fl.cholesky_pivoted(spoil(outer(G)), k).L)]

    return judge(draw, function, [G], draw.n**0.5)


def least_squares(draw):
    """A gap keeps the rank, and the values below it are zero, tied or merely small."""
    data = degenerate(draw)
    A, B, k = data.X * data.scales, gaussian(draw, draw.rows, 2), data.cut
    s = torch.nn.functional.pad(torch.linalg.svdvals(wide(A).cpu()), (0, 1)).to(A.device)
    cut, whole = (s[:, k - 1] + s[:, k]) / (2 * s[:, 0]), draw.random() < 0.5
    A, rcond = A / s[:, :1, None].to(A.dtype), float(cut[0])
    room = (s / s[:, :1] - rcond).abs().amin(-1)

    def function(spoil, A, B):
        if whole:
            return [fl.pinv(spoil(A), rtol=rcond), B]
        return [fl.lstsq(spoil(A, 0), spoil(B, 1), rcond).solution]

    return judge(draw, function, [A, B / draw.rows**0.5], 1 / room)


def exponential(draw):
    A = degenerate(draw, square=True).X
    A = A / norms([A])[:, None, None] * draw.choice([0.01, 1, 4])
    return judge(draw, lambda spoil, A: [fl.matrix_exp(spoil(A))], [A], 4)


def eig(draw):
    """The leading eigenvalue is simple, and the others may be tied."""
    draw.rows = draw.n = n = (draw.n - 1) % 32 + 1
    # LAPACK can return parallel vectors for tied zeros, and the gradient is then NaN.
    kinds = ["ties", "distinct"] + ["low-rank"] * is_native(draw.device)
    draw.family, loss = draw.choice(kinds), draw.choice(["top", "sum"])
    rest = {
        "low-rank": torch.zeros(n),
        "ties": (1 + torch.arange(n)) // 2 / n,
        "distinct": torch.arange(n) / n,
    }
    w = torch.cat([torch.tensor([2.0]), rest[draw.family][1:]]).to(draw.device)
    X = orthonormal(draw, n, n) + orthonormal(draw, n, n) / 4
    A = fl.matmul(X * w, fl.inv_ex(X).inverse).to(draw.dtype)

    def function(spoil, A):
        w, V, _ = fl.eig_ex(spoil(A))
        if loss == "sum":
            return [torch.view_as_real((w * w).sum(-1)) / 4]
        top = w.real.argmax(-1, keepdim=True)
        parts = outer(V.take_along_dim(top[:, None], -1)), w.gather(-1, top)
        return list(map(torch.view_as_real, parts))

    draw.family += f" {loss}"
    return judge(draw, function, [A], 10)
