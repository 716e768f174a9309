"""The derivatives of eig, for vectors of unit length and our phase.

See Boeddeker and others, "On the computation of complex-valued gradients with application to
statistically optimum beamforming", 2017. Values and their cotangents are rows here.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ..._runtime.autograd import Derivative, save
from ..._tensors import diagonal, identity_like
from ..lu.op import solve_ex
from ..matmul.op import matmul
from ..shared import ties
from ..shared.constant import constant
from ..shared.failures import is_on_host, masked
from .eigenbasis import Eigenbasis, anywhere, largest
from .gradient_error import is_accurate, is_plain


def _nan_where(condition: Tensor, like: Tensor) -> Tensor:
    return torch.where(condition, math.nan, 0).to(like.real.dtype)


def _along_the_sphere(V: Tensor, change: Tensor) -> Tensor:
    return change - V * (V.conj() * change).real.sum(-2, keepdim=True)


def _free_cotangent(V: Tensor, gV: Tensor) -> Tensor:
    """For vectors of any length and phase."""
    return _along_the_sphere(V, gV + ties.phase_cotangent(V, ties.phase_derivative(V, gV)))


def _rotation(basis: Eigenbasis, gw: Tensor, gV: Tensor) -> Tensor:
    """A tie adds nothing if the loss reads only its subspace, or only its values alike."""
    V, rates = basis.V, constant(gw)
    gV = _free_cotangent(V, gV)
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


def _gradient(A: Tensor, w: Tensor, V: Tensor, gw: Tensor, gV: Tensor | None) -> Tensor:
    basis = Eigenbasis(A, w, V)
    gw = masked(gw.unsqueeze(-2), basis.ok)
    exact = basis.unresolved.any(-2, keepdim=True)
    middle, read = (gw + ties.kink(gw, exact)) * identity_like(V), gw != 0
    of_vectors: tuple[Tensor, ...] = ()
    if gV is not None:
        gV = masked(gV, basis.ok)
        rotation, turned = _rotation(basis, gw, gV), (gV != 0).any(-2, keepdim=True)
        middle = middle + rotation + _nan_where(turned & basis.defective(), V)
        read, of_vectors = read | turned, (gV, rotation)
    B = matmul(middle, basis.V.mH)
    gradient = solve_ex(basis.invertible.mH, B).result
    lost = anywhere(read) & ~is_accurate(basis, gradient, B, gw, *of_vectors)
    return gradient + _nan_where(lost, V)


def _gradient_on_host(A: Tensor, w: Tensor, V: Tensor, gw: Tensor, gV: Tensor | None) -> Tensor:
    """The textbook's formula, and the careful one for those matrices that need it."""
    gaps = w.unsqueeze(-2) - w.unsqueeze(-1)
    diagonal(gaps).fill_(math.inf)
    if gV is None:
        B = gw.unsqueeze(-1) * V.mH
    else:
        middle = matmul(V.mH, _free_cotangent(V, gV)) / gaps.conj()
        diagonal(middle).copy_(gw)
        B = matmul(middle, V.mH)
    gradient = solve_ex(V.mH, B).result
    if (hard := ~is_plain(A, V, gaps)).any():
        of_vectors = None if gV is None else gV[hard]
        gradient[hard] = _gradient(A[hard], w[hard], V[hard], gw[hard], of_vectors)
    return gradient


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
        gw = torch.zeros_like(w) if gw is None else gw
        on_host = V.numel() and all(is_on_host(x) for x in (V, gw, gV) if x is not None)
        shortcut = on_host and not torch.is_grad_enabled()
        gradient = (_gradient_on_host if shortcut else _gradient)(A, w, V, gw, gV)
        return (gradient if A.is_complex() else gradient.real,)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> Any:
        """Nothing tells what the loss will read of a tie, so its vectors get NaN."""
        basis = Eigenbasis(*saved)
        V = basis.V
        E = solve_ex(basis.invertible, matmul(masked(dA, basis.ok).to(V.dtype), V)).result
        still = basis.is_quiet(E, largest(constant(E)))
        rotation = basis.quotients(E, basis.gaps, basis.unresolved)
        dV = _along_the_sphere(V, matmul(V, rotation + _nan_where(basis.unresolved & ~still, V)))
        dV = dV + V * ties.phase_tangent(V, dV)
        lost = _nan_where(basis.defective() | anywhere(~(basis.condition < basis.eps**-0.5)), V)
        return diagonal(E) + lost.squeeze(-2), dV + lost, *[None] * ctx.extra_outputs
