"""The private ops behind `spectral`: V f(w) Vᴴ, with the Daleckii–Krein derivative.

The eigendecomposition enters as a constant, and the op claims the derivative for A itself:
dF = V (K ∘ Vᴴ dA V) Vᴴ, where K holds the divided differences of f. That formula treats V and K as
constants too, so it cannot be differentiated again, and a guard op makes the attempt raise.
"""

from typing import Any

import torch
from torch import Tensor

from .._tensors import column_major, diagonal
from .matmul import matmul
from .registry import Derivative, define


def divided_differences(w: Tensor, values: Tensor, slopes: Tensor) -> Tensor:
    """(f(a) - f(b)) / (a - b) for all pairs, from rows of w, f(w) and f'(w) in double precision.

    The mean of two slopes stands in wherever it agrees with the quotient to within the quotient's
    own rounding error. That needs no threshold on the gap, so it holds at any scale.
    """
    gaps = w.mT - w
    quotient, mean = (values.mT - values) / gaps, (slopes.mT + slopes) / 2
    noise = torch.finfo(w.dtype).eps * (values.abs() + (w * slopes).abs())
    agrees = ((quotient - mean) * gaps).abs() <= noise.mT + noise
    return torch.where((agrees & mean.isfinite()) | (gaps == 0), mean, quotient)


def _compute(A: Tensor, V: Tensor, w: Tensor, values: Tensor, slopes: Tensor) -> Tensor:
    return matmul(V * values.to(V.dtype.to_real()), V.mH)


def _fake(A: Tensor, V: Tensor, w: Tensor, values: Tensor, slopes: Tensor) -> Tensor:
    return column_major(V, torch.broadcast_shapes(V.shape, values.shape))


def _linearised(
    A: Tensor, V: Tensor, w: Tensor, values: Tensor, slopes: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Which matrices have a finite result, and V and K with zeros for the others."""
    solved = values.isfinite().all(-1, keepdim=True) & ~w.isnan().any(-1, keepdim=True)
    K = divided_differences(w, values.detach(), slopes).where(solved, 0).to(V.dtype.to_real())
    return solved, _first_order(V, A, values).where(solved, 0), K


class Spectral(Derivative):
    """`values` has a derivative of its own when f has parameters."""

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        A, _, _, values, _ = saved = ctx.saved_tensors
        solved, V, K = _linearised(*saved)
        P = matmul(matmul(V.mH, grad.where(solved, 0)), V)
        gA = matmul(matmul(V, K * (0.5 * (P + P.mH))), V.mH).sum_to_size(A.shape)
        return gA, None, None, diagonal(P).real[..., None, :].sum_to_size(values.shape), None

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor, *tangents: Tensor) -> Tensor:
        solved, V, K = _linearised(*saved)
        P = K * matmul(matmul(V.mH, dA.to(V.dtype).where(solved, 0)), V)
        own = V * tangents[2].where(solved, 0).to(K.dtype)
        return matmul(matmul(V, P) + own, V.mH)


class FirstOrder(Derivative):
    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, A, values = ctx.saved_tensors
        refused = _refuse(grad).real.sum()
        return None, refused.expand(A.shape).to(A.dtype), refused.expand(values.shape)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], *_: Tensor) -> Tensor:
        return _refuse(saved[0])


def _raise(x: Tensor) -> Tensor:
    raise NotImplementedError(
        "fastlinalg.spectral: second derivatives are not supported. Where the eigenvalues are "
        "distinct, build the function from eigh, which has them."
    )


define(
    "_spectral(Tensor A, Tensor V, Tensor w, Tensor values, Tensor slopes) -> Tensor",
    _compute,
    _fake,
    Spectral,
)
# V, marked as depending on A and the values.
_first_order = define(
    "_first_order(Tensor V, Tensor A, Tensor values) -> Tensor",
    lambda V, A, values: V.clone(),
    lambda V, A, values: torch.empty_like(V),
    FirstOrder,
)
# An op, so that compiled code raises when it runs a second derivative, not when it traces one.
_refuse: Any = define(
    "_refuse(Tensor x) -> Tensor", _raise, torch.empty_like, lambda x: _refuse(x.detach())
)
