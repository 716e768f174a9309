"""Plans for the Cholesky factorisation."""

import functools

import torch

from .._target import Gpu
from .plan import Plan, ceil_div, counter_bytes, round_up

# The error of a float16 product grows with its depth, which is the panel's width.
PANEL_WIDTH = 1024
# The trailing triangle is updated in strips, each of which wastes half a square of this side.
UPDATE_WIDTH = 1024
SMALLEST_FOR_PANELS = 6144


def cholesky_counter_bytes(batch: int, n: int) -> int:
    return counter_bytes(batch * (ceil_div(n, 64) + 2))


def halves_shape(batch: int, n: int) -> tuple[int, int, int]:
    return batch, 4 * PANEL_WIDTH, round_up(n, 64)


@functools.lru_cache(maxsize=4096)
def plan_cholesky(dtype: torch.dtype, batch: int, n: int, gpu: Gpu | None, backend: str) -> Plan:
    if gpu is None:
        return Plan("aten", "", "LAPACK, through ATen", capturable=False)
    if backend == "cusolver":
        return Plan("cusolver", "", "cuSOLVER, through ATen", batch * n * n * dtype.itemsize)
    if n <= 4:
        return Plan("native", "cholesky_thread", "in registers, a thread per matrix")
    if n <= 32:
        return Plan("native", "cholesky_warp", "in registers, a row per lane")
    if n <= 128:
        return Plan("native", "cholesky_block", "in registers, a block per matrix")
    counters = cholesky_counter_bytes(batch, n)
    if dtype is torch.float32 and n >= SMALLEST_FOR_PANELS:
        algorithm = f"panels of {PANEL_WIDTH} by 64x64 tiles; updates by cuBLAS from float16 halves"
        halves = 2 * torch.Size(halves_shape(batch, n)).numel()
        return Plan("native", "cholesky_panel", algorithm, counters + halves)
    return Plan(
        "native", "cholesky_tiles", "64x64 tiles in dependency order, on tensor cores", counters
    )
