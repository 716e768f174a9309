"""Plans for LU."""

import torch

from ..._runtime.plan import SMALL, Plan, ceil_div, round_up
from ..._runtime.target import Gpu

_THREAD = Plan("native", "lu_thread", "in registers, a thread per matrix")
_LANES = Plan("native", "lu_lanes", "in registers, a row per lane")
_WARP = Plan("native", "lu_warp", "in registers, a warp per matrix")
_TALL_WIDTH = 8


def _block_bytes(dtype: torch.dtype, rows: int, columns: int, strip: int) -> int:
    """At most. See csrc/lu/block.cu."""
    return 6144 + round_up(rows, 16) * ((round_up(columns, 16) + strip) * dtype.itemsize + 16)


def _plan_block(
    dtype: torch.dtype, batch: int, rows: int, columns: int, nrhs: int, gpu: Gpu
) -> Plan | None:
    if rows > 256 or columns > 512 or nrhs > max(rows, SMALL):
        return None
    strip = round_up(min(nrhs, round_up(rows // 2, 16)), 4)
    while (size := _block_bytes(dtype, rows, columns, strip)) > gpu.shared_bytes:
        if strip <= 16:
            return None
        strip = round_up(strip - 16, 16)
    resident = min(gpu.shared_bytes // size, ceil_div(batch, gpu.multiprocessors))
    threads = max(round_up(rows, 32), 256 if resident <= 2 else 128 if resident <= 4 else 64)
    copies = max(1, min(gpu.multiprocessors // batch, ceil_div(nrhs, 16)))
    strip = min(strip, round_up(ceil_div(nrhs, copies), 4))
    settings = {"threads": threads, "strip": strip, "copies": copies}
    return Plan("native", "lu_block", "in shared memory, a block per matrix", settings=settings)


def _most_in_thread(dtype: torch.dtype, batch: int, gpu: Gpu) -> int:
    """Above 4, threads do less work than lanes, but take longer over a few matrices."""
    return 8 if dtype is torch.float32 and batch >= 128 * gpu.multiprocessors else 4


def _suits_warp(dtype: torch.dtype, batch: int, side: int, nrhs: int, gpu: Gpu) -> bool:
    """It gains 1.2 to 2.6 times on a block, which is quicker for a few inverses."""
    crowded = batch > 3 * gpu.multiprocessors
    return dtype is torch.float32 and side <= 64 and nrhs <= (64 if crowded else 2)


def plan_fused(
    dtype: torch.dtype, batch: int, rows: int, columns: int, nrhs: int, factored: bool, gpu: Gpu
) -> Plan | None:
    """For one launch that factors and solves, if there is such a kernel."""
    if max(rows, columns) <= SMALL:
        most = 4 if factored else _most_in_thread(dtype, batch, gpu)
        return _THREAD if rows == columns <= most else _LANES
    if not factored and _suits_warp(dtype, batch, max(rows, columns), nrhs, gpu):
        return _WARP
    return _plan_block(dtype, batch, rows, columns, nrhs, gpu)


def block_widths(dtype: torch.dtype, batch: int, rows: int, panel: int) -> tuple[int, ...]:
    """Of the nested blocks of columns above a panel, each of which ends in a trsm and a GEMM.

    Halving all the way, as getrf2 does, is 2% slower at 60x1024 and 13 to 22% on one matrix.
    """
    if panel == _TALL_WIDTH:
        return 256, 32
    if batch * rows * dtype.itemsize > 2**17 and batch > 8:  # Bound by memory.
        return (256, 128, 64) if rows > 256 else (64,)
    if dtype is torch.complex128 and rows >= 2048:  # 12% faster than (256,) at 2048, 9% at 8192.
        return (1024, 256, 64) if rows > 4096 else (512, 128)
    return (1024, 256) if rows > 8192 else (256,) if batch * rows > 2048 else ()


def _most_rows(dtype: torch.dtype) -> int:
    """Of a panel, in one block's registers."""
    return 1024 if dtype is torch.float32 else 512


def panel_width(dtype: torch.dtype, rows: int, gpu: Gpu) -> int:
    """A panel that the GPU's registers cannot hold stays in memory, and is narrow."""
    if rows > _most_rows(dtype) * gpu.multiprocessors:
        return _TALL_WIDTH
    return 16 if dtype is torch.complex128 else 32


def _group_size(dtype: torch.dtype, batch: int, rows: int, gpu: Gpu) -> int:
    """It never grows as rows are finished. An exchange costs more than a full block's step."""
    if (least := ceil_div(rows, _most_rows(dtype))) == 1:
        return 1
    wanted = min(ceil_div(rows, 256), max(16, ceil_div(rows, 512)))
    return max(least, min(wanted, gpu.multiprocessors // batch))


def _cluster_size(dtype: torch.dtype, batch: int, rows: int, gpu: Gpu) -> int:
    """0 where a panel has no cluster."""
    least = ceil_div(rows, _most_rows(dtype))
    if not gpu.has_clusters or not 1 < least <= 16:
        return 0
    return max(least, min(16, ceil_div(rows, 256), 96 // batch))


def plan_panel(dtype: torch.dtype, batch: int, rows: int, width: int, gpu: Gpu) -> Plan:
    """For the rows that remain."""
    if width == _TALL_WIDTH:
        settings = {
            "blocks": min(ceil_div(rows, 32 * width), ceil_div(4 * gpu.multiprocessors, batch))
        }
        algorithm = f"blocked, down to panels of {width} in memory"
        return Plan("native", "lu_tall_panel", algorithm, settings=settings)
    cluster = _cluster_size(dtype, batch, rows, gpu)
    size = cluster or _group_size(dtype, batch, rows, gpu)
    # Two rows share each read of the pivot's row: 7% faster at 640x512, but 4% slower at 1x4096.
    each = 2 if rows > (128 if size == 1 else 256 * size) else 1
    settings = {
        "threads": round_up(ceil_div(rows, size * each), 32),
        "rows_each": each,
        "group_size": size,
        "groups": batch if size == 1 or cluster else min(batch, gpu.multiprocessors // size),
        "clustered": cluster > 0,
    }
    algorithm = f"blocked, down to panels of {width} in {size} block{'s' * (size > 1)}"
    return Plan("native", "lu_panel", algorithm, settings=settings, cooperative=size > 1)
