"""cholesky_update and cholesky_pivoted. Their derivatives are made of Cholesky's."""

import math
from typing import Any

import torch
from torch import Tensor

from .._backends import aten_partial
from .._backends.native import partial as native
from .._errors import argument_error
from .._tensors import (
    Layout,
    column_major,
    contiguous,
    hermitian_part,
    promoted,
    working_dtype,
)
from . import checks, cholesky
from .autograd import Derivative, save
from .failures import succeeded
from .matmul import matmul
from .registry import define
from .solve import factor_gradient, matrix_tangent, solve_triangular


def _update_layouts(L: Tensor, V: Tensor, *_: bool) -> tuple[Layout, Layout]:
    op = "cholesky_update"
    checks.square(op, "L", L)
    checks.matrices(op, "V", V)
    if V.shape[-2] != L.shape[-1]:
        shapes = f"got shapes {tuple(V.shape)} and {tuple(L.shape)}"
        raise argument_error(op, f"V must have as many rows as L, {shapes}")
    batch = checks.common_batch(op, "L and V", L, V)
    return column_major((*batch, *L.shape[-2:]), working_dtype(L)), contiguous(batch, torch.int32)


class CholeskyUpdate(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        L, V, downdate, ctx.upper = inputs
        ctx.sign = -1 if downdate else 1
        save(ctx, L, V, output[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return None, None
        L, V, factor = ctx.saved_tensors
        ok, gA = succeeded(factor), cholesky.backward(factor, grad, ctx.upper, False)
        return (
            factor_gradient(promoted(L).where(ok, 0), ctx.upper, gA) if ctx.wanted[0] else None,
            ctx.sign * matmul(gA + gA.mH, promoted(V).where(ok, 0)) if ctx.wanted[1] else None,
        )

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dL: Tensor | None, dV: Tensor | None) -> Any:
        L, V, factor = saved
        dA = torch.zeros_like(factor)
        if dL is not None:
            dA = dA + matrix_tangent(L, ctx.upper, dL)
        if dV is not None:
            dA = dA + 2 * ctx.sign * hermitian_part(matmul(dV, V.mH))
        return cholesky.tangent(factor, ctx.upper, dA), None


def _pivoted_layouts(A: Tensor, max_rank: int | None, tol: float | None) -> tuple[Layout, ...]:
    op = "cholesky_pivoted"
    checks.square(op, "A", A)
    if max_rank is not None and not 0 <= max_rank <= checks.LIMIT:
        raise argument_error(op, f"max_rank must be 0 to {checks.LIMIT}, got {max_rank}")
    if tol is not None and not 0 <= tol < math.inf:
        raise argument_error(op, f"tol must be finite and not negative, got {tol}")
    *batch, n, _ = A.shape
    width = n if max_rank is None else max_rank
    return (
        column_major((*batch, n, width), working_dtype(A)),
        contiguous((*batch, width), torch.int64),
        contiguous(batch, torch.int64),
        contiguous(batch, torch.int32),
    )


def _picked(L: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The columns in use; L, with zeros if it failed; and P and T in A P = L Tᴴ.

    P picks the pivots' columns. T = Pᵀ L is triangular, and continued by the identity.
    """
    used = pivots[..., None, :] >= 0
    rows = torch.ones_like(L[..., :1], dtype=torch.int64).cumsum(-2) - 1
    L, P = L.where(used, 0), (rows == pivots[..., None, :]).to(L.dtype)
    return used, L, P, matmul(P.mT, L) + (pivots < 0).to(L.dtype).diag_embed()


class CholeskyPivoted(Derivative):
    """With the pivots fixed, T is the Cholesky factor of Pᵀ A P, and L = A P T⁻ᴴ."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        save(ctx, *output[:2])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None]:
        if grad is None:
            return (None,)
        used, L, P, T = _picked(*ctx.saved_tensors)
        columns = solve_triangular(T, grad.where(used, 0), False, False, False)
        square = cholesky.backward(T, -matmul(columns.mH, L), False, False)
        return (hermitian_part(matmul(columns + matmul(P, square), P.mT)),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor | None, ...]:
        used, L, P, T = _picked(*saved)
        columns = matmul(dA, P).where(used, 0)
        change = columns - matmul(L, cholesky.tangent(T, False, matmul(P.mT, columns)).mH)
        return solve_triangular(T.mH, change, True, False, False).where(used, 0), None, None, None


cholesky_update = define(
    "cholesky_update(Tensor L, Tensor V, bool downdate=False, bool upper=False)"
    " -> (Tensor L, Tensor info)",
    _update_layouts,
    native.cholesky_update,
    aten_partial.cholesky_update,
    CholeskyUpdate,
    deciding=1,
    cpu_limit=checks.LIMIT,
)
cholesky_pivoted = define(
    "cholesky_pivoted(Tensor A, int? max_rank=None, float? tol=None)"
    " -> (Tensor L, Tensor pivots, Tensor rank, Tensor info)",
    _pivoted_layouts,
    native.cholesky_pivoted,
    aten_partial.cholesky_pivoted,
    CholeskyPivoted,
    cpu_limit=checks.LIMIT,
)
