"""Plans for LU."""

import torch

from ..._runtime.plan import SMALL, Plan, ceil_div, round_up
from ..._runtime.target import Gpu

_THREAD = Plan("native", "lu_thread", "in registers, a thread per matrix")
_LANES = Plan("native", "lu_lanes", "in registers, a row per lane")
_COLUMN = Plan("native", "lu_column", "blocked, down to single columns")


def _block_bytes(dtype: torch.dtype, rows: int, columns: int, strip: int) -> int:
    """At most. See csrc/lu/block.cu."""
    return 5504 + round_up(rows, 16) * ((round_up(columns, 16) + strip) * dtype.itemsize + 16)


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


def plan_fused(
    dtype: torch.dtype, batch: int, rows: int, columns: int, nrhs: int, gpu: Gpu
) -> Plan | None:
    """For one launch that factors and solves, if there is such a kernel."""
    if max(rows, columns) <= SMALL:
        return _THREAD if rows == columns <= 4 else _LANES
    return _plan_block(dtype, batch, rows, columns, nrhs, gpu)


def block_widths(dtype: torch.dtype, batch: int, rows: int, panel: int) -> tuple[int, ...]:
    """Of the nested blocks of columns above a panel, each of which ends in a trsm and a GEMM."""
    if panel == 1:
        return 1024, 256, 64, 16, 4
    if batch * rows * dtype.itemsize > 2**17:
        return 256, 128, 64
    return (256,) if rows > 1024 else ()


def inverse_leaf(batch: int, n: int) -> int:
    return n


def _most_threads(dtype: torch.dtype) -> int:
    return 1024 if dtype is torch.float32 else 512


def panel_width(dtype: torch.dtype, rows: int, gpu: Gpu) -> int:
    """1 if the GPU has too few threads to give each row its own."""
    if rows > _most_threads(dtype) * gpu.multiprocessors:
        return 1
    return 16 if dtype is torch.complex128 else 32


def plan_panel(dtype: torch.dtype, batch: int, rows: int, width: int, gpu: Gpu) -> Plan:
    """For the rows that remain."""
    if width == 1:
        return _COLUMN
    size = ceil_div(rows, _most_threads(dtype))
    groups = batch if size == 1 else min(batch, gpu.multiprocessors // size)
    settings = {"threads": round_up(ceil_div(rows, size), 32), "group_size": size, "groups": groups}
    algorithm = f"blocked, down to panels of {width} in {size} block{'s' * (size > 1)}"
    return Plan("native", "lu_panel", algorithm, settings=settings, cooperative=size > 1)
