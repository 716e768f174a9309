"""Accuracy gates, computed for every matrix in more precision than it has.

Each function returns the worst error as a fraction of what is allowed: at most 1 passes.
"""

import torch
from torch import Tensor

from .._tensors import diagonal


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


def _norm1(A: Tensor) -> Tensor:
    return A.abs().sum(-2).amax(-1)


def _worst(error: Tensor, allowed: Tensor | float) -> float:
    ratio = torch.where(error == 0, 0, error / allowed)
    return float(ratio.nan_to_num(torch.inf, torch.inf).max())


def eigh(A: Tensor, w: Tensor, V: Tensor) -> float:
    """‖A V - V diag(w)‖₁ / (n eps ‖A‖₁) and ‖Vᴴ V - I‖₁ / (n eps), and ascending order."""
    if (w.diff() < 0).any():
        return torch.inf
    n = A.shape[-1]
    unit = n * torch.finfo(V.dtype).eps
    residual_limit, orthogonality_limit = (6, 6) if n <= 32 else (2, 3)
    errors = _norm1(residual(A, V, wide(V) * w[..., None, :]))
    identity = torch.eye(n, dtype=V.dtype, device=V.device)
    return max(
        _worst(errors, residual_limit * unit * _norm1(wide(A))),
        _worst(_norm1(residual(V.mH, V, identity)), orthogonality_limit * unit),
    )


def eigvalsh(A: Tensor, w: Tensor) -> float:
    """The distance to the true eigenvalues: at most (8 + 4 √n) eps ‖A‖₂, or eigh's residual limit.

    The true ones are Rayleigh quotients, whose error is of second order in that of the vectors.
    """
    if (w.diff() < 0).any():
        return torch.inf
    n, A = A.shape[-1], wide(A)
    if torch.finfo(w.dtype).bits < 64:
        exact = torch.linalg.eigvalsh(A.cpu() if n <= 128 else A).to(w.device)
    else:
        rough, V = (x.to(w.device) for x in torch.linalg.eigh(A.cpu() if n <= 128 else A))
        corrections = (V.conj() * residual(A, V, V * rough[..., None, :])).real.sum(-2)
        exact = (rough + corrections).sort().values
    limits = (8 + 4 * n**0.5) * exact.abs().amax(-1), (6 if n <= 32 else 2) * n * _norm1(A)
    return _worst((w - exact).abs().amax(-1), torch.minimum(*limits) * torch.finfo(w.dtype).eps)


def cholesky_residual(A: Tensor, L: Tensor) -> Tensor:
    """‖L Lᴴ - A‖_F / ‖A‖_F, with A scaled to a unit diagonal."""
    scale = wide(diagonal(A).real).rsqrt()[..., None]
    size = torch.linalg.matrix_norm((A * scale).mul_(scale.mT))
    return torch.linalg.matrix_norm(residual(L, L.mH, A).mul_(scale).mul_(scale.mT)) / size


def _beside_torch(ours: Tensor, theirs: Tensor, dtype: torch.dtype) -> float:
    return _worst(ours, 4 * theirs.nan_to_num(0, 0).clamp(min=torch.finfo(dtype).eps))


def cholesky(A: Tensor, L: Tensor) -> float:
    """At most 4 times torch's residual, or 4 eps if that is larger."""
    theirs, info = torch.linalg.cholesky_ex(A)
    reference = cholesky_residual(A, theirs).where(info == 0, 0)
    return _beside_torch(cholesky_residual(A, L), reference, L.dtype)


def solve(A: Tensor, B: Tensor, X: Tensor, theirs: Tensor) -> float:
    """The componentwise backward error, |A X - B| / (|A| |X| + |B|), at its worst in the batch.

    It is at most 4 times that of torch's solution, or 4 eps. See Oettli and Prager, 1964.
    """

    def backward_error(X: Tensor) -> Tensor:
        errors = residual(A, X, B).abs()
        return torch.where(errors == 0, 0, errors / (wide(A).abs() @ wide(X).abs() + B.abs())).max()

    return _beside_torch(backward_error(X), backward_error(theirs), X.dtype)


def cholesky_solve(L: Tensor, B: Tensor, X: Tensor, theirs: Tensor) -> float:
    """The same for A = L Lᴴ, with |L| |Lᴴ| in place of |A|."""

    def backward_error(X: Tensor) -> Tensor:
        Y = wide(L).mH @ wide(X)
        errors = (residual(wide(L), Y, B) + wide(L) @ residual(L.mH, X, Y)).abs()
        sizes = wide(L).abs() @ (wide(L).abs().mT @ wide(X).abs()) + B.abs()
        return torch.where(errors == 0, 0, errors / sizes).max()

    return _beside_torch(backward_error(X), backward_error(theirs), X.dtype)


def beside_exact(ours: Tensor, theirs: Tensor, exact: Tensor) -> float:
    """The distance to torch's result in double precision: at most 4 times torch's, or 4 eps of it.

    `theirs` is in single precision. If ours is in double, that distance is scaled by their eps.
    """
    norm, eps = torch.linalg.vector_norm, torch.finfo(ours.dtype).eps
    yardstick = norm(theirs - exact).nan_to_num(0, 0) * (eps / torch.finfo(theirs.dtype).eps)
    return _worst(norm(ours - exact), 4 * yardstick.maximum(eps * norm(exact)))
