"""Turns the batch dimensions along which one operand is shared into more columns of the others."""

import contextlib
import math
from collections.abc import Iterator, Sequence

from .._tensors import contiguous
from .recorder import CudaRecorder
from .view import View


class Fold:
    """For operands of shape (*batch, rows, columns), and one whose batch shape is `shared`."""

    def __init__(self, r: CudaRecorder, batch: Sequence[int], shared: Sequence[int]) -> None:
        self._r, self._batch = r, tuple(batch)
        padded = (*[1] * (len(batch) - len(shared)), *shared)
        self._folded = [d for d, size in enumerate(batch) if padded[d] != size]
        self._kept = [d for d in range(len(batch)) if d not in self._folded]
        self.count = math.prod(batch[d] for d in self._folded)

    def in_place(self, view: View) -> View | None:
        return view.over(self._batch).as_batch(self._kept, [-2], [*self._folded, -1])

    def _temporary(self, like: View) -> tuple[View, View]:
        """Room for the operand, in its own shape and folded."""
        rank = len(self._batch)
        order = [*self._kept, *self._folded, rank + 1, rank]
        shape = like.over(self._batch).permute(order).shape
        room = self._r.temporary(contiguous(shape, like.dtype))
        room = room.permute([order.index(d) for d in range(rank + 2)])
        folded = self.in_place(room)
        assert folded
        return room, folded

    def read(self, view: View, failure_flag: View | None = None) -> View:
        """With zeros for the matrices whose failure flag is NaN."""
        if not failure_flag and (folded := self.in_place(view)):
            return folded
        room, folded = self._temporary(view)
        self._r.copy(view, room, failure_flag=failure_flag)
        return folded

    @contextlib.contextmanager
    def written(self, view: View) -> Iterator[tuple[View, View]]:
        """Gives the place to write, in the view's own shape and folded."""
        if folded := self.in_place(view):
            yield view, folded
        else:
            room, folded = self._temporary(view)
            yield room, folded
            self._r.copy(room, view)


def distinct(view: View) -> View:
    """Undoes the expansion of batch dimensions."""
    batch = (size if step else 1 for size, step in zip(view.batch, view.strides, strict=False))
    return view._replace(shape=(*batch, *view.shape[-2:]))
