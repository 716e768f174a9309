"""Plans for multiplying by a product of reflectors: see csrc/reflectors/reflectors.h."""

from typing import NamedTuple

import torch

from ..._runtime.plan import ceil_div, round_up
from ..._runtime.target import Gpu
from ..matmul.cuda_plan import has_sm90_gemm

# A lane of a strip holds 128 bytes of each of 4 columns.
LANE_BYTES, GROUP_COLUMNS = 128, 4
# On tensor cores: the rows of a strip that a warp holds, its shared memory, and the block's own.
_WARP_ROWS, _WARP_BYTES, _BLOCK_BYTES = 128, 20 * 1024, 10 * 1024


class Reflecting(NamedTuple):
    lanes: int = 0
    threads: int = 0
    width: int = 0
    sm90: bool = False
    blocks: int = 0
    least_share: int = 0
    warps: int = 0

    def __str__(self) -> str:
        if self.warps:
            return "strips on tensor cores"
        return "strips in registers" if self.lanes else f"panels of {self.width} as products"


def least_lanes(dtype: torch.dtype, rows: int) -> int:
    return 1 << (ceil_div(rows * dtype.itemsize, LANE_BYTES) - 1).bit_length()


def strips(dtype: torch.dtype, batch: int, rows: int, columns: int, gpu: Gpu) -> Reflecting:
    """More lanes than a column needs shorten each step, while there are schedulers to spare."""
    lanes, groups = least_lanes(dtype, rows), ceil_div(columns, GROUP_COLUMNS)
    most = min(32, 4 * lanes)
    while lanes < most and (
        2 * groups * lanes <= 32 or batch * groups * lanes <= 64 * gpu.multiprocessors
    ):
        lanes *= 2
    return Reflecting(lanes, min(128, round_up(groups * lanes, 32)))


def least_share(dtype: torch.dtype) -> int:
    """Of K in a split product. With 128, a complex128 QR of 512x256 takes a quarter longer."""
    return 32 if dtype.is_complex else 128


def panels(dtype: torch.dtype, rows: int, gpu: Gpu) -> Reflecting:
    """Wider panels take fewer launches, but lose more orthogonality on equal entries."""
    width = (256 if rows >= 2048 else 128) // (2 if dtype.is_complex else 1)
    plan = Reflecting(width=width, sm90=has_sm90_gemm(dtype, gpu), blocks=gpu.multiprocessors)
    return plan._replace(least_share=least_share(dtype))


def _tensor_warps(dtype: torch.dtype, batch: int, rows: int, columns: int, gpu: Gpu) -> int:
    """0 where strips on tensor cores do not fit, or do not pay. Plain ones tie at 128 rows."""
    warps = ceil_div(rows, _WARP_ROWS)
    most = min(8, (gpu.shared_bytes - _BLOCK_BYTES) // _WARP_BYTES)
    if dtype is not torch.float32 or gpu.is_consumer or not 1 < warps <= most:
        return 0
    if columns <= 32 and batch > gpu.multiprocessors:  # One strip does not repay the splitting.
        return 0
    return most if warps > 4 else 4 if warps == 3 else warps  # The schedulers come in fours.


def plan_reflecting(
    dtype: torch.dtype, batch: int, rows: int, columns: int, gpu: Gpu
) -> Reflecting:
    """Strips take half the time of panels for 64x256, and twice their time for 60x1024."""
    if warps := _tensor_warps(dtype, batch, rows, columns, gpu):
        return Reflecting(warps=warps)
    few = batch * columns <= 64 * gpu.multiprocessors
    short = rows <= (128 if dtype is not torch.float32 else 512 if few else 256)
    if least_lanes(dtype, rows) <= 32 and (short or columns <= 32 or gpu.is_consumer):
        return strips(dtype, batch, rows, columns, gpu)
    return panels(dtype, rows, gpu)
