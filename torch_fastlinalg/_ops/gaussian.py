"""inv_quad_logdet: the two terms of a Gaussian's log-density that need a factorisation."""

from typing import Any

import torch
from torch import Tensor

from .._backends.native import cholesky as native
from .._tensors import (
    Layout,
    column_major,
    contiguous,
    diagonal,
    hermitian_gradient,
    hermitian_part,
    identity_like,
    per_matrix,
)
from . import checks, cholesky
from .autograd import Derivative, save
from .failures import has_clean_row, succeeded
from .matmul import matmul, product_unless_failed
from .registry import define
from .solve import cholesky_inverse, solve_triangular, triangular_backward


def _layouts(A: Tensor, B: Tensor) -> tuple[Layout, ...]:
    """inv_quad, logdet, info, and for the derivatives L and Z = L⁻¹ B."""
    shape = checks.right_hand_sides("inv_quad_logdet", "A", A, B)
    L, info = cholesky.factor_layouts("inv_quad_logdet", A)
    real = L.dtype.to_real()
    sums = contiguous((*shape[:-2], shape[-1]), real), contiguous(info.shape, real)
    return *sums, info, L, column_major(shape, L.dtype)


def _terms(A: Tensor, B: Tensor) -> tuple[Tensor, ...]:
    L, info = cholesky.cholesky_ex(A, False, False, "auto")
    Z = solve_triangular(L, B, False, True, False)
    return (Z.conj() * Z).real.sum(-2), 2 * diagonal(L).real.log().sum(-1), info, L, Z


def _gradients(
    L: Tensor, Z: Tensor, gq: Tensor | None, gl: Tensor | None, for_A: bool
) -> tuple[Tensor | None, Tensor | None]:
    """With α = L⁻ᴴ Z: gB = 2 α diag(gq), and gA = gl A⁻¹ - α diag(gq) αᴴ."""
    factored, solved = succeeded(L), has_clean_row(Z.mT)
    L = L.where(factored, identity_like(L))
    gA, gB = torch.zeros_like(L), None
    if gq is not None:
        alpha = solve_triangular(L.mH, Z.where(solved, 0), True, True, False)
        gB = 2 * alpha * gq.unsqueeze(-2).where(solved, 0)
        if for_A:
            gA = -0.5 * hermitian_part(product_unless_failed(gB, alpha.mH, solved, L.shape))
    if gl is not None and for_A:
        gA = gA + per_matrix(gl).where(factored, 0) * cholesky_inverse(L, False)
    return gA if for_A else None, gB


def _gradient_layouts(
    L: Tensor, Z: Tensor, gq: Tensor | None, gl: Tensor | None, for_A: bool
) -> tuple[Layout | None, Layout | None]:
    gA, gB = hermitian_gradient(L.shape, L.dtype), column_major(Z.shape, Z.dtype)
    return gA if for_A else None, None if gq is None else gB


def _sum(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else a + b


class Gaussian(Derivative):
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
            gA = _sum(gA, cholesky.backward(L, gL, False, False))
        return gA, gB

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor | None, dB: Tensor | None) -> Any:
        factored, solved = succeeded(saved[0]), has_clean_row(saved[1].mT)
        L, Z = saved[0].where(factored, identity_like(saved[0])), saved[1].where(solved, 0)
        dL = torch.zeros_like(L) if dA is None else cholesky.tangent(saved[0], False, dA)
        change = -matmul(dL, Z) if dB is None else dB.where(solved, 0) - matmul(dL, Z)
        dZ = solve_triangular(L, change, False, True, False)
        d_logdet = 2 * (diagonal(dL).real / diagonal(L).real).sum(-1)
        return 2 * (Z.conj() * dZ).real.sum(-2), d_logdet, None, dL, dZ


def _fill(results: list[Tensor], A: Tensor, B: Tensor) -> None:
    for result, value in zip(results, _terms(A, B), strict=False):
        result.copy_(value)


_with_factor = define(
    "_gaussian(Tensor A, Tensor B)"
    " -> (Tensor inv_quad, Tensor logdet, Tensor info, Tensor L, Tensor Z)",
    _layouts,
    native.gaussian,
    _fill,
    Gaussian,
    unbroadcast=(1, 2, 3),
    deciding=1,
)
inv_quad_logdet = define(
    "inv_quad_logdet(Tensor A, Tensor B) -> (Tensor inv_quad, Tensor logdet, Tensor info)",
    lambda A, B: _layouts(A, B)[:3],
    native.gaussian,
    _fill,
    formula=lambda A, B: _with_factor(A, B)[:3],
    unbroadcast=(1, 2),
    deciding=1,
)
_backward = define(
    "_gaussian_backward(Tensor L, Tensor Z, Tensor? inv_quad, Tensor? logdet, bool for_A)"
    " -> (Tensor?, Tensor?)",
    _gradient_layouts,
    native.gaussian_backward,
    formula=_gradients,
    fused=True,
    deciding=1,
)
