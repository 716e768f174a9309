"""solve_triangular, cholesky_solve and cholesky_inverse.

Each reads one triangle of its matrix, so the gradient of the other triangle is zero.
"""

from typing import Any

from torch import Tensor

from .._backends import aten
from .._backends.native import inverse as native_inverse
from .._backends.native import solve as native
from .._plan import SMALL
from .._plan.override import torch_solves_faster
from .._tensors import Layout, column_major, identity_like, triangle, working_dtype
from . import checks
from .autograd import Derivative, save
from .declaration import Replacement
from .failures import has_numbers
from .matmul import matmul, product_unless_failed
from .registry import define


def _solution(op: str, name: str, T: Tensor, B: Tensor, left: bool = True) -> tuple[Layout]:
    return (column_major(checks.right_hand_sides(op, name, T, B, left), working_dtype(B)),)


def _inverse(L: Tensor, *_: object) -> tuple[Layout]:
    checks.square("cholesky_inverse", "L", L)
    return (column_major(L.shape, working_dtype(L)),)


def _like(x: Tensor, wanted: bool = True) -> Layout | None:
    return column_major(x.shape, working_dtype(x)) if wanted else None


def _has_steps(X: Tensor, upper: bool, left: bool, unit: bool) -> Tensor:
    """Whether the triangle gave any number. A unit one only copies the first unknown."""
    X = X if left else X.mT
    if unit and X.shape[-2] > 1:
        X = X[..., :-1, :] if upper == left else X[..., 1:, :]
    return has_numbers(X)


def _usable(T: Tensor, ok: Tensor) -> Tensor:
    """The identity in place of a triangle whose solutions have all failed."""
    used = ok.sum_to_size(*T.shape[:-2], 1, 1) > 0
    return T.where(used, identity_like(T))


def _triangular_gradients(
    A: Tensor,
    X: Tensor,
    grad: Tensor,
    upper: bool,
    left: bool,
    unit: bool,
    for_A: bool,
    as_torch: bool,
) -> tuple[Tensor | None, Tensor]:
    if not left:
        gA, gB = _triangular_gradients(A.mT, X.mT, grad.mT, not upper, True, unit, for_A, as_torch)
        return None if gA is None else gA.mT, gB.mT
    ok = _has_steps(X, upper, True, unit) | as_torch
    gB = solve_triangular(_usable(A, ok).mH, grad.where(ok, 0), not upper, True, unit)
    gA = -triangle(product_unless_failed(gB, X.mH, ok, A.shape), upper, unit) if for_A else None
    return gA, gB.where(ok, grad.where(~X.isnan(), 0)) if unit else gB


class SolveTriangular(Derivative):
    """A X = B gives A dX = dB - dA X; on the right every product is reversed."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.options = inputs[2:]
        save(ctx, inputs[0], output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        return triangular_backward(
            *ctx.saved_tensors, grad, *ctx.options, ctx.wanted[0], ctx.as_torch
        )

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor, dB: Tensor) -> Tensor:
        (A, X), (upper, left, unit) = saved, ctx.options
        dA = triangle(dA, upper, unit)
        change = dB - (matmul(dA, X) if left else matmul(X, dA))
        ok = _has_steps(X, upper, left, unit)
        dX = solve_triangular(_usable(A, ok), change.where(ok, 0), upper, left, unit)
        return dX.where(ok, dB.where(~X.isnan(), 0)) if unit else dX


def _lower(L: Tensor, upper: bool) -> Tensor:
    return (L.mH if upper else L).tril()


def factor_gradient(L: Tensor, upper: bool, gA: Tensor) -> Tensor:
    """Carries the gradient of A = L Lᴴ back to the factor."""
    gL = matmul(gA + gA.mH, _lower(L, upper)).tril()
    return gL.mH if upper else gL


def matrix_tangent(L: Tensor, upper: bool, dL: Tensor) -> Tensor:
    """The tangent of A = L Lᴴ."""
    half = matmul(_lower(dL, upper), _lower(L, upper).mH)
    return half + half.mH


def _solve_gradients(
    L: Tensor, X: Tensor, grad: Tensor, upper: bool, for_L: bool
) -> tuple[Tensor, Tensor | None]:
    ok = has_numbers(X)
    L = _usable(L, ok)
    gB = cholesky_solve(grad.where(ok, 0), L, upper)
    if not for_L:
        return gB, None
    return gB, factor_gradient(L, upper, -product_unless_failed(gB, X.mH, ok, L.shape))


class CholeskySolve(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, L, ctx.upper = inputs
        save(ctx, L, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        return _solve_backward(*ctx.saved_tensors, grad, ctx.upper, ctx.wanted[1])

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dB: Tensor, dL: Tensor) -> Tensor:
        L, X = saved
        dX = cholesky_solve(dB - matmul(matrix_tangent(L, ctx.upper, dL), X), L, ctx.upper)
        return dX.where(has_numbers(X), 0)


def _inverse_gradient(L: Tensor, X: Tensor, grad: Tensor, upper: bool) -> Tensor:
    ok = has_numbers(X)
    L, X = _usable(L, ok), X.where(ok, 0)
    return factor_gradient(L, upper, -matmul(X, matmul(grad.where(ok, 0), X)))


class CholeskyInverse(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        L, ctx.upper = inputs
        save(ctx, L, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor]:
        return (_inverse_backward(*ctx.saved_tensors, grad, ctx.upper),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dL: Tensor) -> Tensor:
        L, X = saved
        return -matmul(X, matmul(matrix_tangent(L, ctx.upper, dL), X)).where(has_numbers(X), 0)


def _triangular_for_torch(
    _: bool, A: Tensor, B: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor | None:
    return None if torch_solves_faster(A, B) else solve_triangular(A, B, upper, left, unitriangular)


# torch gives the unread triangle of a factor a gradient, so its own formulas stay for these two.
def _solve_for_torch(_: bool, B: Tensor, L: Tensor, upper: bool = False) -> Tensor | None:
    return None if torch_solves_faster(L, B) else cholesky_solve(B, L, upper)


def _inverse_for_torch(_: bool, L: Tensor, upper: bool = False) -> Tensor:
    return cholesky_inverse(L, upper)


solve_triangular = define(
    "solve_triangular(Tensor A, Tensor B, bool upper, bool left=True, bool unitriangular=False)"
    " -> Tensor",
    lambda A, B, upper, left, unit: _solution("solve_triangular", "A", A, B, left),
    native.solve_triangular,
    aten.solve_triangular,
    SolveTriangular,
    cpu_limit=SMALL,
    replaces=Replacement("linalg_solve_triangular", _triangular_for_torch, 2),
)
cholesky_solve = define(
    "cholesky_solve(Tensor B, Tensor L, bool upper=False) -> Tensor",
    lambda B, L, upper: _solution("cholesky_solve", "L", L, B),
    native.cholesky_solve,
    aten.cholesky_solve,
    CholeskySolve,
    cpu_limit=SMALL,
    replaces=Replacement(
        "cholesky_solve", _solve_for_torch, 2, with_derivative=False, strides_out=False
    ),
)
cholesky_inverse = define(
    "cholesky_inverse(Tensor L, bool upper=False) -> Tensor",
    _inverse,
    native_inverse.cholesky_inverse,
    aten.cholesky_inverse,
    CholeskyInverse,
    cpu_limit=SMALL,
    replaces=Replacement("cholesky_inverse", _inverse_for_torch, with_derivative=False),
)
triangular_backward = define(
    "_solve_triangular_backward(Tensor A, Tensor X, Tensor grad, bool upper, bool left,"
    " bool unitriangular, bool for_A, bool as_torch) -> (Tensor?, Tensor)",
    lambda A, X, grad, upper, left, unit, for_A, _: (_like(A, for_A), _like(X)),
    native.solve_triangular_backward,
    formula=_triangular_gradients,
    fused=True,
)
_solve_backward = define(
    "_cholesky_solve_backward(Tensor L, Tensor X, Tensor grad, bool upper, bool for_L)"
    " -> (Tensor, Tensor?)",
    lambda L, X, grad, upper, for_L: (_like(X), _like(L, for_L)),
    native.cholesky_solve_backward,
    formula=_solve_gradients,
    fused=True,
)
_inverse_backward = define(
    "_cholesky_inverse_backward(Tensor L, Tensor X, Tensor grad, bool upper) -> Tensor",
    _inverse,
    native_inverse.cholesky_inverse_backward,
    formula=_inverse_gradient,
    fused=True,
)
