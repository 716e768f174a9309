"""inv_quad_logdet: the two terms of a Gaussian's log-density that need a factorisation."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import MATRIX, VECTOR, CpuKernel, Declaration, Operand, Result
from ..._runtime.registry import define
from ..._tensors import (
    Layout,
    column_major,
    contiguous,
    diagonal,
    hermitian_gradient,
    hermitian_part,
    per_matrix,
)
from ..cholesky.op import cholesky_backward, factor_layouts, factor_tangent
from ..cholesky_inverse.op import cholesky_inverse
from ..matmul.op import matmul, product_unless_failed
from ..shared.failures import has_clean_row, masked, or_identity, succeeded
from ..triangular.op import solve_triangular_op, triangular_backward
from . import cpu, cuda, reference


class InvQuadLogdet(NamedTuple):
    inv_quad: Tensor
    logdet: Tensor
    info: Tensor


def inv_quad_logdet(A: Tensor, B: Tensor) -> InvQuadLogdet:
    """The diagonal of `Bᴴ A⁻¹ B`, and `log det A`, for a positive definite `A`.

    Batch dimensions broadcast, and each `A` is factored once, from its lower triangle. `logdet` and
    `info` have the batch shape of `A`. Failure is as in `cholesky_ex`.
    """
    return InvQuadLogdet(*_inv_quad_logdet(A, B))


def _layouts(A: Tensor, B: Tensor) -> tuple[Layout, ...]:
    """inv_quad, logdet, info, and for the derivatives L and Z = L⁻¹ B."""
    shape = checks.right_hand_sides("inv_quad_logdet", "A", A, B)
    L, info = factor_layouts("inv_quad_logdet", A)
    real = L.dtype.to_real()
    sums = contiguous((*shape[:-2], shape[-1]), real), contiguous(info.shape, real)
    return *sums, info, L, column_major(shape, L.dtype)


def _gradients(
    L: Tensor, Z: Tensor, gq: Tensor | None, gl: Tensor | None, for_A: bool
) -> tuple[Tensor | None, Tensor | None]:
    """With α = L⁻ᴴ Z: gB = 2 α diag(gq), and gA = gl A⁻¹ - α diag(gq) αᴴ."""
    factored, solved = succeeded(L), has_clean_row(Z.mT)
    L = or_identity(L, factored)
    gA, gB = torch.zeros_like(L), None
    if gq is not None:
        alpha = solve_triangular_op(L.mH, masked(Z, solved), True, True, False)
        gB = 2 * alpha * masked(gq.unsqueeze(-2), solved)
        if for_A:
            gA = -0.5 * hermitian_part(product_unless_failed(gB, alpha.mH, solved, L.shape))
    if gl is not None and for_A:
        gA = gA + masked(per_matrix(gl), factored) * cholesky_inverse(L, False)
    return gA if for_A else None, gB


def _gradient_layouts(
    L: Tensor, Z: Tensor, gq: Tensor | None, gl: Tensor | None, for_A: bool
) -> tuple[Layout | None, Layout | None]:
    gA, gB = hermitian_gradient(L.shape, L.dtype), column_major(Z.shape, Z.dtype)
    return gA if for_A else None, None if gq is None else gB


def _sum(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else a + b


class GaussianDerivative(Derivative):
    """L and Z have gradients of their own only when the first derivative is differentiated."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        save(ctx, *output[3:])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        (L, Z), (gq, gl, _, gL, gZ) = ctx.saved_tensors, grads
        gA = gB = None
        if Z.numel() == 0:
            gq, gZ, gB = None, None, torch.zeros_like(Z)
        if gq is not None or gl is not None:
            gA, through_terms = _backward(L, Z, gq, gl, ctx.wanted[0])
            gB = _sum(gB, through_terms)
        if gZ is not None:
            through_solve = triangular_backward(L, Z, gZ, False, True, False, True, False)
            gL, gB = _sum(gL, through_solve[0]), _sum(gB, through_solve[1])
        if gL is not None:
            gA = _sum(gA, cholesky_backward(L, gL, False, False))
        return gA, gB

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor | None, dB: Tensor | None) -> Any:
        factored, solved = succeeded(saved[0]), has_clean_row(saved[1].mT)
        L, Z = or_identity(saved[0], factored), masked(saved[1], solved)
        dL = torch.zeros_like(L) if dA is None else factor_tangent(saved[0], False, dA)
        change = -matmul(dL, Z) if dB is None else masked(dB, solved) - matmul(dL, Z)
        dZ = solve_triangular_op(L, change, False, True, False)
        d_logdet = 2 * (diagonal(dL).real / diagonal(L).real).sum(-1)
        return 2 * (Z.conj() * dZ).real.sum(-2), d_logdet, None, dL, dZ


_TERMS = VECTOR, Result(0, batch_of="A"), Result(0, batch_of="A")
_forward = partial(
    Declaration,
    operands={"B": Operand(may_be_empty=True)},
    cuda=cuda.gaussian,
    reference=reference.gaussian,
)
_with_factor = define(
    "_gaussian(Tensor A, Tensor B)"
    " -> (Tensor inv_quad, Tensor logdet, Tensor info, Tensor L, Tensor Z)",
    _forward(
        layouts=_layouts,
        results=(*_TERMS, Result(2, batch_of="A"), MATRIX),
        derivative=GaussianDerivative,
    ),
)
_inv_quad_logdet = define(
    "inv_quad_logdet(Tensor A, Tensor B) -> (Tensor inv_quad, Tensor logdet, Tensor info)",
    _forward(
        layouts=lambda A, B: _layouts(A, B)[:3],
        results=_TERMS,
        formula=lambda A, B: _with_factor(A, B)[:3],
        example=lambda A: (A, A.new_empty(*A.shape[:-1], 1)),
    ),
)
_backward = define(
    "_gaussian_backward(Tensor L, Tensor Z, Tensor? gq, Tensor? gl, bool for_A)"
    " -> (Tensor?, Tensor?)",
    Declaration(
        layouts=_gradient_layouts,
        operands={
            "Z": Operand(may_be_empty=True),
            "gq": Operand(1, may_be_empty=True),
            "gl": Operand(0),
        },
        cuda=cuda.gaussian_backward,
        cpu=CpuKernel(cpu.gaussian_backward, cpu.supports_backward),
        formula=_gradients,
        fused=True,
    ),
)
