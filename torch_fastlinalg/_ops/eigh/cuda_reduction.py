"""Divides the Householder reduction into stages, as the matrix shrinks from one store to the next.

A group of side×side blocks holds a matrix. Larger groups hold more and finish a step sooner, but
fewer fit on the GPU and their blocks must meet. The stages are a cost model's cheapest path.
"""

import functools
import math
from typing import NamedTuple

import torch

from ..._runtime.plan import DTYPE_CODES, ceil_div, round_up
from ..._runtime.target import CudaTarget

_LARGEST_SIDE, _LARGEST_DIRECT_SIDE = 12, 4
# Microseconds on an H100: a launch; a step apart from its pass; and a trip through L2, of which a
# small group takes one in each step and a large one two.
_LAUNCH, _STEP, _TRIP = 4.0, 0.45, 0.62
# For a million bytes: of the vectors that a small and a large group exchange; of a block's pass
# in registers and in shared memory; and of its load and store, alone and on a full GPU.
_DIRECT, _RELAYED, _REGISTER_PASS, _SHARED_PASS, _MOVE, _CROWDED_MOVE = 195, 110, 8, 11.5, 100, 120
_WIDE_TOTALS = 0.17  # What the totals of the wider types add in L2, as a group's side grows.
# In a cluster: a trip, and a million bytes of vectors. Then how many 132 SMs hold, by side.
_CLUSTER_TRIP, _CLUSTER_DIRECT, _CLUSTERS = 0.17, 365, {2: 30, 3: 11, 4: 7}


class Stage(NamedTuple):
    size: int  # Of the matrix when the stage begins.
    threads: int
    side: int
    groups: int  # Matrices in flight.
    shared_bytes: int
    clustered: bool = False

    def __str__(self) -> str:
        group = "one block" if self.side == 1 else f"{self.side}x{self.side} blocks"
        return f"from {self.size} in {'a cluster of ' * self.clustered}{group}"


class _Shape(NamedTuple):
    """The rows that a block can hold, and those in registers."""

    most_rows: int
    register_rows: int
    shared_bytes: int


def _shape(stage: Stage, dtype: torch.dtype, target: CudaTarget) -> _Shape:
    return _Shape(*target.kernels.stage_shape(DTYPE_CODES[dtype], *stage))


def _microseconds(
    stage: Stage, stop: int, dtype: torch.dtype, batch: int, target: CudaTarget
) -> float:
    shape, sms = _shape(stage, dtype, target), target.gpu.multiprocessors
    small = stage.threads == 64
    resident = min(8 if stage.size <= 64 else 4, stage.shared_bytes // shape.shared_bytes)
    sharing = min(resident, ceil_div(batch, sms)) if small else 1

    relayed = stage.side > _LARGEST_DIRECT_SIDE
    padding = (32 if dtype is torch.float32 else 16) // (1 + small)  # Half of a row of cells.

    def megabytes(rows: float) -> float:
        return rows * (rows + 16) / 2 * dtype.itemsize / 1e6

    def step(size: float) -> float:
        rows = size / stage.side + padding
        held = megabytes(min(rows, shape.register_rows))
        work = held * _REGISTER_PASS + (megabytes(rows) - held) * _SHARED_PASS
        work *= 1.7 if dtype.is_complex else 1
        if stage.side > 1:
            vectors = rows * stage.side * dtype.itemsize / 1e6
            if stage.clustered:
                return _STEP + work + _CLUSTER_TRIP + _CLUSTER_DIRECT * vectors
            trips = 2 * _TRIP + _RELAYED * vectors if relayed else _TRIP + _DIRECT * vectors
            return (
                _STEP + work + trips + _WIDE_TOTALS * min(3, stage.side - 1) * (dtype.itemsize > 4)
            )
        return max(_STEP + 2 * work, sharing * (work + _STEP / 6)) if small else _STEP + work

    steps = sum(step(stop + (stage.size - stop) * x / 8) for x in (1, 3, 5, 7)) / 4
    crowd = min(batch, stage.groups * sharing) * stage.side**2 / sms
    moved = (megabytes(stage.size / stage.side) + megabytes(stop / stage.side)) / 2
    move = moved * (_MOVE + _CROWDED_MOVE * crowd * math.sqrt(stage.side))
    waves = ceil_div(batch, stage.groups * sharing)
    return _LAUNCH + waves * ((stage.size - stop) * steps + move)


def plan_reduction(dtype: torch.dtype, batch: int, n: int, target: CudaTarget) -> tuple[Stage, ...]:
    """The first stage is smaller than n if the matrix is too large for every group."""
    sms, shared = target.gpu.multiprocessors, target.gpu.shared_bytes
    sides = range(1, min(_LARGEST_SIDE, math.isqrt(sms)) + 1)
    groups = [Stage(n, 64, 1, sms, shared), *(Stage(n, 256, s, sms // s**2, shared) for s in sides)]
    if target.gpu.has_clusters:
        groups += [Stage(n, 256, s, k * sms // 132, shared, True) for s, k in _CLUSTERS.items()]
    shapes = {group: _shape(group._replace(size=2**20), dtype, target) for group in groups}
    largest = max(group.side * shape.most_rows for group, shape in shapes.items())
    first = n - round_up(max(0, n - largest), target.kernels.STREAMED_PANEL)
    limits = {64, *(group.side * rows for group, shape in shapes.items() for rows in shape[:2])}
    stops = sorted({1, *(size for size in limits if size < first)})

    @functools.cache
    def cheapest(size: int) -> tuple[float, tuple[Stage, ...]]:
        if size == 1:
            return 0, ()
        fitting = [
            group._replace(size=size)
            for group in groups
            if size <= group.side * shapes[group].most_rows
        ]
        return min(
            (
                _microseconds(stage, stop, dtype, batch, target) + cheapest(stop)[0],
                (stage, *cheapest(stop)[1]),
            )
            for stage in fitting
            for stop in stops
            if stop < size
        )

    return cheapest(first)[1]
