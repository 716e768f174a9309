"""cholesky_update. Its derivatives are made of Cholesky's."""

from typing import Any

import torch
from torch import Tensor

from ..._errors import argument_error
from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import MATRIX, NUMBER, CpuKernel, Declaration, Operand
from ..._runtime.registry import define
from ..._tensors import Layout, column_major, contiguous, hermitian_part, promoted, working_dtype
from ..cholesky.op import CholeskyEx, cholesky_backward, factor_tangent
from ..matmul.op import matmul
from ..shared.failures import masked, succeeded
from ..triangular.op import factor_gradient, matrix_tangent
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
        cpu=CpuKernel(cpu.cholesky_update, lambda **_: True),
        reference=reference.cholesky_update,
        derivative=CholeskyUpdateDerivative,
        example=lambda L: (L, L.new_empty(*L.shape[:-1], 1)),
    ),
)
