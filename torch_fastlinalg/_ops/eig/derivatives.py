"""The derivatives of eig, for vectors of unit length and our phase.

See Boeddeker and others, "On the computation of complex-valued gradients with application to
statistically optimum beamforming", 2017. Values and their cotangents are rows here.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ..._runtime.autograd import Derivative, save
from ..._tensors import diagonal, identity_like, value_rounding
from ..lu.op import inv_ex, solve_ex
from ..matmul.op import matmul
from ..shared import ties
from ..shared.constant import constant
from ..shared.failures import masked, or_distinct, or_identity, succeeded


def _nan_where(condition: Tensor, like: Tensor) -> Tensor:
    return torch.where(condition, math.nan, 0).to(like.real.dtype)


def _anywhere(condition: Tensor) -> Tensor:
    return condition.any((-2, -1), keepdim=True)


def _along_the_sphere(V: Tensor, change: Tensor) -> Tensor:
    return change - V * (V.conj() * change).real.sum(-2, keepdim=True)


class _Eigenbasis:
    """What both modes need to know of the eigenpairs, with the identity for a failed matrix."""

    def __init__(self, A: Tensor, w: Tensor, V: Tensor) -> None:
        self.ok = ok = succeeded(V)
        w, self.V = or_distinct(w.unsqueeze(-2), ok), or_identity(V, ok)
        self.gaps, self.apart = w - w.mT, identity_like(self.V.real) == 0
        eps, self.rounding = torch.finfo(w.dtype).eps, value_rounding(w.shape[-1], w.dtype)
        right, left = self.V.detach().abs(), inv_ex(self.V.detach()).inverse.abs()

        # Each value's condition number, in a form that does not see the units of the rows.
        condition = (left * right.mT).sum(-1, keepdim=True)
        self.dependent = _anywhere(~(condition < eps**-0.5))
        # A product by the inverse would lose twice as many digits as a solve by this.
        self.invertible = or_identity(self.V, ~self.dependent)

        # How far a relative change of A's entries moves each eigenvalue, and then each pair.
        sizes = masked(A.detach(), ok).abs().to(right.dtype)
        reach = (left.mT * matmul(sizes, right)).sum(-2, keepdim=True)
        reach, gaps = reach + reach.mT, self.gaps.detach().abs()
        norm = w.detach().abs().amax(-1, keepdim=True)
        self.tied = self.apart & (gaps <= self.rounding * reach.maximum(norm))
        self.unresolved = self.apart & (gaps <= 2 * eps * reach)
        cosines = matmul(self.V.detach().mH, self.V.detach()).abs()
        self.defective = self.tied & (cosines >= 1 - self.rounding)

    def is_quiet(self, numerator: Tensor, size: Tensor) -> Tensor:
        return constant(numerator).abs() <= ties.QUIET * self.rounding * size

    def quotients(self, X: Tensor, gaps: Tensor, dropped: Tensor) -> Tensor:
        among = self.apart & ~dropped
        return X.where(among, 0) / gaps.where(among, 1)


def _rotation(basis: _Eigenbasis, gw: Tensor, gV: Tensor) -> Tensor:
    """A tie adds nothing if the loss reads only its subspace, or only its values alike."""
    V, rates = basis.V, constant(gw)
    gV = _along_the_sphere(V, gV + ties.phase_cotangent(V, ties.phase_derivative(V, gV)))
    X, size = matmul(V.mH, gV), ties.column_sizes(gV)
    size, noise = size + size.mT, basis.rounding * rates.abs().amax(-1, keepdim=True)
    quiet = basis.tied & basis.is_quiet(X, size)
    unread = rates.abs() + rates.abs().mT <= noise
    harmless = unread | ((size == 0) & ((rates - rates.mT).abs() <= noise))
    # Else the term is a limit that the cotangents do not hold, unless the gap still has digits.
    dropped = quiet & (harmless | basis.unresolved)
    lost = (quiet & ~harmless & ((size > 0) | basis.unresolved)) | (basis.unresolved & ~quiet)
    kinks = ties.kink(gV, dropped.any(-2, keepdim=True)).sum(-2, keepdim=True)
    return basis.quotients(X, basis.gaps.conj(), dropped) + _nan_where(lost, X) + kinks


class EigDerivative(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.extra_outputs = len(output) - 2
        save(ctx, inputs[0], *output[:2])

    @staticmethod
    def backward(ctx: Any, gw: Tensor | None, gV: Tensor | None, *_: None) -> tuple[Tensor | None]:
        if gw is None and gV is None:
            return (None,)
        A, w, V = ctx.saved_tensors
        basis = _Eigenbasis(A, w, V)
        gw = masked((torch.zeros_like(w) if gw is None else gw).unsqueeze(-2), basis.ok)
        read, exact = gw != 0, basis.unresolved.any(-2, keepdim=True)
        weighed = constant(gw).abs() > basis.rounding * constant(gw).abs().amax(-1, keepdim=True)
        middle = (gw + ties.kink(gw, exact)) * identity_like(V)
        if gV is not None:
            gV = masked(gV, basis.ok)
            turned = (gV != 0).any(-2, keepdim=True)
            read, weighed = read | turned, weighed | turned
            middle = middle + _rotation(basis, gw, gV)
        gradient = solve_ex(basis.invertible.mH, matmul(middle, basis.V.mH)).result
        lost = _anywhere((read & basis.dependent) | (weighed & basis.defective))
        gradient = gradient + _nan_where(lost, V)
        return (gradient if A.is_complex() else gradient.real,)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> Any:
        """Nothing tells what the loss will read of a tie, so its vectors get NaN."""
        basis = _Eigenbasis(*saved)
        V = basis.V
        E = solve_ex(basis.invertible, matmul(masked(dA, basis.ok).to(V.dtype), V)).result
        still = basis.is_quiet(E, constant(E).abs().amax((-2, -1), keepdim=True))
        rotation = basis.quotients(E, basis.gaps, basis.unresolved)
        dV = _along_the_sphere(V, matmul(V, rotation + _nan_where(basis.unresolved & ~still, V)))
        dV = dV + V * ties.phase_tangent(V, dV)
        lost = _nan_where(basis.dependent | basis.defective.any(-2, keepdim=True), V)
        return diagonal(E) + lost.squeeze(-2), dV + lost, *[None] * ctx.extra_outputs
