"""A strided array at a symbolic address (see csrc/binding/program.h)."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from .._tensors import column_major, contiguous

_STRIDE_LIMIT = 2**31  # In bytes, between neighbours in a matrix.


class View(NamedTuple):
    """Its members mean what a tensor's do."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    conjugate: bool = False

    @property
    def batch(self) -> tuple[int, ...]:
        return self.shape[:-2]

    @property
    def mT(self) -> "View":
        (*batch, rows, columns), (*steps, down, across) = self.shape, self.strides
        return self._with((*batch, columns, rows), (*steps, across, down))

    @property
    def mH(self) -> "View":
        return self.mT._replace(conjugate=self.dtype.is_complex and not self.conjugate)

    def _with(self, shape: Iterable[int], strides: Iterable[int]) -> "View":
        return View(self.address, tuple(shape), tuple(strides), self.dtype, self.conjugate)

    def numel(self) -> int:
        return math.prod(self.shape)

    def permute(self, order: Sequence[int]) -> "View":
        return self._with([self.shape[d] for d in order], [self.strides[d] for d in order])

    def expand(self, shape: Sequence[int]) -> "View":
        if shape == self.shape and 1 not in shape:
            return self
        kept = (
            0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True)
        )
        missing = [0] * (len(shape) - len(self.shape))
        return self._with(shape, (*missing, *kept))

    def over(self, batch: Sequence[int]) -> "View":
        """The matrices, broadcast to a batch shape."""
        return self.expand((*batch, *self.shape[-2:]))

    def narrow(self, dim: int, first: int, length: int) -> "View":
        shape = list(self.shape)
        shape[dim] = length
        address = self.address + first * self.strides[dim] * self.dtype.itemsize
        return self._replace(address=address, shape=tuple(shape))

    def entry(self, row: int, column: int) -> "View":
        """One entry of each matrix, as a 1×1 matrix. Negative indices count from the end."""
        return self.row(row).narrow(-1, column % self.shape[-1], 1)

    def row(self, index: int) -> "View":
        return self.narrow(-2, index % self.shape[-2], 1)

    def as_row(self) -> "View":
        """Makes each vector a matrix of one row, or each number a vector."""
        return self._replace(
            shape=(*self.shape[:-1], 1, *self.shape[-1:]),
            strides=(*self.strides[:-1], 0, *self.strides[-1:]),
        )

    def as_matrices(self) -> "View":
        """Makes each number a 1×1 matrix."""
        return self._replace(shape=(*self.shape, 1, 1), strides=(*self.strides, 0, 0))

    def diagonal(self) -> "View":
        """As a column."""
        strides = (*self.strides[:-2], sum(self.strides[-2:]), 0)
        return self._replace(shape=(*self.batch, min(self.shape[-2:]), 1), strides=strides)

    def merged(self, *groups: Iterable[int]) -> "View | None":
        """Makes one dimension of each group, if the strides allow it."""
        shape, strides = [], []
        for group in groups:
            size, stride = 1, 0
            for d in group:
                if self.shape[d] == 1:
                    continue
                if size > 1 and stride != self.strides[d] * self.shape[d]:
                    return None
                size, stride = size * self.shape[d], self.strides[d]
            shape.append(size)
            strides.append(stride)
        return self._with(shape, strides)

    def as_batch(self, *groups: Iterable[int]) -> "View | None":
        """The batch, rows and columns that the groups make, if kernels can address those."""
        view = self.merged(*(groups or (range(len(self.batch)), [-2], [-1])))
        if view is None or max(view.strides[1:]) * view.dtype.itemsize >= _STRIDE_LIMIT:
            return None
        # Kernels tell a matrix's order from its strides, and a single row or column has none.
        batch, down, across = view.strides
        if view.shape[2] == 1:
            across = min(down * view.shape[1], _STRIDE_LIMIT // view.dtype.itemsize - 4)
        elif view.shape[1] == 1:
            down = min(across * view.shape[2], _STRIDE_LIMIT // view.dtype.itemsize - 4)
        return view._with(view.shape, (batch, down, across))

    def unflattened(self, batch: Sequence[int]) -> "View":
        """Gives the one batch dimension a shape."""
        steps = (self.strides[0] * step for step in contiguous(batch, self.dtype).strides)
        return self._with((*batch, *self.shape[1:]), (*steps, *self.strides[1:]))

    def in_column_order(self) -> "View":
        """The same dense memory, which holds Hermitian matrices, as column-major ones."""
        return self._replace(strides=column_major(self.shape, self.dtype).strides)

    def as_problem(self) -> dict[str, Any]:
        """The fields with which most launchers' structs begin, from a view of three dimensions."""
        batch, rows, columns = self.shape
        return {"dtype": self.dtype, "batch": batch, "rows": rows, "columns": columns}

    def as_field(self) -> dict[str, Any]:
        """The `Matrices` struct of csrc/core/types.h, from a view of three dimensions."""
        batch, row, column = self.strides
        strides = {"batch_stride": batch, "row_stride": row, "column_stride": column}
        return {"data": self.address, **strides, "conjugate": self.conjugate}
