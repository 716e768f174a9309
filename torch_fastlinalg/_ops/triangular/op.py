"""solve_triangular and cholesky_solve.

Each reads one triangle of its matrix, so the gradient of the other triangle is zero. Only in place
of torch's `cholesky_solve` is it not.
"""

from typing import Any

import torch
from torch import Tensor

from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import CpuKernel, Declaration, Replacement
from ..._runtime.registry import define
from ..._tensors import Layout, column_major, triangle, working_dtype
from ..matmul.op import matmul, product_unless_failed
from ..shared.failures import ALL_SUCCEEDED, has_numbers, masked, usable
from . import cpu, cuda, reference

# In `cholesky_solve`'s gradient. torch 2.16 masks one, so from 2.14 its own formula stays.
_TORCH_FILLS_BOTH_TRIANGLES = torch.__version__ < "2.14.0.dev0"


def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """The solution of `A X = B`, or of `X A = B` if not `left`. Batch dimensions broadcast."""
    return solve_triangular_op(A, B, upper, left, unitriangular)


def cholesky_solve(B: Tensor, L: Tensor, upper: bool = False) -> Tensor:
    """The solution of `A X = B`, given the Cholesky factor of `A`. Batch dimensions broadcast."""
    return _cholesky_solve(B, L, upper)


def _solution(op: str, name: str, T: Tensor, B: Tensor, left: bool = True) -> tuple[Layout]:
    return (column_major(checks.right_hand_sides(op, name, T, B, left), working_dtype(B)),)


def _like(x: Tensor, wanted: bool = True) -> Layout | None:
    return column_major(x.shape, working_dtype(x)) if wanted else None


def _has_steps(X: Tensor, upper: bool, left: bool, unit: bool) -> Tensor:
    """Whether the triangle gave any number. A unit one only copies the first unknown."""
    X = X if left else X.mT
    if unit and X.shape[-2] > 1:
        X = X[..., :-1, :] if upper == left else X[..., 1:, :]
    return has_numbers(X)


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
    ok = ALL_SUCCEEDED if as_torch else _has_steps(X, upper, True, unit)
    gB = solve_triangular_op(usable(A, ok).mH, masked(grad, ok), not upper, True, unit)
    gA = None
    if for_A:  # As its transpose, which lies in the result's order.
        gA = triangle(product_unless_failed(X.conj(), -gB.mT, ok, A.shape), not upper, unit).mT
    copies = unit and ok is not ALL_SUCCEEDED
    return gA, gB.where(ok, grad.where(~X.isnan(), 0)) if copies else gB


class SolveTriangularDerivative(Derivative):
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
        dX = solve_triangular_op(usable(A, ok), masked(change, ok), upper, left, unit)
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
    L: Tensor, X: Tensor, grad: Tensor, upper: bool, for_L: bool, as_torch: bool
) -> tuple[Tensor, Tensor | None]:
    if as_torch:  # Its derivatives must fill the unread triangle too.
        gB = torch.cholesky_solve(grad, L, upper)
        G = -(gB @ X.mH + X @ gB.mH).sum_to_size(L.shape)
        return gB, (L @ G if upper else G @ L) if for_L else None
    ok = has_numbers(X)
    L = usable(L, ok)
    gB = cholesky_solve(masked(grad, ok), L, upper)
    if not for_L:
        return gB, None
    return gB, factor_gradient(L, upper, -product_unless_failed(gB, X.mH, ok, L.shape))


class CholeskySolveDerivative(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, L, ctx.upper = inputs
        save(ctx, L, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        return _solve_backward(*ctx.saved_tensors, grad, ctx.upper, ctx.wanted[1], ctx.as_torch)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dB: Tensor, dL: Tensor) -> Tensor:
        L, X = saved
        dX = cholesky_solve(dB - matmul(matrix_tangent(L, ctx.upper, dL), X), L, ctx.upper)
        return masked(dX, has_numbers(X))


def _triangular_for_torch(
    _: bool, A: Tensor, B: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    return solve_triangular_op(A, B, upper, left, unitriangular)


def _solve_for_torch(_: bool, B: Tensor, L: Tensor, upper: bool = False) -> Tensor:
    return cholesky_solve(B, L, upper)


def _one_vector(A: Tensor) -> Tensor:
    return A.new_empty(*A.shape[:-1], 1)


solve_triangular_op = define(
    "solve_triangular(Tensor A, Tensor B, bool upper, bool left=True, bool unitriangular=False)"
    " -> Tensor",
    Declaration(
        layouts=lambda A, B, left, **_: _solution("solve_triangular", "A", A, B, left),
        cuda=cuda.solve_triangular,
        cpu=CpuKernel(cpu.solve_triangular, lambda A, B, **_: cpu.supports(A, B)),
        reference=reference.solve_triangular,
        derivative=SolveTriangularDerivative,
        replaces=Replacement("linalg_solve_triangular", _triangular_for_torch),
        example=lambda A: (A, _one_vector(A), False),
    ),
)
_cholesky_solve = define(
    "cholesky_solve(Tensor B, Tensor L, bool upper=False) -> Tensor",
    Declaration(
        layouts=lambda B, L, **_: _solution("cholesky_solve", "L", L, B),
        cuda=cuda.cholesky_solve,
        cpu=CpuKernel(cpu.cholesky_solve, lambda B, L, **_: cpu.supports(L, B)),
        reference=reference.cholesky_solve,
        derivative=CholeskySolveDerivative,
        replaces=Replacement(
            "cholesky_solve",
            _solve_for_torch,
            with_derivative=_TORCH_FILLS_BOTH_TRIANGLES,
            strides_out=False,
        ),
        example=lambda L: (_one_vector(L), L),
    ),
)
triangular_backward = define(
    "_solve_triangular_backward(Tensor A, Tensor X, Tensor grad, bool upper, bool left,"
    " bool unitriangular, bool for_A, bool as_torch) -> (Tensor?, Tensor)",
    Declaration(
        layouts=lambda A, X, for_A, **_: (_like(A, for_A), _like(X)),
        cuda=cuda.solve_triangular_backward,
        cpu=CpuKernel(cpu.solve_triangular_backward, cpu.supports_backward),
        formula=_triangular_gradients,
        fused=True,
    ),
)
_solve_backward = define(
    "_cholesky_solve_backward(Tensor L, Tensor X, Tensor grad, bool upper, bool for_L,"
    " bool as_torch) -> (Tensor, Tensor?)",
    Declaration(
        layouts=lambda L, X, for_L, **_: (_like(X), _like(L, for_L)),
        cuda=cuda.cholesky_solve_backward,
        formula=_solve_gradients,
        fused=True,
    ),
)
