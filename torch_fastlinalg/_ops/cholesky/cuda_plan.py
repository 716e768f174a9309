"""Plans for the Cholesky factorisation."""

import torch

from ..._runtime.plan import SMALL, Plan, ceil_div
from ..._runtime.target import Gpu
from ..matmul.cuda_plan import has_sm90_gemm


def _work(dtype: torch.dtype, batch: int, rows: int, columns: int, gpu: Gpu) -> float:
    """The tile products that a multiprocessor has to do while a diagonal tile is factored."""
    products = batch * columns * (3 * rows - 2 * columns) / 64**2 / gpu.multiprocessors
    return products * (2 if dtype is torch.complex128 else 1)


def _blocks(dtype: torch.dtype, batch: int, rows: int, columns: int, gpu: Gpu) -> int:
    """Where the chain of diagonal tiles sets the pace, more blocks only get in its way.

    One block per SM takes 0.12 ms for 4x1024 and two take 0.14; for 640x512, two 1.4 and four 1.2.
    """
    crowd = batch * ceil_div(rows, 64) / gpu.multiprocessors  # One column's tiles can fill the GPU.
    if crowd > (4.5 if dtype is torch.float32 else 3):
        return 4 * gpu.multiprocessors
    busy = crowd > 1.2 or _work(dtype, batch, rows, columns, gpu) > 22
    return (1 + busy) * gpu.multiprocessors


def _panel_width(dtype: torch.dtype, batch: int, n: int, gpu: Gpu) -> int:
    """0 for tiles alone, which win at 2x4096 and 8x2048, and lose at 1x8192 and 32x2048."""
    busy = batch * (n // 64) ** 2 >= 100 * gpu.multiprocessors
    if not has_sm90_gemm(dtype, gpu) or n < 2048 or not busy:
        return 0
    if dtype is torch.float32:  # The next width loses 1 to 10%.
        return 2048 if 8192 <= n < 16384 else 1024
    return 0 if n < 8192 else 1024 if n < 16384 else 512


def _has_split_fp16(dtype: torch.dtype, batch: int, n: int, gpu: Gpu) -> bool:
    """They gain 30% at 2x4096, and lose 6% where the diagonal tiles set the pace.

    Up to n = 192 they gain little, and their bands of 128 rows can exceed the workspace's bound.
    They offset the truncation of Hopper's tensor cores, which other GPUs do not share.
    """
    suits = dtype is torch.float32 and gpu.capability == 90 and n > 192
    return suits and _work(dtype, batch, n, n, gpu) > 15


def _overlaps(blocks: int, gpu: Gpu) -> bool:
    return blocks <= 2 * gpu.multiprocessors


def _plan_large(dtype: torch.dtype, batch: int, n: int, gpu: Gpu, with_lo_lo: bool) -> Plan:
    width = _panel_width(dtype, batch, n, gpu)
    tiling = {"blocks": _blocks(dtype, batch, n, width or n, gpu), "panel_width": width}
    tiling["overlap"] = _overlaps(tiling["blocks"], gpu)
    tiling["split_fp16"] = _has_split_fp16(dtype, batch, n, gpu)
    tiling["with_lo_lo"] = with_lo_lo
    algorithm = "64x64 tiles in dependency order"
    if not width:
        algorithm += ", multiplied from split fp16" * tiling["split_fp16"]
        return Plan("native", "cholesky_tiles", algorithm, settings=tiling)
    updates = "from split fp16" if dtype is torch.float32 else "by sm90 GEMMs"
    algorithm = f"recursive, with updates {updates}; panels of {width} by {algorithm}"
    return Plan("native", "cholesky_panels", algorithm, settings=tiling)


def _block_limit(dtype: torch.dtype) -> int:
    """In complex128, one 128x128 takes 71 µs in a block and 59 in tiles. In float64, 40 and 27."""
    return 112 if dtype is torch.float64 else {4: 144, 8: 128, 16: 96}[dtype.itemsize]


def plan_cholesky(dtype: torch.dtype, batch: int, n: int, gpu: Gpu, with_lo_lo: bool) -> Plan:
    """With `with_lo_lo`, split fp16 take a fourth product in every tile."""
    if n <= 4:
        return Plan("native", "cholesky_thread", "in registers, a thread per matrix")
    if n <= SMALL:
        return Plan("native", "cholesky_warp", "in registers, a row per lane")
    if n <= _block_limit(dtype):
        return Plan("native", "cholesky_block", "in registers, a block per matrix")
    return _plan_large(dtype, batch, n, gpu, with_lo_lo)
