"""eigh of a list of matrices of mixed sizes."""

import functools
import math
import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from ._functions import EighEx, eigh_ex
from ._ops import checks
from ._plan.eigh import fills
from ._target import gpu_of


class _SideStreams(threading.local):
    """A few for each thread and device: torch's allocator keeps a cache for every stream."""

    def __init__(self) -> None:
        self.of = functools.cache(lambda device, slot: torch.cuda.Stream(device))


_SIDE_STREAMS = 4
_side_streams = _SideStreams()


def _overlapped(batches: list[Tensor], backend: str) -> list[EighEx]:
    """Runs the batches that leave part of the GPU idle on side streams, beside the others."""
    sides = {
        i: _side_streams.of(A.device, i % _SIDE_STREAMS)
        for i, A in enumerate(batches)
        if not fills(gpu_of(A), A.nbytes)
    }
    results = {}
    for i, side in sides.items():
        side.wait_stream(torch.cuda.current_stream(side.device))
        with torch.cuda.stream(side):
            results[i] = eigh_ex(batches[i], backend=backend)
    results |= {i: eigh_ex(A, backend=backend) for i, A in enumerate(batches) if i not in sides}
    for i, side in sides.items():
        current = torch.cuda.current_stream(side.device)
        current.wait_stream(side)
        for output in results[i]:
            output.record_stream(current)
    return [results[i] for i in range(len(batches))]


def _can_overlap(batches: list[Tensor]) -> bool:
    """Compilers, function transforms and subclasses cannot follow a tensor across streams."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return False
    return len(batches) > 1 and all(A.is_cuda and type(A) is Tensor for A in batches)


def foreach_eigh(matrices: Sequence[Tensor], *, backend: str = "auto") -> list[EighEx]:
    """`eigh_ex` of each tensor. Those of one size, dtype and device are solved as one batch."""
    groups: dict[tuple[int, torch.dtype, torch.device], list[int]] = {}
    for i, A in enumerate(matrices):
        checks.square("foreach_eigh", f"matrices[{i}]", A, checks.EIGH_LIMIT)
        groups.setdefault((int(A.shape[-1]), A.dtype, A.device), []).append(i)
    counts = [math.prod(A.shape[:-2]) for A in matrices]
    batches = [
        torch.cat([matrices[i].reshape(counts[i], n, n) for i in members])
        for (n, _, _), members in groups.items()
    ]
    if _can_overlap(batches):
        solved = _overlapped(batches, backend)
    else:
        solved = [eigh_ex(A, backend=backend) for A in batches]

    results = {}
    for members, outputs in zip(groups.values(), solved, strict=True):
        parts = [x.split([counts[i] for i in members]) for x in outputs]
        for i, w, V, info in zip(members, *parts, strict=True):
            shape = matrices[i].shape
            results[i] = EighEx(w.view(shape[:-1]), V.view(shape), info.view(shape[:-2]))
    return [results[i] for i in range(len(matrices))]
