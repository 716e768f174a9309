"""Small facts about tensors that ops and backends share."""

from collections.abc import Sequence

import torch
from torch import Tensor

WORKING_DTYPES = {
    torch.float32: torch.float32,
    torch.float64: torch.float64,
    torch.complex64: torch.complex64,
    torch.complex128: torch.complex128,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
}


def working_dtype(A: Tensor) -> torch.dtype:
    return WORKING_DTYPES[A.dtype]


def promoted(A: Tensor) -> Tensor:
    dtype = WORKING_DTYPES[A.dtype]
    return A if dtype is A.dtype else A.to(dtype)


def column_major(like: Tensor, shape: Sequence[int]) -> Tensor:
    """A new dense batch of column-major matrices, in the working dtype of `like`."""
    *batch, rows, columns = shape
    strides, step = [], 1
    for size in (rows, columns, *reversed(batch)):
        strides.append(step)
        # sym_max alone would be a tenth of an eager call's host time.
        step *= (size or 1) if type(size) is int else torch.sym_max(size, 1)
    strides = [*strides[:1:-1], 1, strides[1]]
    return like.new_empty_strided(shape, strides, dtype=WORKING_DTYPES[like.dtype])


def per_matrix(x: Tensor) -> Tensor:
    """One value per matrix, shaped to broadcast against the matrices."""
    return x[..., None, None]


def diagonal(A: Tensor) -> Tensor:
    return A.diagonal(dim1=-2, dim2=-1)


def triangle(A: Tensor, upper: bool, strict: bool = False) -> Tensor:
    return A.triu(int(strict)) if upper else A.tril(-int(strict))


def hermitian_from_lower(A: Tensor) -> Tensor:
    below = A.tril(-1)
    return below + below.mH + diagonal(A).real.diag_embed()


def identity_like(A: Tensor) -> Tensor:
    """Identity matrices of A's shape. Unlike `torch.eye`, this keeps A's tensor subclass."""
    return torch.ones_like(diagonal(A)).diag_embed()
