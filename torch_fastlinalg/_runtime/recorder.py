"""Records launches into a program, and keeps account of their workspace."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .._tensors import Layout, column_major
from .plan import DTYPE_CODES, SMALL, Plan, round_up
from .target import CpuTarget, CudaTarget, Gpu, Target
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
        self.target, self.kernels = target, target.kernels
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

    def number(self) -> float:
        """The next of the numbers that a run is given after those. Only pass it on to a kernel."""
        return self.kernels.symbolic_number(next(self._buffers))

    def flat(self, view: View) -> View:
        """The matrices with one batch dimension, which their strides must allow."""
        flat = view.as_batch()
        assert flat
        return flat

    def launch(self, kernel: str | Plan, **fields: Any) -> None:
        """The fields are those of the launcher's structs: see csrc/binding/fields.h."""
        if isinstance(kernel, Plan):
            self.plans.append(kernel)
            fields |= kernel.settings
            kernel = kernel.kernel
        self._high_water = max(
            self._high_water, getattr(self.program, kernel)(self._free, _field(fields))
        )


class CudaRecorder(Recorder):
    target: CudaTarget

    @property
    def gpu(self) -> Gpu:
        return self.target.gpu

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

    def flat(self, view: View) -> View:
        """A copy, where the strides do not allow it."""
        if flat := view.as_batch():
            return flat
        dense = self.matrices(view.shape, view.dtype)
        self.copy(view, dense)
        return self.flat(dense)

    def clear(self, dense: View) -> None:
        self.launch("clear", data=dense.address, count=dense.numel() * dense.dtype.itemsize)

    def convert(self, source: View, target: View, skip: int | None = None) -> None:
        """Between single and double precision, for dense batches in the same order."""
        widens = source.dtype.itemsize < target.dtype.itemsize
        singles, doubles = (source, target) if widens else (target, source)
        places = {"singles": singles.address, "doubles": doubles.address}
        count = singles.numel() * singles.dtype.itemsize // 4
        self.launch(
            "convert",
            **places,
            count=count,
            widens=widens,
            skip=skip,
            each=count // singles.shape[0],
        )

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


# About 100 µs of work, which is several times the cost of waking a thread.
_GRAIN_WORK = 2_000_000


class CpuRecorder(Recorder):
    """The CPU's kernels have no workspace, and take each operand's batch in one stride."""

    target: CpuTarget

    def in_lanes(
        self, kernel: str, method: str, cost: int, shape: Sequence[int], /, **fields: Any
    ) -> None:
        """`cost` is the kernel's time for a matrix of that shape, in units of Cholesky's."""
        grain = round_up(_GRAIN_WORK // (cost * math.prod(shape) * (min(shape) + 16)) + 1, 16)
        self._launch(f"{kernel}_in_lanes", f"{method}, a matrix in each lane of", grain, fields)

    def by_lapack(
        self,
        kernel: str,
        routine: str,
        shape: Sequence[int],
        threaded_from: int = 200,
        /,
        **fields: Any,
    ) -> None:
        """Small matrices share out the threads. From about that size, LAPACK does."""
        work = math.prod(shape) * (min(shape) + 16)
        grain = _GRAIN_WORK // (4 * work) + 1 if work < threaded_from**3 else fields["batch"]
        settings = {"vector_bytes": self.target.vector_bytes, "grain": grain}
        plan = Plan(
            "native",
            f"{kernel}_by_lapack",
            f"LAPACK's {routine}",
            capturable=False,
            settings=settings,
        )
        self.launch(plan, **fields)

    def in_lanes_or_by_lapack(
        self,
        kernel: str,
        method: str,
        routine: str,
        cost: int,
        shape: Sequence[int],
        /,
        always_in_lanes: bool = False,
        **fields: Any,
    ) -> None:
        """A few matrices leave most lanes idle, and LAPACK wins sooner: for one, from n = 21.

        Kernels that are more accurate than LAPACK ask to keep all sizes that they can hold.
        """
        if max(shape) > SMALL or (max(shape) > 16 + 4 * fields["batch"] and not always_in_lanes):
            return self.by_lapack(kernel, routine, shape, **fields)
        self.in_lanes(kernel, method, cost, shape, **fields)

    def by_columns(
        self, kernel: str, method: str, shape: Sequence[int], passes: int, /, **fields: Any
    ) -> None:
        """For a kernel that writes a result of that shape, each column after so many passes."""
        grain = _GRAIN_WORK // ((shape[0] + 32) * (shape[1] + 1) * (passes + 32)) + 1
        self._launch(f"{kernel}_by_columns", f"{method}, down the columns in", grain, fields)

    def _launch(self, kernel: str, algorithm: str, grain: int, fields: dict[str, Any]) -> None:
        width = self.target.vector_bytes
        settings = {"vector_bytes": width, "grain": grain}
        algorithm = f"{algorithm} {8 * width}-bit vectors"
        self.launch(
            Plan("native", kernel, algorithm, capturable=False, settings=settings), **fields
        )
