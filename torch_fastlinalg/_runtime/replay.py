"""Runs an op on real tensors. Checks and planning happen once for each signature of a call."""

import itertools
import math
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._errors import argument_error
from .._tensors import (
    WITHOUT_DOUBLES,
    WORKING_DTYPES,
    Layout,
    broadcast_shapes,
    column_major,
    contiguous,
    diagonal,
    promoted,
)
from . import torch_private
from .checks import check_info
from .declaration import Op
from .folding import distinct
from .recorder import CpuRecorder, CudaRecorder, Recorder
from .target import (
    CpuTarget,
    CudaTarget,
    cpu_target,
    is_plain_cpu,
    narrowed,
    report_unsupported,
    target_of,
    usable_multiprocessors,
)
from .view import View

Run = Callable[..., Any]
_Layouts = tuple[Layout | None, ...]
_Given = TypeVar("_Given", Tensor, Tensor | None)

_MOST_SIGNATURES = 2048
# While set, `override_torch` passes calls on to torch's own kernels.
wants_stock_kernels = ContextVar("wants_stock_kernels", default=False)


def is_freed(x: Tensor) -> bool:
    """Whether its storage has no memory, as FSDP leaves it, or as an empty tensor's."""
    return x.data_ptr() <= x.storage_offset() * x.itemsize


def _signature(arguments: tuple[Any, ...], tensors: int) -> Hashable:
    key = arguments[tensors:]
    for x in arguments[:tensors]:
        key += (None,) if x is None else (x.shape, x.stride(), x.dtype, x.device, is_freed(x))
    return key


def resolved(x: _Given) -> _Given:
    """With its values in its memory. Under a mode or a subclass, torch leaves that to us."""
    if x is None or not (x.is_conj() or x.is_neg() or torch_private.is_zero_tensor(x)):
        return x
    with torch_private.below_autograd():
        plain = torch.empty_like(x)
        return plain.zero_() if torch_private.is_zero_tensor(x) else plain.copy_(x)


def _in_layout(value: Tensor, layout: Layout, arguments: tuple[Any, ...]) -> Tensor:
    """The value itself if it is laid out so, and is no alias of an argument."""
    fits = (value.shape, value.stride(), value.dtype) == layout and not value.storage_offset()
    if fits and not (value.is_conj() or value.is_neg()):
        address = value.untyped_storage().data_ptr()
        tensors = (x for x in arguments if isinstance(x, Tensor))
        if all(x.untyped_storage().data_ptr() != address for x in tensors):
            return value
    return layout.new(value).copy_(value)


class Runner:
    def __init__(self, op: Op) -> None:
        self.op = op
        self.runs: dict[Hashable, Run] = {}
        # The fast path's: for each combination of types, a guard, its options, their run, and
        # whether any of its tensors requires a gradient.
        self.repeated: dict[Hashable, tuple[Callable[..., bool], tuple[Any, ...], Run, bool]] = {}
        self._varying = {
            op.names.index(name): test for name, test in op.declaration.varying.items()
        }
        self.signature = self._signature_without_numbers if self._varying else _signature

    def __call__(self, *arguments: Any) -> Any:
        key = self.signature(arguments, self.op.tensors)
        if not (run := self.runs.get(key)):
            if len(self.runs) >= _MOST_SIGNATURES:
                self.runs.clear()
            run = self.runs[key] = self._prepare(arguments)
        return run(*arguments)

    def _numbers(self, arguments: tuple[Any, ...]) -> list[int]:
        """The places of those that the program will take at each run."""
        tests = self._varying.items()
        return [i for i, test in tests if type(arguments[i]) is float and test(arguments[i])]

    def _signature_without_numbers(self, arguments: tuple[Any, ...], tensors: int) -> Hashable:
        given = list(arguments)
        for i in self._numbers(arguments):
            given[i] = float
        return _signature(tuple(given), tensors)

    def cpu_kernels_for(self, device: torch.device, arguments: tuple[Any, ...]) -> CpuTarget | None:
        if not (kernel := self.op.declaration.cpu) or not is_plain_cpu(device):
            return None
        return cpu_target() if kernel.supports(**self.op.named(arguments)) else None

    def record(
        self, target: CudaTarget | CpuTarget, layouts: _Layouts, arguments: tuple[Any, ...]
    ) -> Recorder:
        op, given = self.op, list(arguments)
        r: Recorder
        if isinstance(target, CudaTarget):
            r, record = CudaRecorder(target), op.declaration.cuda
        else:
            r, record = CpuRecorder(target), op.declaration.cpu and op.declaration.cpu.record
        for i, x in enumerate(arguments[: op.tensors]):
            given[i] = r.buffer(None if x is None else Layout(tuple(x.shape), x.stride(), x.dtype))
        results = list(map(r.buffer, layouts))
        for i in self._numbers(arguments):
            given[i] = r.number()
        assert record
        record(r, results, **op.named(tuple(given)))
        return r

    def _prepare(self, arguments: tuple[Any, ...]) -> Run:
        op, declaration = self.op, self.op.declaration
        layouts, device = op.layouts(arguments), arguments[0].device
        operands = [
            pair for pair in zip(arguments, op.operands, strict=False) if pair[0] is not None
        ]
        if any(x.numel() and is_freed(x) for x, _ in operands):
            raise argument_error(op.name, "a tensor has elements, but its data is not allocated")
        if any(kind.floating and WORKING_DTYPES[x.dtype] is not x.dtype for x, kind in operands):
            return self._on_promoted
        if any(not (x.numel() or kind.may_be_empty) for x, kind in operands):
            return lambda *given: self._of_nothing(layouts, given[0])
        if not declaration.direct(**op.named(arguments)):
            return self._through_aten(layouts, arguments, None)
        backend = op.named(arguments).get("backend")
        if backend == "cusolver":
            return self._through_aten(
                layouts, arguments, declaration.cusolver and declaration.cusolver.fill
            )
        if target := target_of(arguments[0]):
            if not (declaration.cuda and declaration.cuda_supports(**op.named(arguments))):
                return self._through_aten(layouts, arguments, declaration.reference)
            r = self.record(target, layouts, arguments)
            return (
                self._by_stream(target, layouts)
                if r.cooperative
                else self._replay(r, layouts, arguments)
            )
        if (cpu := self.cpu_kernels_for(device, arguments)) and (
            run := self._on_the_cpu(cpu, layouts, arguments)
        ):
            return run
        if declaration.cuda:
            report_unsupported(op.name, device, backend == "native")
            if declaration.reference and device.type in WITHOUT_DOUBLES:
                return self._on_the_host(
                    self._through_aten(layouts, arguments, declaration.reference)
                )
        lapack = declaration.lapack if is_plain_cpu(device) else None
        return self._through_aten(layouts, arguments, lapack or declaration.reference)

    def _on_promoted(self, *arguments: Any) -> Any:
        pairs = zip(arguments, self.op.operands, strict=False)
        tensors = (
            promoted(x.detach()) if x is not None and kind.floating else x for x, kind in pairs
        )
        return self(*tensors, *arguments[self.op.tensors :])

    def _of_nothing(self, layouts: _Layouts, like: Tensor) -> Any:
        results: list[Any] = [layout and layout.new(like).zero_() for layout in layouts]
        for x, result in zip(results, self.op.declaration.results, strict=False):
            if result.unit and x.numel():
                (diagonal(x) if result.rank == 2 else x).fill_(1)
        return self.op.returned(results)

    def _raises(self, arguments: tuple[Any, ...]) -> Callable[[int], str] | None:
        """If this call does, the cause for each value of `info`."""
        failure = self.op.declaration.failure
        return failure.cause if failure and failure.raises(**self.op.named(arguments)) else None

    def _on_the_cpu(
        self, cpu: CpuTarget, layouts: _Layouts, arguments: tuple[Any, ...]
    ) -> Run | None:
        """Its kernels copy no operand, so each must have the whole batch in one stride."""
        missing = [(1,) * (2 - kind.rank) for kind in self.op.operands]
        views = {
            i: View(0, (*x.shape, *ones), (*x.stride(), *ones), x.dtype)
            for i, (x, ones) in enumerate(zip(arguments, missing, strict=False))
            if x is not None
        }
        batch = broadcast_shapes(*(view.batch for view in views.values()))
        loose = {i: x.over(batch) for i, x in views.items() if not x.over(batch).as_batch()}
        if not loose:
            return self._replay(self.record(cpu, layouts, arguments), layouts, arguments)
        largest = max(math.prod(layout.shape) for layout in layouts if layout)
        if any(view.numel() > max(distinct(view).numel(), largest) for view in loose.values()):
            return None  # ATen does not expand a shared operand.

        def dense(i: int, x: Tensor) -> Tensor:
            if i not in loose:
                return x
            shape = loose[i].shape[: len(loose[i].shape) - len(missing[i])]
            order = contiguous if missing[i] else column_major
            return order(shape, x.dtype).new(x).copy_(x.detach())

        return lambda *given: self(*itertools.starmap(dense, enumerate(given)))

    def _by_stream(self, target: CudaTarget, layouts: _Layouts) -> Run:
        runs: dict[int, Run] = {}

        def run(*arguments: Any) -> Any:
            count = usable_multiprocessors(target)
            if count not in runs:
                r = self.record(narrowed(target), layouts, arguments)
                runs[count] = self._replay(r, layouts, arguments)
            return runs[count](*arguments)

        return run

    def _replay(self, r: Recorder, layouts: _Layouts, first: tuple[Any, ...]) -> Run:
        name, count, returns = self.op.name, self.op.tensors, self.op.returns
        launch, cause, numbers = r.program.run, self._raises(first), self._numbers(first)
        index, allocate = r.target.device_index, r.target.allocate
        current_device, current_stream = r.target.current_device, r.target.current_stream
        room, needs_room = ((r.workspace_bytes,), (1,), torch.uint8), r.workspace_bytes > 0
        plain_layouts = [layout and tuple(layout) for layout in layouts]

        # This is much of a small call's time, so it has no comprehension and calls no helper.
        def run(*arguments: Any) -> Any:
            if current_device() != index:
                with torch.cuda.device(index):
                    return run(*arguments)
            results: Any = ()
            for layout in plain_layouts:
                results += (layout and allocate(*layout),)
            buffers = (allocate(*room) if needs_room else None, *arguments[:count], *results)
            addresses = []
            for x in buffers:
                addresses.append(0 if x is None else x.data_ptr())
            for i in numbers:
                addresses.append(arguments[i])
            launch(current_stream(index), addresses)
            if cause:
                check_info(name, results[-1], cause)
            return results[0] if returns == 1 else results[:returns]

        return run

    @staticmethod
    def _on_the_host(run: Run) -> Run:
        """For a device that lacks double precision, and most of ATen's factorisations."""

        def moved(value: Any, device: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(moved(x, device) for x in value)
            return value.to(device) if isinstance(value, Tensor) else value

        return lambda *arguments: moved(run(*moved(arguments, "cpu")), arguments[0].device)

    def _through_aten(
        self, layouts: _Layouts, first: tuple[Any, ...], fill: Callable[..., None] | None
    ) -> Run:
        op, cause, formula = self.op, fill and self._raises(first), self.op.declaration.formula

        def compute(arguments: tuple[Any, ...]) -> list[Any]:
            if fill:
                results = [layout and layout.new(arguments[0]) for layout in layouts]
                fill(results, **dict(zip(op.names, arguments, strict=True)))
                return results
            assert formula
            values = formula(*arguments)
            pairs = zip(layouts, values if op.returns > 1 else [values], strict=False)
            return [layout and _in_layout(value, layout, arguments) for layout, value in pairs]

        def run(*arguments: Any) -> Any:
            token = wants_stock_kernels.set(True)
            try:
                results = torch_private.as_backend(compute, arguments)
            finally:
                wants_stock_kernels.reset(token)
            if cause:
                check_info(op.name, results[-1], cause)
            return op.returned(results)

        return run
