"""Accuracy gates, computed in double precision for every matrix.

Each function returns the worst error as a fraction of what is allowed: at most 1 passes.
"""

import torch
from torch import Tensor

from .._tensors import diagonal


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float64))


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
    A, w, V = _wide(A), _wide(w), _wide(V)
    residual = _worst(_norm1(A @ V - V * w[..., None, :]), residual_limit * unit * _norm1(A))
    gram = V.mH @ V
    diagonal(gram).sub_(1)
    return max(residual, _worst(_norm1(gram), orthogonality_limit * unit))


def eigvalsh(A: Tensor, w: Tensor) -> float:
    """The distance to double-precision eigenvalues, under the residual limit of `eigh`."""
    if (w.diff() < 0).any():
        return torch.inf
    n = A.shape[-1]
    A = _wide(A)
    exact = torch.linalg.eigvalsh(A.cpu() if n <= 128 else A).to(w.device)
    allowed = (6 if n <= 32 else 2) * n * torch.finfo(w.dtype).eps * _norm1(A)
    return _worst((w - exact).abs().amax(-1), allowed)


def cholesky_residual(A: Tensor, L: Tensor) -> Tensor:
    """‖L Lᴴ - A‖_F / ‖A‖_F, with A scaled to a unit diagonal."""
    scale = _wide(diagonal(A).real).rsqrt()[..., None]
    L = L * scale
    A = (A * scale).mul_(scale.mT)
    size = torch.linalg.matrix_norm(A)
    return torch.linalg.matrix_norm(A.sub_(L @ L.mH)) / size


def _beside_torch(ours: Tensor, theirs: Tensor, dtype: torch.dtype) -> float:
    return _worst(ours, 4 * theirs.nan_to_num(0, 0).clamp(min=torch.finfo(dtype).eps))


def cholesky(A: Tensor, L: Tensor) -> float:
    """At most 4 times torch's residual, or 4 eps if that is larger."""
    theirs, info = torch.linalg.cholesky_ex(A)
    reference = cholesky_residual(A, theirs).where(info == 0, 0)
    return _beside_torch(cholesky_residual(A, L), reference, L.dtype)


def solve(A: Tensor, B: Tensor, X: Tensor, theirs: Tensor) -> float:
    """‖A X - B‖_F / (‖A‖_F ‖X‖_F), worst of the batch: at most 4 times that of torch's solution."""

    def residual(X: Tensor) -> Tensor:
        norm = torch.linalg.matrix_norm
        return (norm(_wide(A) @ _wide(X) - B) / (norm(_wide(A)) * norm(_wide(X)))).max()

    return _worst(residual(X), 4 * residual(theirs))
