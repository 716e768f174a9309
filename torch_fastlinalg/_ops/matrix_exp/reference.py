"""The matrix exponential through ATen."""

from torch import Tensor
from torch.linalg import matrix_exp as _matrix_exp

from ..._tensors import widened
from ..shared.reference import fill_nan


def matrix_exp(results: list[Tensor], A: Tensor) -> None:
    """In double precision, which no flag lowers."""
    not_finite = ~A.isfinite().all((-2, -1), keepdim=True)
    X = _matrix_exp(widened(A).masked_fill(not_finite, 0).contiguous())
    fill_nan(results[0].copy_(X), not_finite)
