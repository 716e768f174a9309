"""solve_triangular, cholesky_solve and cholesky_inverse.

Each reads one triangle of its matrix, so the gradient of the other triangle is zero.
"""

from typing import Any

import torch
from torch import Tensor

from .._backends import aten, native
from .._target import target_of
from .._tensors import column_major, promoted, triangle
from . import checks
from .matmul import matmul
from .registry import Derivative, define, save

# Keeps the strides of the result within what the kernels address.
_MOST_SYSTEMS = 2**26


def _allocate(op: str, name: str, T: Tensor, B: Tensor, left: bool = True) -> Tensor:
    checks.square(op, name, T)
    checks.matrices(op, "B", B)
    if B.shape[-2 if left else -1] != T.shape[-1]:
        raise RuntimeError(
            f"fastlinalg.{op}: B must have as many {'rows' if left else 'columns'} as {name}, got "
            f"shapes {tuple(B.shape)} and {tuple(T.shape)}"
        )
    systems = B.shape[-1 if left else -2]
    if isinstance(systems, int) and systems > _MOST_SYSTEMS:
        raise RuntimeError(
            f"fastlinalg.{op}: B has {systems} right-hand sides, above the limit of {_MOST_SYSTEMS}"
        )
    batch = checks.common_batch(op, f"{name} and B", T, B)
    return column_major(B, (*batch, *B.shape[-2:]))


def _substitute(T: Tensor, B: Tensor, upper: bool, unit: bool, twice: bool, X: Tensor) -> None:
    """X = T⁻¹ B, or X = T⁻ᴴ T⁻¹ B if `twice`."""
    if X.numel() == 0:
        return
    T, B = (promoted(M).expand(*X.shape[:-2], -1, -1) for M in (T, B))
    if target := target_of(X):
        native.solve(target, T, B, upper, unit, twice, X)
    else:
        aten.solve(T, B, upper, unit, twice, X)


def _solve_triangular(A: Tensor, B: Tensor, upper: bool, left: bool, unit: bool) -> Tensor:
    X = _allocate("solve_triangular", "A", A, B, left)
    if left:
        _substitute(A, B, upper, unit, False, X)
    else:
        _substitute(A.mT, B.mT, not upper, unit, False, X.mT)
    return X


def _cholesky_solve(B: Tensor, L: Tensor, upper: bool) -> Tensor:
    X = _allocate("cholesky_solve", "L", L, B)
    _substitute(L.mH if upper else L, B, False, False, True, X)
    return X


def _allocate_inverse(L: Tensor, upper: bool) -> Tensor:
    checks.square("cholesky_inverse", "L", L)
    return column_major(L, L.shape)


def _cholesky_inverse(L: Tensor, upper: bool) -> Tensor:
    X = _allocate_inverse(L, upper)
    identity = torch.eye(L.shape[-1], dtype=X.dtype, device=X.device)
    _substitute(L.mH if upper else L, identity, False, False, True, X)
    return X


class SolveTriangular(Derivative):
    """A X = B gives A dX = dB - dA X; on the right every product is reversed."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        A, B, ctx.upper, ctx.left, ctx.unit = inputs
        ctx.shape_of_B = B.shape
        save(ctx, A, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        A, X = ctx.saved_tensors
        gA, gB = None, solve_triangular(A.mH, grad, not ctx.upper, ctx.left, ctx.unit)
        if ctx.wanted[0]:
            full = matmul(gB, X.mH) if ctx.left else matmul(X.mH, gB)
            gA = -triangle(full, ctx.upper, ctx.unit).sum_to_size(A.shape)
        return gA, gB.sum_to_size(ctx.shape_of_B)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor, dB: Tensor) -> Tensor:
        A, X = saved
        dA = triangle(dA, ctx.upper, ctx.unit)
        change = dB - (matmul(dA, X) if ctx.left else matmul(X, dA))
        return solve_triangular(A, change, ctx.upper, ctx.left, ctx.unit)


def _lower(L: Tensor, upper: bool) -> Tensor:
    return (L.mH if upper else L).tril()


def _factor_gradient(L: Tensor, upper: bool, gA: Tensor) -> Tensor:
    """Carries the gradient of A = L Lᴴ back to the factor."""
    gL = matmul(gA + gA.mH, _lower(L, upper)).tril()
    return (gL.mH if upper else gL).sum_to_size(L.shape)


def _matrix_tangent(L: Tensor, upper: bool, dL: Tensor) -> Tensor:
    """The tangent of A = L Lᴴ."""
    half = matmul(_lower(dL, upper), _lower(L, upper).mH)
    return half + half.mH


class CholeskySolve(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        B, L, ctx.upper = inputs
        ctx.shape_of_B = B.shape
        save(ctx, L, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        L, X = ctx.saved_tensors
        gB = cholesky_solve(grad, L, ctx.upper)
        gL = _factor_gradient(L, ctx.upper, matmul(-gB, X.mH)) if ctx.wanted[1] else None
        return gB.sum_to_size(ctx.shape_of_B), gL

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dB: Tensor, dL: Tensor) -> Tensor:
        L, X = saved
        return cholesky_solve(dB - matmul(_matrix_tangent(L, ctx.upper, dL), X), L, ctx.upper)


class CholeskyInverse(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        L, ctx.upper = inputs
        save(ctx, L, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor]:
        L, X = ctx.saved_tensors
        return (_factor_gradient(L, ctx.upper, -matmul(X, matmul(grad, X))),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dL: Tensor) -> Tensor:
        L, X = saved
        return -matmul(X, matmul(_matrix_tangent(L, ctx.upper, dL), X))


solve_triangular = define(
    "solve_triangular(Tensor A, Tensor B, bool upper, bool left=True, bool unitriangular=False)"
    " -> Tensor",
    _solve_triangular,
    lambda A, B, upper, left, unit: _allocate("solve_triangular", "A", A, B, left),
    SolveTriangular,
)
cholesky_solve = define(
    "cholesky_solve(Tensor B, Tensor L, bool upper=False) -> Tensor",
    _cholesky_solve,
    lambda B, L, upper: _allocate("cholesky_solve", "L", L, B),
    CholeskySolve,
)
cholesky_inverse = define(
    "cholesky_inverse(Tensor L, bool upper=False) -> Tensor",
    _cholesky_inverse,
    _allocate_inverse,
    CholeskyInverse,
)
