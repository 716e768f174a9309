"""The matrix exponential through ATen."""

import torch
from torch import Tensor
from torch.linalg import matrix_exp as _matrix_exp

from ..._tensors import widened
from ..matmul.cpu import is_lowered
from ..shared.failures import is_finite
from ..shared.reference import fill_nan


def _fill(X: Tensor, A: Tensor) -> None:
    if A.is_cpu and is_finite(A):
        X.copy_(_matrix_exp(A.contiguous()))
    else:
        not_finite = ~A.isfinite().all((-2, -1), keepdim=True)
        fill_nan(X.copy_(_matrix_exp(A.masked_fill(not_finite, 0).contiguous())), not_finite)


def matrix_exp(results: list[Tensor], A: Tensor) -> None:
    """In double precision, which no flag lowers."""
    _fill(results[0], widened(A))


def by_blas(results: list[Tensor], A: Tensor) -> None:
    with torch.autocast("cpu", enabled=False):
        _fill(results[0], widened(A) if is_lowered(A) else A)
