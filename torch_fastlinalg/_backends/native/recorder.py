"""Records launches into a program, and keeps account of their workspace."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..._plan.plan import DTYPE_CODES, Plan, round_up
from ..._target import Target
from ..._tensors import Layout, column_major
from .view import View


def _field(value: Any) -> Any:
    if isinstance(value, View):
        return value.as_field()
    if isinstance(value, dict):
        return {name: _field(member) for name, member in value.items()}
    return DTYPE_CODES[value] if isinstance(value, torch.dtype) else value


def _merge_dimensions(views: list[View]) -> list[View]:
    """Views of one shape, in as few dimensions as can be, the first view's fastest first."""
    lead = views[0]
    order = sorted(
        (d for d, size in enumerate(lead.shape) if size > 1), key=lead.strides.__getitem__
    )
    groups: list[list[int]] = []
    for d in order:
        if groups and all(view.merged([d, *groups[-1]]) for view in views):
            groups[-1].insert(0, d)
        else:
            groups.append([d])
    return [merged for view in views if (merged := view.merged(*(groups or [[]])))]


class Recorder:
    def __init__(self, target: Target) -> None:
        self.target, self.gpu, self.kernels = target, target.gpu, target.kernels
        self.program = self.kernels.Program(target.device_index)
        self.plans: list[Plan] = []
        self._buffers = itertools.count(2)
        self._start = self._free = self._high_water = 1 << self.kernels.OFFSET_BITS

    @property
    def workspace_bytes(self) -> int:
        used = self._high_water - self._start
        return used and used + self.kernels.ALIGNMENT

    @property
    def cooperative(self) -> bool:
        """Whether a launch needs several multiprocessors at the same time."""
        return any(plan.cooperative for plan in self.plans)

    def buffer(self, layout: Layout | None) -> View | None:
        """The next of the buffers whose addresses a run is given."""
        address = next(self._buffers) << self.kernels.OFFSET_BITS
        return layout and View(address, *layout)

    def temporary(self, layout: Layout) -> View:
        view = View(round_up(self._free, self.kernels.ALIGNMENT), *layout)
        self._free = view.address + math.prod(layout.shape) * layout.dtype.itemsize
        self._high_water = max(self._high_water, self._free)
        return view

    def matrices(self, shape: Sequence[int], dtype: torch.dtype) -> View:
        return self.temporary(column_major(shape, dtype))

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Frees the temporaries that are made inside it."""
        free = self._free
        yield
        self._free = free

    def launch(self, kernel: str | Plan, **fields: Any) -> None:
        """The fields are those of the launcher's structs: see csrc/binding/fields.h."""
        if isinstance(kernel, Plan):
            self.plans.append(kernel)
            fields |= kernel.settings
            kernel = kernel.kernel
        self._high_water = max(
            self._high_water, getattr(self.program, kernel)(self._free, _field(fields))
        )

    def flat(self, view: View) -> View:
        """The matrices with one batch dimension: in place if their strides allow, else a copy."""
        if flat := view.as_batch():
            return flat
        dense = self.matrices(view.shape, view.dtype)
        self.copy(view, dense)
        return self.flat(dense)

    def copy(
        self,
        source: View,
        target: View,
        scales: View | None = None,
        failure_flag: View | None = None,
        factor: float = 1,
        restores: bool = False,
    ) -> None:
        """target = factor · scales ∘ source, or zero where the failure flag is NaN. All broadcast.

        One that `restores` copies where the failure flag is NaN, and leaves the rest alone.
        """
        given = {"target": target, "source": source, "scales": scales, "failure_flag": failure_flag}
        views = {name: view.expand(target.shape) for name, view in given.items() if view}
        merged = _merge_dimensions(list(views.values()))
        most = self.kernels.MOST_DIMENSIONS
        sizes, outer = merged[0].shape[:most], merged[0].shape[most:]
        for index in itertools.product(*map(range, outer)):
            fields = {}
            for name, view in zip(views, merged, strict=True):
                for d, i in enumerate(index, most):
                    view = view.narrow(d, i, 1)
                fields[name] = {"data": view.address, "strides": view.strides[:most]}
            conjugate = source.conjugate != target.conjugate
            options = {"factor": factor, "conjugate": conjugate, "restores": restores}
            shape = {"dimensions": len(sizes), "sizes": sizes}
            self.launch("copy", dtype=target.dtype, **options, **shape, **fields)
