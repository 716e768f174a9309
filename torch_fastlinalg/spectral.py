"""Hermitian matrix functions, `V f(w) Vᴴ`, with gradients that are right at equal eigenvalues.

Only the lower triangle is read, and nothing waits for the device. A matrix that holds NaN or Inf,
or has an eigenvalue outside the function's domain, gives NaN and a zero gradient. Second
derivatives raise.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ._ops import checks

__all__ = ["apply", "clamp", "exp", "log", "power", "sqrt"]

_WithSlopes = Callable[[Tensor], tuple[Tensor, Tensor]]


def _of_matrix(name: str, A: Tensor, f: _WithSlopes, backend: str) -> Tensor:
    checks.square(f"spectral.{name}", "A", A, checks.EIGH_LIMIT)
    w, V, _ = torch.ops.fastlinalg.eigh_ex.default(A.detach(), "L", backend)
    w = w.double()
    values, slopes = f(w)
    rows = [x.double().unsqueeze(-2) for x in (w, values, slopes.detach())]
    return torch.ops.fastlinalg._spectral.default(A, V, *rows)


def power(A: Tensor, p: float, *, eps: float = 0.0, backend: str = "auto") -> Tensor:
    """`(A + eps I)ᵖ`."""

    def f(w: Tensor) -> tuple[Tensor, Tensor]:
        w = w + eps
        return w**p, p * w ** (p - 1) if p else torch.zeros_like(w)

    return _of_matrix("power", A, f, backend)


def sqrt(A: Tensor, *, eps: float = 0.0, backend: str = "auto") -> Tensor:
    """The positive square root of `A + eps I`."""
    return _of_matrix("sqrt", A, lambda w: ((w + eps).sqrt(), (w + eps).rsqrt() / 2), backend)


def log(A: Tensor, *, eps: float = 0.0, backend: str = "auto") -> Tensor:
    """The logarithm of `A + eps I`."""
    return _of_matrix("log", A, lambda w: ((w + eps).log(), 1 / (w + eps)), backend)


def exp(A: Tensor, *, backend: str = "auto") -> Tensor:
    """The exponential of `A`."""
    return _of_matrix("exp", A, lambda w: (w.exp(), w.exp()), backend)


def clamp(
    A: Tensor, min: float | None = None, max: float | None = None, *, backend: str = "auto"
) -> Tensor:
    """`A` with its eigenvalues clamped, as by `torch.clamp`."""
    if min is None and max is None:
        raise RuntimeError("fastlinalg.spectral.clamp: give min, max or both")

    def f(w: Tensor) -> tuple[Tensor, Tensor]:
        clamped = w.clamp(min, max)
        return clamped, clamped == w

    return _of_matrix("clamp", A, f, backend)


def apply(A: Tensor, f: Callable[[Tensor], Tensor], *, backend: str = "auto") -> Tensor:
    """`V f(w) Vᴴ` for a real, elementwise, differentiable `f`, which is given float64 eigenvalues.

    Tensors that `f` closes over get their gradients too.
    """

    def with_slopes(w: Tensor) -> tuple[Tensor, Tensor]:
        values, pull_back = torch.func.vjp(f, w)[:2]
        if values.shape != w.shape or values.is_complex():
            raise RuntimeError(
                f"fastlinalg.spectral.apply: f must give one real number for each eigenvalue, but "
                f"it turned shape {tuple(w.shape)} into {values.dtype} {tuple(values.shape)}"
            )
        return values, pull_back(torch.ones_like(values))[0]

    return _of_matrix("apply", A, with_slopes, backend)
