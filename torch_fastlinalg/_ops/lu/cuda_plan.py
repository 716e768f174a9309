"""Plans for LU."""

import torch

from ..._runtime.plan import Plan, ceil_div, round_up
from ..._runtime.target import Gpu

_THREAD = Plan("native", "lu_thread", "in registers, a thread per matrix")
_LANES = Plan("native", "lu_lanes", "in registers, a row per lane")
_COLUMN = Plan("native", "lu_column", "recursive, down to single columns")


def plan_small(rows: int, columns: int) -> Plan:
    return _THREAD if rows == columns <= 4 else _LANES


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
    algorithm = f"recursive, down to panels of {width} in {size} block{'s' * (size > 1)}"
    return Plan("native", "lu_panel", algorithm, settings=settings, cooperative=size > 1)
