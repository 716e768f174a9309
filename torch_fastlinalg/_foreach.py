"""Runs a function on a list of matrices of mixed sizes."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._runtime import torch_private
from ._runtime.target import gpu_of


def _fills(A: Tensor) -> bool:
    """Whether a batch keeps every multiprocessor busy, as one does that overflows them all."""
    gpu = gpu_of(A)
    return gpu is None or A.nbytes > 2 * gpu.multiprocessors * gpu.shared_bytes


_Results = tuple[Tensor, ...]
_Call = Callable[[Tensor], _Results]


class _SideStreams(threading.local):
    """A few for each thread and device: torch's allocator keeps a cache for every stream."""

    def __init__(self) -> None:
        self.of = functools.cache(lambda device, slot: torch.cuda.Stream(device))


_SIDE_STREAMS = 4
_side_streams = _SideStreams()


def _overlapped(batches: list[Tensor], calls: list[_Call]) -> list[_Results]:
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
        for output in results[i]:
            output.record_stream(current)
    return [results[i] for i in range(len(batches))]


def _can_overlap(batches: list[Tensor]) -> bool:
    """Compilers, function transforms and subclasses cannot follow a tensor across streams."""
    if torch.compiler.is_compiling() or torch_private.is_transformed():
        return False
    return len(batches) > 1 and all(A.is_cuda and type(A) is Tensor for A in batches)


def in_batches(
    matrices: list[Tensor], options: list[Any], function: Callable[..., _Results]
) -> list[_Results]:
    """function(A, option) for each pair. Matrices alike in all but batch shape share one call."""
    groups: dict[tuple[Any, ...], list[int]] = {}
    for i, (A, option) in enumerate(zip(matrices, options, strict=True)):
        groups.setdefault((int(A.shape[-1]), A.dtype, A.device, option), []).append(i)
    counts = [math.prod(A.shape[:-2]) for A in matrices]
    batches = [
        torch.cat([matrices[i].reshape(counts[i], key[0], key[0]) for i in members])
        for key, members in groups.items()
    ]
    calls: list[_Call] = [functools.partial(function, option=key[-1]) for key in groups]
    if _can_overlap(batches):
        solved = _overlapped(batches, calls)
    else:
        solved = [call(A) for call, A in zip(calls, batches, strict=True)]

    results = {}
    for members, outputs in zip(groups.values(), solved, strict=True):
        parts = [x.split([counts[i] for i in members]) for x in outputs]
        for i, *mine in zip(members, *parts, strict=True):
            results[i] = tuple(x.view(matrices[i].shape[:-2] + x.shape[1:]) for x in mine)
    return [results[i] for i in range(len(matrices))]
