"""What the derivatives of eigh and the SVD share: quotients by gaps, ties, and complex phases.

csrc/gaps/ties.cuh has the same rules for the kernels. Values and their cotangents are rows here.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ..._runtime import torch_private
from ..._runtime.target import is_capturing
from ..._tensors import diagonal, identity_like, widened
from .constant import constant
from .failures import is_on_host

# A numerator is noise up to this many times the rounding of the values.
QUIET = 16


def dependence(dtype: torch.dtype) -> float:
    """The largest pivot of a dependent column in QR, as a fraction of that column.

    In double precision it covers one that is dependent up to float32's rounding.
    """
    return max(torch.finfo(dtype).eps ** 0.5, 1e-5)


def kink(x: Tensor, where: Tensor) -> Tensor:
    """Zeros, whose derivative by x is NaN in the given places and zero in the others.

    A formula that drops a term at a tie would have a second derivative that is finite but wrong,
    so it passes what it depends on through this.
    """
    size = (x - constant(x)).abs().nan_to_num(0)
    return (size + ~where).sqrt() - (~where).to(size.dtype)


def column_sizes(X: Tensor) -> Tensor:
    return constant(X).abs().amax(-2, keepdim=True)


def exact_ties(w: Tensor) -> Tensor:
    return (w == w.mT).sum(-2, keepdim=True) > 1


def kinked_at_ties(cotangents: Tensor, w: Tensor) -> Tensor:
    """For those of the sorted values."""
    if is_on_host(w) and w.diff().all():
        return cotangents
    return cotangents + kink(cotangents, exact_ties(w))


def _largest(x: Tensor, among: Tensor) -> Tensor:
    return x.abs().where(among, 0).amax(-2, keepdim=True)


class Spectrum:
    def __init__(self, w: Tensor, rounding: float, gw: Tensor | None = None) -> None:
        self.w, self.gaps, self.rounding = w, w - w.mT, rounding
        self._gw = None if gw is None else constant(gw)
        self._norm = w.detach().abs().amax(-1, keepdim=True)
        self._apart = identity_like(self.gaps) == 0
        self._near = self.is_near(self.gaps)

    def is_near(self, gaps: Tensor) -> Tensor:
        return gaps.abs() <= self.rounding * self._norm

    def is_surely_far(self, gaps: Tensor) -> bool:
        return is_on_host(gaps) and not self.is_near(gaps).any()

    def is_quiet(self, numerator: Tensor, size: Tensor) -> Tensor:
        return (numerator.abs() <= QUIET * self.rounding * size) & size.isfinite()

    def idle(self) -> Tensor:
        """Where the loss reads neither a value nor those tied with it."""
        if self._gw is None:
            return torch.ones_like(self.w, dtype=torch.bool)
        return _largest(self._gw.mT, self._near) <= self._negligible(self._gw)

    def _negligible(self, gw: Tensor) -> Tensor:
        return 4 * self.rounding * gw.abs().amax(-1, keepdim=True)

    def _rates(self, along: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        """Each vector's rate, and the gap up to which that is better than the quotient."""
        if (gw := self._gw) is None:
            return torch.zeros_like(size), torch.full_like(size, math.inf)
        near, noise, idle = self._near, QUIET * self.rounding * size, self.idle()
        most, root = _largest(gw.mT, near), math.sqrt(torch.finfo(gw.dtype).eps)
        spread = _largest(gw.mT - gw, near)
        level = _largest(along.mT - along, near) <= noise
        fits_both = torch.where(
            size == 0, ~idle & (self.w == 0), level & (~idle | (_largest(along.mT, near) <= noise))
        )
        # A function's cotangents may be close by chance. Its rate then explains their spread.
        by_chance = ~(fits_both | idle) & (
            _largest(gw.mT - gw / along * along.mT, near) < spread / 4
        )
        even = (spread <= root * most + self._negligible(gw)) & ~by_chance
        reach = noise / most
        within = near & (self.gaps.abs() <= reach)
        best = along.mT.abs().where(within, -1).argmax(-2, keepdim=True)
        rate = (gw / along).gather(-1, best)
        fits = _largest(gw.mT - rate * along.mT, within) <= (QUIET**2 * self.rounding + root) * most
        known = torch.where(even, ~fits_both, fits)
        return rate.where(~even, 0).where(known, math.nan), reach.where(~even | fits_both, math.inf)

    def _quotients(self, X: Tensor, among: Tensor) -> Tensor:
        return X.where(among, 0) / self.gaps.where(among, 1)

    def broadened(self, X: Tensor, broadening: float) -> Tensor:
        wide = widened(self.gaps)
        return X * (wide / (wide * wide + broadening)).to(self.w.dtype)

    def forward_rotation(self, P: Tensor) -> Tensor:
        """P over the gaps. Nothing tells what the loss will read of a tie, so that gives NaN."""
        still = self._near & self.is_quiet(P, constant(P).abs().amax((-2, -1), keepdim=True))
        unknown = torch.where(self._apart & self._near & ~still, math.nan, 0).to(self.w.dtype)
        return self._quotients(P, ~self._near) + unknown

    def backward_rotation(self, X: Tensor, cotangents: list[Tensor], as_torch: bool) -> Tensor:
        """The skew part of X = Σ basisᴴ cotangent over the gaps, and zero on the diagonal."""
        skew, ties = 0.5 * (X - X.mH), self._near & self._apart
        if is_on_host(ties) and not ties.any():
            return self._quotients(skew, self._apart)
        hermitian, gaps, eps = X - skew, self.gaps.abs(), torch.finfo(X.dtype).eps
        size = torch.stack(list(map(column_sizes, cotangents))).sum(0)
        rate, reach = self._rates(diagonal(constant(X)).real.unsqueeze(-2), size)
        rate, reach, size = rate / 2 + rate.mT / 2, reach.minimum(reach.mT), size + size.mT
        quiet = ties & self.is_quiet(skew, size)
        within = quiet & ~(gaps > reach)
        dropped = rate.isnan() & (size > 0) & self.is_quiet(hermitian, size)
        # An exact zero over a gap is the same term, and has a derivative.
        by_rate = within & (dropped | ~rate.isnan()) & ~((rate == 0) & (skew == 0) & (gaps > 0))
        rotation = self._quotients(skew, self._apart & ~by_rate)
        rotation = rotation + hermitian * rate.where(by_rate & ~dropped, 0)
        if not as_torch:
            values = self.w.detach().abs()
            unresolved = gaps <= eps * (4 * self._norm).minimum(64 * values.maximum(values.mT))
            noisy = rate.isnan() & ~dropped & ~(gaps > reach * (2 * eps / (QUIET * self.rounding)))
            lost = (ties & ~quiet & unresolved) | (within & noisy)
            rotation = rotation + torch.where(lost, math.nan, 0).to(gaps.dtype)
        tied = by_rate.any(-2, keepdim=True)
        return rotation + sum(
            kink(cotangent, tied).sum(-2, keepdim=True) for cotangent in cotangents
        )


def _at_peaks(V: Tensor) -> Tensor:
    """One over the entry of each vector that the convention makes real, and zeros elsewhere."""
    rows = torch.ones_like(V.real, dtype=torch.int64).cumsum(-2) - 1
    peaks = (rows == V.real.argmax(-2, keepdim=True)) & (V.real > 0)
    return peaks / V.real.where(peaks, 1)


def phase_derivative(V: Tensor, gV: Tensor) -> Tensor:
    """The derivative of the loss by each vector's phase."""
    return (V.conj() * gV).imag.sum(-2, keepdim=True)


def phase_cotangent(V: Tensor, rotation: Tensor) -> Tensor:
    """What the convention adds to the cotangent of V."""
    return -1j * rotation * _at_peaks(V)


def phase_tangent(V: Tensor, dV: Tensor) -> Tensor:
    """The multiple of each vector that keeps its peak real."""
    return -1j * (dV.imag * _at_peaks(V)).sum(-2, keepdim=True)


def refuse_phases(ctx: Any, op: str, *pairs: tuple[Tensor, Tensor | None]) -> None:
    """torch has no convention, and raises if a loss reads a phase. So must its stand-in."""
    read = [(V, gV) for V, gV in pairs if gV is not None and gV.is_complex()]
    if not (ctx.waits and read) or is_capturing(read[0][0]):
        return
    rotation = torch.stack([phase_derivative(*pair) for pair in read]).sum(0)
    if torch_private.is_plain((rotation,)) and (rotation.abs() > 1e-2).any():
        raise RuntimeError(
            f"{op} in the complex case are specified up to multiplication by e^{{i phi}}. The "
            "specified loss function depends on this quantity, so it is ill-defined."
        )
