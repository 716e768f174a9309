"""The inverse through ATen."""

import torch
from torch import Tensor

from ..._tensors import hermitian_from_lower
from ..triangular.reference import cholesky_solve


def cholesky_inverse(results: list[Tensor], L: Tensor, upper: bool) -> None:
    (X,) = results
    cholesky_solve(results, torch.eye(L.shape[-1], dtype=L.dtype, device=L.device), L, upper)
    X.copy_(hermitian_from_lower(X))
