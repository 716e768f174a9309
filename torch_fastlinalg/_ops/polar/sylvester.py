"""The equations in a Hermitian H that the derivatives of `polar` solve, in H's eigenbasis.

| equation     | Y solves              |
|--------------|-----------------------|
| "sum"        | H Y + Y H = X         |
| "skew"       | H Y + Y H = X - Xᴴ    |
| "commutator" | H Y + Y H = H X - X H |
| "right"      | Y H = X               |

Each is linear and self-adjoint in X, and has derivatives by H where its eigenvalues repeat.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import Declaration
from ..._runtime.registry import define
from ..._tensors import broadcast_shapes, contiguous, hermitian_part, value_rounding
from ..eigh.op import eigh_ex
from ..matmul.op import matmul
from ..shared.constant import constant
from ..shared.ties import QUIET, Spectrum

_MOST_NOISE = 1e-2  # Of a numerator's size.


class Equations(NamedTuple):
    """H, with its eigenvalues as a row and its eigenvectors. Those two enter as constants."""

    H: Tensor
    w: Tensor
    V: Tensor

    @staticmethod
    def of(H: Tensor) -> "Equations":
        w, V, _ = eigh_ex(H.detach())
        return Equations(H, w.unsqueeze(-2), V)

    def solve(self, equation: str, X: Tensor, source: Tensor | None = None) -> Tensor:
        """Zero over zero is zero, where X is within the rounding of the `source` it came from."""
        size = None if source is None else constant(source).abs().amax((-2, -1), keepdim=True)
        return _lyapunov(self.H, X, self.w, self.V, size, equation)


def _divided(X: Tensor, by: Tensor, spectrum: Spectrum, size: Tensor) -> Tensor:
    """NaN where a divisor has no correct digit, unless the numerator has none either."""
    if spectrum.is_surely_far(by):
        return X / by
    values = spectrum.w.abs()
    norm = values.amax(-1, keepdim=True)
    # The null space is off by rounding over the least value beside it, and so is X within it.
    condition = norm / values.where(~spectrum.is_near(values), norm).amin(-1, keepdim=True)
    most = _MOST_NOISE / (QUIET * spectrum.rounding)
    size = size * condition.nan_to_num(1).clamp(max=most)
    vanishes = spectrum.is_near(by) & spectrum.is_quiet(X, size)
    lost = by.abs() <= 4 * torch.finfo(X.dtype).eps * norm
    return (X / by.where(~lost, math.nan)).where(~vanishes, 0)


def _solution(
    H: Tensor, X: Tensor, w: Tensor | None, V: Tensor | None, size: Tensor | None, equation: str
) -> Tensor:
    if w is None or V is None:
        _, w, V = Equations.of(H)
    spectrum = Spectrum(w, value_rounding(max(X.shape[-2:]), X.dtype))
    size = torch.zeros_like(w) if size is None else size
    if equation == "right":
        return matmul(_divided(matmul(X, V), w, spectrum, size), V.mH)
    X, sums = matmul(V.mH, matmul(X, V)), w + w.mT
    if equation == "commutator":
        # Between eigenvalues that are noise, any weight within ±1 is as good as the true one.
        sizes = w.abs()
        bounded = ((sizes.mT - sizes) / (sizes.mT + sizes)).nan_to_num(0)
        noise = spectrum.is_near(w) & spectrum.is_near(w.mT)
        Y = _divided(X * (w.mT - w), sums, spectrum, size * sizes).where(~noise, X * bounded)
    else:
        Y = _divided(X - X.mH if equation == "skew" else X, sums, spectrum, size)
    return matmul(V, matmul(Y, V.mH))


class LyapunovDerivative(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        H, X, w, V, _, ctx.equation = inputs
        save(ctx, H, w, V, X if ctx.equation == "commutator" else None, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        H, w, V, X, Y = ctx.saved_tensors
        gX = _lyapunov(H, grad, w, V, None, ctx.equation)
        if ctx.equation == "skew":
            gH = matmul(gX, Y)
        elif ctx.equation == "right":
            gH = -matmul(Y.mH, gX)
        elif ctx.equation == "sum":
            gH = -matmul(gX, Y.mH) - matmul(Y.mH, gX)
        else:
            T = _lyapunov(H, grad, w, V, None, "sum")
            gH = matmul(T, (X - Y).mH) - matmul((X + Y).mH, T)
        return hermitian_part(gH), gX

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dH: Tensor, dX: Tensor, *_: Tensor | None) -> Tensor:
        (H, w, V, X, Y), dH = saved, hermitian_part(dH)

        def solve(equation: str, B: Tensor) -> Tensor:
            return _lyapunov(H, B, w, V, None, equation)

        if ctx.equation == "skew":
            return solve("skew", dX - matmul(dH, Y))
        if ctx.equation == "right":
            return solve("right", dX - matmul(Y, dH))
        if ctx.equation == "sum":
            return solve("sum", dX - matmul(dH, Y) - matmul(Y, dH))
        return solve("commutator", dX) + solve("sum", matmul(dH, X - Y) - matmul(X + Y, dH))


_lyapunov = define(
    "_lyapunov(Tensor H, Tensor X, Tensor? w=None, Tensor? V=None, Tensor? size=None,"
    ' str equation="skew") -> Tensor',
    Declaration(
        layouts=lambda H, X, **_: (
            contiguous((*broadcast_shapes(H.shape[:-2], X.shape[:-2]), *X.shape[-2:]), X.dtype),
        ),
        derivative=LyapunovDerivative,
        reference=lambda results, **arguments: results[0].copy_(_solution(**arguments)),
    ),
)
