"""The derivatives of the SVD.

See Townsend, "Differentiating the singular value decomposition", 2016, and for their complex part
Wan and Zhang, "Automatic differentiation for complex valued SVD", 2019.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import Declaration, Operand
from ..._runtime.registry import define
from ..._tensors import column_major, diagonal, identity_like, split_columns, value_rounding
from ..matmul.op import matmul
from ..shared import ties
from ..shared.constant import constant
from ..shared.failures import exposed, masked, or_distinct, succeeded
from ..shared.subsets import is_whole
from . import cuda_backward


def _without_failures(U: Tensor, S: Tensor, Vh: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Which matrices succeeded; U, S as a row, and V, with harmless stand-ins for the others."""
    ok, s = succeeded(U), S.unsqueeze(-2)
    return ok, masked(U, ok), or_distinct(s, ok), masked(Vh, ok).mH


def _spectrum(U: Tensor, s: Tensor, V: Tensor, gs: Tensor | None = None) -> ties.Spectrum:
    return ties.Spectrum(s, value_rounding(torch.sym_max(U.shape[-2], V.shape[-2]), s.dtype), gs)


def _through_vectors(
    U: Tensor,
    V: Tensor,
    gU: Tensor,
    gV: Tensor,
    spectrum: ties.Spectrum,
    broadening: float,
    as_torch: bool,
) -> tuple[Tensor, Tensor | None]:
    """S in U S Vᴴ off its real diagonal, and what is added to the longer basis's factor."""
    s, n = spectrum.w, spectrum.w.shape[-1]
    if V.is_complex():
        left_angle = pad(ties.phase_derivative(U, gU).narrow(-1, 0, n), (0, V.shape[-1] - n))
        gV = gV + ties.phase_cotangent(V, ties.phase_derivative(V, gV) + left_angle)
    cotangents = [cotangent.narrow(-1, 0, n) for cotangent in (gU, gV)]
    left, right = (
        matmul(B.narrow(-1, 0, n).mH, g) for B, g in zip((U, V), cotangents, strict=True)
    )

    def quotient(X: Tensor, by: Tensor, of_pairs: bool) -> Tensor:
        """Zero over zero is zero where the loss reads no such value, and has no derivative."""
        if spectrum.is_surely_far(by):
            return X / by
        idle, size = spectrum.idle(), torch.add(*map(ties.column_sizes, cotangents))
        if of_pairs:
            quiet = idle.mT & spectrum.is_quiet(X, size + size.mT)
        else:
            quiet = spectrum.is_quiet(ties.column_sizes(X), size)
        dropped = idle & quiet & spectrum.is_near(by) & ((X != 0) | (by == 0))
        return X.where(~dropped, 0) / by.where(~dropped, 1) + ties.kink(X, dropped)

    apart, sums = 0.5 * ((left - left.mH) - (right - right.mH)), s + s.mT
    if not V.is_complex():
        sums = sums.where(identity_like(sums) == 0, math.inf)
    both = left + right
    if broadening:
        together = spectrum.broadened(0.5 * (both - both.mH), broadening)
    else:
        together = spectrum.backward_rotation(both, cotangents, as_torch)
    middle = together + quotient(apart, sums, True)
    if U.shape[-2] == V.shape[-2]:
        return middle, None
    whole, cotangent, inner = (U, gU, left) if U.shape[-2] > n else (V, gV, right)
    (paired, extra), (cotangent, g_extra) = split_columns(whole, n), split_columns(cotangent, n)
    outside = cotangent - matmul(paired, inner)
    if extra.shape[-1]:
        outside = outside - matmul(extra, matmul(g_extra.mH, paired))
    return middle, quotient(outside, s, False)


def _gradient(
    left: Tensor,
    S: Tensor,
    Vh: Tensor,
    gU: Tensor | None,
    gS: Tensor | None,
    gVh: Tensor | None,
    broadening: float,
    as_torch: bool,
) -> Tensor:
    ok, U, s, V = _without_failures(left, S, Vh)
    n, cotangents = (
        s.shape[-1],
        (gU, None if gS is None else gS.unsqueeze(-2), None if gVh is None else gVh.mH),
    )
    gU, gs, gV = (None if cotangent is None else masked(cotangent, ok) for cotangent in cotangents)
    U1, V1 = U.narrow(-1, 0, n), V.narrow(-1, 0, n)
    if gs is not None and not broadening:
        gs = ties.kinked_at_ties(gs, s)
    if not n or (gU is None and gV is None):
        gA = matmul(U1 if gs is None else U1 * gs, V1.mH)
    else:
        gU, gV = (torch.zeros_like(B) if g is None else g for B, g in ((U, gU), (V, gV)))
        middle, outside = _through_vectors(
            U, V, gU, gV, _spectrum(U, s, V, gs), broadening, as_torch
        )
        if gs is not None:
            middle = middle + gs.squeeze(-2).diag_embed()
        if outside is None:
            gA = matmul(matmul(U1, middle), V1.mH)
        elif U.shape[-2] > n:
            gA = matmul(matmul(U1, middle) + outside, V1.mH)
        else:
            gA = matmul(U1, matmul(middle, V1.mH) + outside.mH)
    return exposed(gA, left, *cotangents) if as_torch else gA


def _tangent_of(whole: Tensor, rotation: Tensor, outside: Tensor | None) -> Tensor:
    paired, extra = split_columns(whole, rotation.shape[-1])
    if outside is None:
        return matmul(paired, rotation)
    return torch.cat(
        [matmul(paired, rotation) + outside, -matmul(paired, matmul(outside.mH, extra))], -1
    )


class SvdDerivative(Derivative):
    """With P = Uᴴ dA V: dS is its diagonal, and its Hermitian and skew parts turn U and V.

    The extra vectors of a complete basis have the derivative of their subspace.
    """

    covers = staticmethod(is_whole)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        save(ctx, *output[:3])
        ctx.broadening, ctx.extra_outputs = inputs[2], len(output) - 3

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None]:
        gU, gS, gVh = grads[:3]
        if gU is None and gS is None and gVh is None:
            return (None,)
        U, S, Vh = ctx.saved_tensors
        if ctx.waits and U.is_complex():
            bases = (U, gU), (Vh.mH, None if gVh is None else gVh.mH)
            paired = (
                (B[..., : S.shape[-1]], g[..., : S.shape[-1]]) for B, g in bases if g is not None
            )
            ties.refuse_phases(ctx, "svd_backward: The singular vectors", *paired)
        return (_backward(U, S, Vh, gU, gS, gVh, ctx.broadening, ctx.as_torch),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor | None, ...]:
        if not dA.numel():
            return *map(torch.zeros_like, saved), *[None] * ctx.extra_outputs
        ok, U, s, V = _without_failures(*saved)
        dA, n, spectrum = masked(dA.to(U.dtype), ok), s.shape[-1], _spectrum(U, s, V)
        U1, V1 = U.narrow(-1, 0, n), V.narrow(-1, 0, n)
        image = matmul(dA, V1)
        P, size = matmul(U1.mH, image), constant(dA).abs().amax((-2, -1), keepdim=True)

        def over(X: Tensor, by: Tensor) -> Tensor:
            """NaN over a divisor that is noise, unless X is too."""
            near = spectrum.is_near(by)
            unknown = torch.where(near & ~spectrum.is_quiet(X, size), math.nan, 0).to(s.dtype)
            return X.where(~near, 0) / by.where(~near, 1) + unknown

        if ctx.broadening:
            together = spectrum.broadened(0.5 * (P + P.mH), ctx.broadening)
        else:
            together = spectrum.forward_rotation(0.5 * (P + P.mH))
        apart = over(0.5 * (P - P.mH), s + s.mT)
        left = over(image - matmul(U1, P), s) if U.shape[-2] > n else None
        right = over(matmul(dA.mH, U1) - matmul(V1, P.mH), s) if V.shape[-2] > n else None
        dU, dV = _tangent_of(U, together + apart, left), _tangent_of(V, together - apart, right)
        if V.is_complex():
            phases = ties.phase_tangent(V, dV)
            dU, dV = dU + U * pad(phases.narrow(-1, 0, n), (0, U.shape[-1] - n)), dV + V * phases
        dS = diagonal(P).real + (
            0 if ctx.broadening else ties.kink(s, ties.exact_ties(s)).squeeze(-2)
        )
        return dU, dS, dV.mH.clone(), *[None] * ctx.extra_outputs


_backward = define(
    "_svd_backward(Tensor U, Tensor S, Tensor Vh, Tensor? gU, Tensor? gS, Tensor? gVh,"
    " float broadening, bool as_torch) -> Tensor",
    Declaration(
        layouts=lambda U, Vh, **_: (column_major((*U.shape[:-1], Vh.shape[-1]), U.dtype),),
        operands={"S": Operand(1), "gS": Operand(1)},
        cuda=cuda_backward.svd_backward,
        formula=_gradient,
        fused=True,
    ),
)
