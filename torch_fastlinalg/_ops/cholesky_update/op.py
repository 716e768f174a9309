"""cholesky_update. Its derivatives are made of Cholesky's."""

from typing import Any

import torch
from torch import Tensor

from ..._errors import argument_error
from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import MATRIX, NUMBER, CpuKernel, Declaration, Operand
from ..._runtime.plan import SMALL
from ..._runtime.registry import define
from ..._runtime.target import target_of
from ..._tensors import (
    Layout,
    broadcast_shapes,
    column_major,
    contiguous,
    diagonal,
    hermitian_part,
    identity_like,
    per_matrix,
    promoted,
    working_dtype,
)
from ..cholesky.op import CholeskyEx, cholesky_backward, cholesky_ex, factor_tangent
from ..matmul.op import matmul
from ..qr.op import qr
from ..shared.failures import masked, succeeded
from ..shared.reference import fill_nan
from ..triangular.op import factor_gradient, matrix_tangent, solve_triangular
from . import cpu, cuda, reference


def cholesky_update(
    L: Tensor, V: Tensor, *, downdate: bool = False, upper: bool = False
) -> CholeskyEx:
    """The factor of `L Lᴴ + V Vᴴ`, or with `downdate` of `L Lᴴ - V Vᴴ`, for an n×k `V`, in O(k n²).

    Batch dimensions broadcast. Failure is as in `cholesky_ex`.
    """
    return CholeskyEx(*_cholesky_update(L, V, downdate, upper))


def _layouts(L: Tensor, V: Tensor, **_: bool) -> tuple[Layout, Layout]:
    op = "cholesky_update"
    checks.square(op, "L", L)
    checks.matrices(op, "V", V)
    if V.shape[-2] != L.shape[-1]:
        shapes = f"got shapes {tuple(V.shape)} and {tuple(L.shape)}"
        raise argument_error(op, f"V must have as many rows as L, {shapes}")
    batch = checks.common_batch(op, "L and V", L, V)
    return column_major((*batch, *L.shape[-2:]), working_dtype(L)), contiguous(batch, torch.int32)


def _has_few_vectors(V: Tensor, **_: Any) -> bool:
    """On a GPU each vector is a chain of n rotations: 2,048 of them take 451 ms at that size."""
    n, count = V.shape[-2:]
    return n <= SMALL or count < max(32, n // 128) or not target_of(V)


def _by_factoring(L: Tensor, V: Tensor, downdate: bool, upper: bool) -> tuple[Tensor, Tensor]:
    """The R of [L V]ᴴ, or L times the factor of I - (L⁻¹ V) (L⁻¹ V)ᴴ. Neither squares L."""
    L = (L.mH if upper else L).tril()
    L, V = (x.expand(*broadcast_shapes(L.shape[:-2], V.shape[:-2]), -1, -1) for x in (L, V))
    if downdate:
        P = solve_triangular(L, V, upper=False)
        inner, info = cholesky_ex(identity_like(L) - matmul(P, P.mH))
        factor = matmul(L, inner)
    else:
        factor = qr(torch.cat([L, V], -1).mH, "r").R.mH
    sizes = diagonal(factor).abs()
    good = sizes.isfinite().cumprod(-1).sum(-1)
    found = (good + 1).where(good < L.shape[-1], 0).int()
    info = info.where(info != 0, found) if downdate else found
    factor = (factor * diagonal(factor).sgn().where(sizes > 0, 1).conj().unsqueeze(-2)).tril()
    diagonal(factor).copy_(sizes)
    fill_nan(factor, per_matrix(info != 0))
    return factor.mH if upper else factor, info


class CholeskyUpdateDerivative(Derivative):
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
        ok, gA = succeeded(factor), cholesky_backward(factor, grad, ctx.upper, False)
        return (
            factor_gradient(masked(promoted(L), ok), ctx.upper, gA) if ctx.wanted[0] else None,
            ctx.sign * matmul(gA + gA.mH, masked(promoted(V), ok)) if ctx.wanted[1] else None,
        )

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dL: Tensor | None, dV: Tensor | None) -> Any:
        L, V, factor = saved
        dA = torch.zeros_like(factor)
        if dL is not None:
            dA = dA + matrix_tangent(L, ctx.upper, dL)
        if dV is not None:
            dA = dA + 2 * ctx.sign * hermitian_part(matmul(dV, V.mH))
        return factor_tangent(factor, ctx.upper, dA), None


_cholesky_update = define(
    "cholesky_update(Tensor L, Tensor V, bool downdate=False, bool upper=False)"
    " -> (Tensor L, Tensor info)",
    Declaration(
        layouts=_layouts,
        results=(MATRIX, NUMBER),
        operands={"V": Operand(may_be_empty=True)},
        cuda=cuda.cholesky_update,
        cpu=CpuKernel(cpu.cholesky_update),
        reference=reference.cholesky_update,
        derivative=CholeskyUpdateDerivative,
        formula=_by_factoring,
        direct=_has_few_vectors,
        example=lambda L: (L, L.new_empty(*L.shape[:-1], 1)),
    ),
)
