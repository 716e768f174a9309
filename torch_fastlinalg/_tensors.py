"""Small facts about tensors that ops and backends share."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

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
WITHOUT_DOUBLES = {"mps"}


def working_dtype(A: Tensor) -> torch.dtype:
    return WORKING_DTYPES[A.dtype]


def promoted(A: Tensor) -> Tensor:
    dtype = WORKING_DTYPES[A.dtype]
    return A if dtype is A.dtype else A.to(dtype)


def _widest(A: Tensor) -> torch.dtype:
    narrow = A.device.type in WITHOUT_DOUBLES
    return A.dtype if narrow else torch.promote_types(A.dtype, torch.float64)


def is_widest(A: Tensor) -> bool:
    return A.dtype is _widest(A)


def widened(A: Tensor) -> Tensor:
    """Double precision where the device has it. No flag or autocast region lowers that again."""
    return A.to(_widest(A))


class Layout(NamedTuple):
    """A result that is yet to be allocated."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def new(self, like: Tensor) -> Tensor:
        return like.new_empty_strided(self.shape, self.strides, dtype=self.dtype)


def contiguous(shape: Sequence[int], dtype: torch.dtype) -> Layout:
    strides = []
    step: Any = 1
    for size in reversed(shape):
        strides.append(step)
        step *= (size or 1) if type(size) is int else torch.sym_max(size, 1)
    return Layout(tuple(shape), tuple(reversed(strides)), dtype)


def column_major(shape: Sequence[int], dtype: torch.dtype) -> Layout:
    *batch, columns, rows = contiguous((*shape[:-2], shape[-1], shape[-2]), dtype).strides
    return Layout(tuple(shape), (*batch, rows, columns), dtype)


def hermitian_gradient(shape: Sequence[int], dtype: torch.dtype) -> Layout:
    """Kernels write column-major. A real one is row-major as well, as most parameters are."""
    return (column_major if dtype.is_complex else contiguous)(shape, dtype)


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """torch's function imports SymPy, which takes a second, so it gets only symbolic sizes."""
    if torch.compiler.is_compiling() or not all(
        type(size) is int for shape in shapes for size in shape
    ):
        return tuple(torch.broadcast_shapes(*shapes))
    sizes = [set(each) - {1} for each in itertools.zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(each) > 1 for each in sizes):
        raise RuntimeError(f"the shapes {shapes} do not broadcast")
    return tuple(max(each, default=1) for each in reversed(sizes))


def are_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether right-hand sides are, by torch's rule."""
    return B.dim() == 1 or (B.dim() == A.dim() - 1 and B.shape == A.shape[:-1])


def per_matrix(x: Tensor) -> Tensor:
    """One value per matrix, shaped to broadcast against the matrices."""
    return x[..., None, None]


def diagonal(A: Tensor) -> Tensor:
    return A.diagonal(dim1=-2, dim2=-1)


def triangle(A: Tensor, upper: bool, strict: bool = False) -> Tensor:
    return A.triu(int(strict)) if upper else A.tril(-int(strict))


def split_columns(A: Tensor, n: int) -> tuple[Tensor, Tensor]:
    return A.narrow(-1, 0, n), A.narrow(-1, n, A.shape[-1] - n)


def hermitian_from_lower(A: Tensor) -> Tensor:
    below = A.tril(-1)
    return below + below.mH + diagonal(A).real.diag_embed()


def hermitian_part(A: Tensor) -> Tensor:
    half = 0.5 * A
    return half + half.mH


def identity_like(A: Tensor) -> Tensor:
    """Identity matrices of A's shape. Unlike `torch.eye`, this keeps A's tensor subclass."""
    return torch.ones_like(diagonal(A)).diag_embed()


def default_tolerance(n: int, dtype: torch.dtype) -> float:
    """Below this fraction of the largest, a pivot or singular value may be nothing but rounding."""
    return n * torch.finfo(dtype).eps


def value_rounding(n: int, dtype: torch.dtype) -> float:
    """A bound on the error of an eigenvalue or singular value, as a fraction of the largest."""
    return (8 + 4 * n**0.5) * torch.finfo(dtype).eps


def subset_range(n: int, lo: int, hi: int | None) -> tuple[int, int]:
    """The half-open range of eigenvalues, with negative ends counted from n."""
    return lo + n if lo < 0 else lo, n if hi is None else hi + n if hi < 0 else hi
