"""Runs a function on a list of matrices of mixed sizes."""

import functools
import math
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ._errors import argument_error
from ._runtime import checks, torch_private
from ._runtime.target import gpu_of


def _fills(A: Tensor) -> bool:
    """Whether a batch keeps every multiprocessor busy, as one does that overflows them all."""
    gpu = gpu_of(A)
    return gpu is None or A.nbytes > 2 * gpu.multiprocessors * gpu.shared_bytes


_Result = TypeVar("_Result")
_Call = Callable[[Tensor], Any]


def _tensors_of(result: Any) -> tuple[Tensor, ...]:
    tensors = result if isinstance(result, tuple) else (result,)
    if not tensors or not all(isinstance(x, Tensor) for x in tensors):
        cause = f"the function must return a tensor or a tuple of them, got {type(result).__name__}"
        raise argument_error("foreach", cause)
    return tensors


def _like(result: Any, tensors: list[Tensor]) -> Any:
    if isinstance(result, Tensor):
        return tensors[0]
    return type(result)(*tensors) if hasattr(result, "_make") else type(result)(tensors)


class _SideStreams(threading.local):
    """A few for each thread and device: torch's allocator keeps a cache for every stream."""

    def __init__(self) -> None:
        self.of = functools.cache(lambda device, slot: torch.cuda.Stream(device))


_SIDE_STREAMS = 4
_side_streams = _SideStreams()


def _overlapped(batches: list[Tensor], calls: list[_Call]) -> list[Any]:
    """Runs the batches that leave part of the GPU idle on side streams, beside the others."""
    sides = {
        i: _side_streams.of(A.device, i % _SIDE_STREAMS)
        for i, A in enumerate(batches)
        if not _fills(A)
    }
    # The most work stays on the caller's stream, which would otherwise only wait.
    if len(sides) == len(batches):
        del sides[max(sides, key=lambda i: batches[i].shape[-1])]
    results = {}
    for i, side in sides.items():
        side.wait_stream(torch.cuda.current_stream(side.device))
        with torch.cuda.stream(side):
            results[i] = calls[i](batches[i])
    results |= {i: calls[i](A) for i, A in enumerate(batches) if i not in sides}
    for i, side in sides.items():
        current = torch.cuda.current_stream(side.device)
        current.wait_stream(side)
        for output in _tensors_of(results[i]):
            if output.is_cuda:
                output.record_stream(current)
    return [results[i] for i in range(len(batches))]


def _can_overlap(batches: list[Tensor]) -> bool:
    """Compilers, function transforms and subclasses cannot follow a tensor across streams."""
    if torch.compiler.is_compiling() or torch_private.is_transformed():
        return False
    return len(batches) > 1 and all(A.is_cuda and type(A) is Tensor for A in batches)


def in_batches(
    matrices: list[Tensor], options: list[Any], function: Callable[..., Any]
) -> list[Any]:
    """function(A, option) for each pair. Matrices alike in all but batch shape share one call."""
    groups: dict[tuple[Any, ...], list[int]] = {}
    for i, (A, option) in enumerate(zip(matrices, options, strict=True)):
        groups.setdefault((*map(int, A.shape[-2:]), A.dtype, A.device, option), []).append(i)
    counts = [math.prod(A.shape[:-2]) for A in matrices]
    batches = [
        torch.cat([matrices[i].reshape(counts[i], *key[:2]) for i in members])
        for key, members in groups.items()
    ]
    calls: list[_Call] = [functools.partial(function, option=key[-1]) for key in groups]
    if _can_overlap(batches):
        solved = _overlapped(batches, calls)
    else:
        solved = [call(A) for call, A in zip(calls, batches, strict=True)]

    results = {}
    for members, A, found in zip(groups.values(), batches, solved, strict=True):
        if any(x.shape[:1] != A.shape[:1] for x in _tensors_of(found)):
            shapes = [tuple(x.shape) for x in (A, *_tensors_of(found))]
            raise argument_error(
                "foreach", f"results must keep the batch dimension of {shapes[0]}, got {shapes[1:]}"
            )
        parts = [x.split([counts[i] for i in members]) for x in _tensors_of(found)]
        for i, *mine in zip(members, *parts, strict=True):
            results[i] = _like(found, [x.view(matrices[i].shape[:-2] + x.shape[1:]) for x in mine])
    return [results[i] for i in range(len(matrices))]


def foreach(function: Callable[[Tensor], _Result], matrices: Iterable[Tensor]) -> list[_Result]:
    """`[function(A) for A in matrices]`, with one call for each size, dtype and device.

    The function must treat leading dimensions as a batch, and return a tensor or a tuple of them.
    """
    matrices = list(matrices)
    for i, A in enumerate(matrices):
        checks.matrices("foreach", f"matrices[{i}]", A)
    return in_batches(matrices, [None] * len(matrices), lambda A, option: function(A))
