"""Divides the Householder reduction into stages, as the matrix shrinks from one store to the next.

A team of blocks holds a matrix on chip. Larger teams hold more and finish a step sooner, but fewer
fit on the GPU and they take longer to meet. The stages are the cheapest path through a cost model.
"""

import bisect
import functools
from enum import IntEnum
from typing import NamedTuple

import torch

from .._target import Gpu, Target
from .plan import DTYPE_CODES, ceil_div, round_up

# For the cost model: the columns of a group, and the groups that a thread keeps in registers.
_GROUP, _REGISTER_GROUPS, _MOST_THREADS = 4, 5, 512


class Residency(IntEnum):
    BLOCK = 0
    CLUSTER = 1
    GRID = 2


# Microseconds: a step apart from its pass over the matrix; a launch; a warp's pass over one group
# in registers and in shared memory; and the load and store of that group.
_STEP = {Residency.BLOCK: 0.7, Residency.CLUSTER: 1.3, Residency.GRID: 2.6}
_LAUNCH, _REGISTER_PASS, _SHARED_PASS, _TRANSFER = 4.0, 0.009, 0.022, 0.15


class Stage(NamedTuple):
    size: int  # Of the matrix when the stage begins.
    residency: Residency
    blocks: int  # For one matrix.
    threads: int
    teams: int  # Matrices in flight.

    def __str__(self) -> str:
        team = (
            "one block" if self.blocks == 1 else f"a {self.residency.name.lower()} of {self.blocks}"
        )
        return f"from {self.size} in {team}"


def _fits(stage: Stage, dtype: torch.dtype, target: Target) -> bool:
    used = target.kernels.reduction_shared_bytes(DTYPE_CODES[dtype], *stage[:4])
    # Smaller blocks share a multiprocessor, which reserves 1 KiB for each.
    return 0 < used <= (target.gpu.shared_bytes + 1024) * stage.threads // _MOST_THREADS - 1024


def _teams(batch: int, gpu: Gpu) -> list[Stage]:
    sms = gpu.multiprocessors
    teams = [Stage(0, Residency.BLOCK, 1, t, sms * _MOST_THREADS // t) for t in (64, 128, 256, 512)]
    for blocks, count in enumerate(gpu.resident_clusters, 1):
        if blocks > 1 and count:
            teams.append(Stage(0, Residency.CLUSTER, blocks, _MOST_THREADS, count))
    # A few large matrices may also do better on part of the GPU, where meeting is cheaper.
    counts = {*range(1, min(batch, sms // 2) + 1), 2, 4}
    for blocks in sorted({sms // count for count in counts}):
        if blocks > max(1, len(gpu.resident_clusters)):
            teams.append(Stage(0, Residency.GRID, blocks, _MOST_THREADS, sms // blocks))
    return teams


def _microseconds(stage: Stage, stop: int, dtype: torch.dtype, batch: int, gpu: Gpu) -> float:
    slices = stage.threads // ceil_div(stage.size * dtype.itemsize, stage.blocks * 16)
    sharing = min(_MOST_THREADS // stage.threads, ceil_div(batch, gpu.multiprocessors))
    warps = max(4, sharing * stage.threads // 32)
    groups = (stage.size + stop) / (2 * _GROUP * slices) + 0.5
    in_registers = min(groups, _REGISTER_GROUPS)
    register_pass = _REGISTER_PASS * (2 if dtype.is_complex else 1)
    step = warps * (in_registers * register_pass + (groups - in_registers) * _SHARED_PASS)
    team = (stage.size - stop) * (_STEP[stage.residency] + step) + warps * groups * _TRANSFER
    return _LAUNCH + ceil_div(batch, stage.teams) * team


def plan_reduction(dtype: torch.dtype, batch: int, n: int, target: Target) -> tuple[Stage, ...]:
    """The first stage is smaller than n if the matrix does not fit on chip."""
    gpu = target.gpu

    def capacity(team: Stage) -> int:
        sizes = range(4, n + 4, 4)
        return 4 * bisect.bisect(
            sizes, 0, key=lambda m: not _fits(team._replace(size=m), dtype, target)
        )

    teams = {team: capacity(team) for team in _teams(batch, gpu)}
    first = n - round_up(max(0, n - max(teams.values())), target.kernels.STREAMED_PANEL)
    stops = sorted({1, *(size for size in teams.values() if 1 < size < first)})

    @functools.cache
    def cheapest(size: int) -> tuple[float, tuple[Stage, ...]]:
        if size == 1:
            return 0, ()
        stages = (team._replace(size=size) for team, most in teams.items() if most >= size)
        return min(
            (
                _microseconds(stage, stop, dtype, batch, gpu) + cheapest(stop)[0],
                (stage, *cheapest(stop)[1]),
            )
            for stage in stages
            if _fits(stage, dtype, target)
            for stop in stops
            if stop < size
        )

    return cheapest(first)[1]
