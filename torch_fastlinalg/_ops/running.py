"""Runs an op on real tensors. Checks and planning happen once for each signature of a call."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .._backends.native.folding import distinct
from .._backends.native.recorder import Recorder
from .._backends.native.view import View
from .._errors import argument_error
from .._plan.cpu import cpu_kernels_for
from .._target import Target, narrowed, report_unsupported, target_of, usable_multiprocessors
from .._tensors import (
    WITHOUT_DOUBLES,
    WORKING_DTYPES,
    Layout,
    broadcast_shapes,
    column_major,
    diagonal,
    promoted,
)
from .declaration import Declaration

Run = Callable[..., Any]

_MOST_SIGNATURES = 2048


def _is_freed(x: Tensor) -> bool:
    """Whether its storage has no memory, as FSDP leaves it, or as an empty tensor's."""
    return x.data_ptr() <= x.storage_offset() * x.itemsize


def signature(arguments: tuple[Any, ...], tensors: int) -> Hashable:
    key = arguments[tensors:]
    for x in arguments[:tensors]:
        key += (None,) if x is None else (x.shape, x.stride(), x.dtype, x.device, _is_freed(x))
    return key


def resolved(x: Tensor | None) -> Tensor | None:
    """With its values in its memory. Under a mode or a subclass, torch leaves that to us."""
    if x is None or not (x.is_conj() or x.is_neg() or x._is_zerotensor()):
        return x
    with torch._C._AutoDispatchBelowAutograd():
        plain = torch.empty_like(x)
        return plain.zero_() if x._is_zerotensor() else plain.copy_(x)


class Runner:
    def __init__(self, declaration: Declaration, schema: Any) -> None:
        self.declaration = declaration
        types = [str(argument.type) for argument in schema.arguments]
        self.tensors = sum(name in ("Tensor", "Optional[Tensor]") for name in types)
        self.returns = len(schema.returns)
        self.runs: dict[Hashable, Run] = {}

    def __call__(self, *arguments: Any) -> Any:
        key = signature(arguments, self.tensors)
        if not (run := self.runs.get(key)):
            if len(self.runs) >= _MOST_SIGNATURES:
                self.runs.clear()
            run = self.runs[key] = self._prepare(arguments)
        return run(*arguments)

    def returned(self, results: list[Any]) -> Any:
        return results[0] if self.returns == 1 else tuple(results[: self.returns])

    def record(self, target: Target, arguments: tuple[Any, ...]) -> Recorder:
        r = Recorder(target)
        given = [
            None if x is None else Layout(tuple(x.shape), x.stride(), x.dtype)
            for x in arguments[: self.tensors]
        ]
        inputs = list(map(r.buffer, given))
        results = list(map(r.buffer, self.declaration.results(*arguments)))
        assert self.declaration.native
        self.declaration.native(r, results, *inputs, *arguments[self.tensors :])
        return r

    def _prepare(self, arguments: tuple[Any, ...]) -> Run:
        declaration, count = self.declaration, self.tensors
        layouts = declaration.results(*arguments)
        tensors = [x for x in arguments[:count] if x is not None]
        if any(x.numel() and _is_freed(x) for x in tensors):
            raise argument_error(
                declaration.name, "a tensor has elements, but its data is not allocated"
            )
        if any(WORKING_DTYPES[x.dtype] is not x.dtype for x in tensors):
            return lambda *given: self(
                *(x if x is None else promoted(x.detach()) for x in given[:count]), *given[count:]
            )
        if any(x.numel() == 0 for x in tensors[: declaration.deciding]):
            return lambda *given: self._of_nothing(layouts, given[0])
        target = target_of(tensors[0])
        if not target and (cpu := cpu_kernels_for(declaration.cpu_limit, *tensors)):
            return self._on_the_cpu(cpu, layouts, arguments)
        if declaration.native and "cusolver" not in arguments[count:]:
            if not target:
                report_unsupported(
                    declaration.name, tensors[0].device, "native" in arguments[count:]
                )
                if declaration.aten and tensors[0].device.type in WITHOUT_DOUBLES:
                    return self._on_the_host(layouts)
                return self._through_aten(layouts)
            r = self.record(target, arguments)
            return self._by_stream(target, layouts) if r.cooperative else self._native(layouts, r)
        return self._through_aten(layouts)

    def _of_nothing(self, layouts: tuple[Layout | None, ...], like: Tensor) -> Any:
        results: list[Any] = [layout and layout.new(like).zero_() for layout in layouts]
        for i in self.declaration.bases:
            if results[i].numel():
                diagonal(results[i]).fill_(1)
        return self.returned(results)

    def _on_the_cpu(self, cpu: Target, layouts: tuple[Any, ...], arguments: tuple[Any, ...]) -> Run:
        """Its kernels copy no operand, so each must have the whole batch in one stride."""
        count = self.tensors
        batch = broadcast_shapes(*(x.shape[:-2] for x in arguments[:count]))
        views = [View(0, x.shape, x.stride(), x.dtype).over(batch) for x in arguments[:count]]
        loose = [view for view in views if not view.as_batch()]
        if not loose:
            return self._native(layouts, self.record(cpu, arguments))
        largest = max(math.prod(layout.shape) for layout in layouts if layout)
        if any(view.numel() > max(distinct(view).numel(), largest) for view in loose):
            return self._through_aten(layouts)  # Which does not expand a shared operand.
        return lambda *given: self(
            *(
                column_major(view.shape, x.dtype).new(x).copy_(x.detach()) if view in loose else x
                for view, x in zip(views, given, strict=False)
            ),
            *given[count:],
        )

    def _by_stream(self, target: Target, layouts: tuple[Layout | None, ...]) -> Run:
        runs: dict[int, Run] = {}

        def run(*arguments: Any) -> Any:
            count = usable_multiprocessors(target)
            if count not in runs:
                runs[count] = self._native(layouts, self.record(narrowed(target), arguments))
            return runs[count](*arguments)

        return run

    def _native(self, layouts: tuple[Layout | None, ...], r: Recorder) -> Run:
        launch, count, check_info = r.program.run, self.tensors, self.declaration.check_info
        _, _, index, current_device, current_stream, allocate, _ = r.target
        room, returns = ((r.workspace_bytes,), (1,), torch.uint8), self.returns
        needs_room, plain_layouts = r.workspace_bytes > 0, [x and tuple(x) for x in layouts]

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
            launch(current_stream(index), addresses)
            if check_info:
                check_info(results, *arguments)
            return results[0] if returns == 1 else results[:returns]

        return run

    def _on_the_host(self, layouts: tuple[Layout | None, ...]) -> Run:
        """For a device that lacks double precision, and most of ATen's factorisations."""
        run = self._through_aten(layouts)

        def moved(values: Any, device: Any) -> Any:
            return tree_map_only(Tensor, lambda x: x.to(device), values)

        return lambda *arguments: moved(run(*moved(arguments, "cpu")), arguments[0].device)

    def _through_aten(self, layouts: tuple[Layout | None, ...]) -> Run:
        declaration = self.declaration

        def copy_formula(results: list[Tensor | None], *arguments: Any) -> None:
            assert declaration.formula
            values = declaration.formula(*arguments)
            for result, value in zip(
                results, values if self.returns > 1 else [values], strict=False
            ):
                if result is not None:
                    result.copy_(value)

        def run(*arguments: Any) -> Any:
            results = [layout and layout.new(arguments[0]) for layout in layouts]
            # Under a dispatch mode or a tensor subclass, lazy views would lose their flags.
            with (
                torch._C._AutoDispatchBelowAutograd(),
                torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Conjugate, False),
                torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Negative, False),
            ):
                (declaration.aten or copy_formula)(results, *arguments)
                if declaration.check_info:
                    declaration.check_info(results, *arguments)
            return self.returned(results)

        return run
