"""Arithmetic in more precision than a result has.

The `wider` functions take double precision, and return two matrices whose sum has 20 more bits.
"""

import torch
from torch import Tensor


def wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float64))


def narrow(x: Tensor) -> Tensor:
    return x.to(torch.complex64 if x.is_complex() else torch.float32)


def _leading_part(A: Tensor, dim: int, bits: int) -> Tensor:
    """A, rounded to that many bits below the largest entry along `dim`."""
    largest = A.abs().amax(dim, keepdim=True).clamp(min=1e-290)
    unit = largest / torch.frexp(largest).mantissa * 2.0**-bits
    if A.is_complex():
        return torch.complex(*((part / unit).round() * unit for part in (A.real, A.imag)))
    return (A / unit).round() * unit


def residual(A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """A B - C. For double precision, the leading parts are multiplied without rounding.

    See Ozaki, Ogita, Oishi and Rump, "Error-free transformations of matrix multiplication", 2012.
    """
    if torch.finfo(B.dtype).bits < 64:
        return (wide(A) @ wide(B)).sub_(C)
    bits = (52 - A.shape[-1].bit_length()) // 2
    a, b = _leading_part(A, -1, bits), _leading_part(B, -2, bits)
    return (a @ b).sub_(C).add_(a @ (B - b) + (A - a) @ B)


def _exact_sum(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded sum, and its error."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def wider_exp(A: Tensor) -> tuple[Tensor, Tensor]:
    extra, identity = 16, torch.eye(A.shape[-1], dtype=A.dtype, device=A.device)
    squarings = int(A.abs().sum(-2).max()).bit_length()
    high = A * 2.0 ** -(squarings + extra)
    low = high @ high @ (identity + high @ (identity + high / 4) / 3) / 2
    for step in range(extra + squarings):  # The first steps square I + high + low.
        square = high @ high
        rest = residual(high, high, square) + high @ low + low @ (high + low)
        total, error = _exact_sum(square, 2 * (step < extra) * high)
        high, low = _exact_sum(total, error + rest + 2 * (step < extra) * low)
        if step == extra - 1:
            high, error = _exact_sum(high, identity)
            low = low + error
    return high, low


def wider_pinv(A: Tensor, rtol: float) -> tuple[Tensor, Tensor]:
    """torch's result, and its error to first order, from the residuals of Penrose's equations."""
    if A.shape[-2] < A.shape[-1]:
        high, low = wider_pinv(A.mH, rtol)
        return high.mH, low.mH
    P = torch.linalg.pinv(A, rtol=rtol)
    S = P @ A
    rest = residual(P, A, S)
    skew = S - S.mH + (rest - rest.mH)
    times_A = skew - S @ skew + residual(S, S, S) + S @ rest + rest @ S - rest
    outside = residual(A, P @ P.mH, P.mH)
    return P, (outside - A @ (P @ outside)).mH - times_A @ P
