"""Plans for the Cholesky factorisation."""

import functools

import torch

from .._target import Gpu
from .plan import Plan, ceil_div, counter_bytes


def _blocks(batch: int, rows: int, columns: int, gpu: Gpu) -> int:
    """Where the chain of diagonal tiles sets the pace, more blocks only get in its way.

    One block per SM takes 1.08 ms for 1x4096 and four take 1.51; for 640x512, 2.46 and 1.21.
    """
    products_per_step = batch * columns * (3 * rows - 2 * columns) // 64**2
    return gpu.multiprocessors * min(4, 1 + products_per_step // (35 * gpu.multiprocessors))


def _panel_width(dtype: torch.dtype, batch: int, n: int, gpu: Gpu) -> int:
    """0 for tiles alone, which win at 2x4096 and 8x2048, and lose at 1x8192 and 32x2048."""
    busy = batch * (n // 64) ** 2 >= 100 * gpu.multiprocessors
    if dtype is not torch.float32 or not gpu.warpgroups or n < 2048 or not busy:
        return 0
    return 1024 if n < 16384 else 512  # The two tie at 16384.


def _plan_large(dtype: torch.dtype, batch: int, n: int, gpu: Gpu) -> Plan:
    counters = counter_bytes(batch * (ceil_div(n, 64) + 2))
    width = _panel_width(dtype, batch, n, gpu)
    tiling = (_blocks(batch, n, width or n, gpu), width)
    algorithm = "64x64 tiles in dependency order, on tensor cores"
    if not width:
        return Plan("native", "cholesky_tiles", algorithm, counters, settings=tiling)
    # Two float16 halves of each entry below the diagonal blocks of 128.
    bands = 2 * ceil_div(n, 256)
    halves = batch * bands * (bands - 1) * 128 * 64 * 4 + 256
    algorithm = f"recursive, with updates from float16 halves; panels of {width} by {algorithm}"
    return Plan("native", "cholesky_panels", algorithm, counters + halves, settings=tiling)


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
    return _plan_large(dtype, batch, n, gpu)
