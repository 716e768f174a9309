"""Plans for GEMM."""

import torch

from ..._runtime.plan import SMALL, Plan, ceil_div
from ..._runtime.target import Gpu

# The longest sum that the small kernel adds term by term, and that one block of the others takes.
_SMALL_CHAIN, _TILE_CHAIN = 256, 2**24


def _plan_small(batch: int, rows: int, columns: int, size_k: int, gpu: Gpu) -> Plan:
    longer, shorter = max(rows, columns), min(rows, columns)
    side = max(4, 1 << ((longer if longer <= SMALL else shorter) - 1).bit_length())
    threads = batch * ceil_div(rows, side) * ceil_div(columns, side) * (side if side > 4 else 1)
    to_fill = min(size_k // 64, 1024 * gpu.multiprocessors // threads)
    settings = {"side": side, "split_k": max(1, to_fill, ceil_div(size_k, _SMALL_CHAIN))}
    return Plan("native", "gemm_small", f"{side}x{side} squares in registers", settings=settings)


def has_sm90_gemm(dtype: torch.dtype, gpu: Gpu) -> bool:
    return gpu.warpgroups and dtype is not torch.complex64


def _suits_complex(batch: int, rows: int, columns: int, size_k: int, gpu: Gpu) -> bool:
    """sm90 tiles gain 1.2 times at 1x1024, and where parts of 128 terms or more fill the GPU."""
    tiles, sm90 = (batch * ceil_div(rows, side) * ceil_div(columns, 64) for side in (64, 128))
    splits = gpu.multiprocessors // sm90
    full = tiles > gpu.multiprocessors or 2 <= splits <= size_k // 128
    return size_k >= 64 and full and 3 * sm90 <= 2 * tiles


def _least_part(dtype: torch.dtype, rows: int, columns: int, size_k: int) -> int:
    """The terms in a part of a split sum. Long ones take no more memory than half of an operand.

    In complex128, short ones halve the time at 1x256 and 1x512, for at most 17 MB on an H100.
    """
    return 64 if dtype is torch.complex128 and size_k > 128 else max(256, 2 * min(rows, columns))


def _takes_sm90(
    dtype: torch.dtype, batch: int, rows: int, columns: int, size_k: int, gpu: Gpu
) -> bool:
    """sm90 tiles win from 64 of them, at 1x1024, and lose to their padding at 192 but not 320."""
    sm90, narrow = (ceil_div(rows, side) * ceil_div(columns, side) for side in (128, 64))
    if dtype.is_complex:
        return has_sm90_gemm(dtype, gpu) and _suits_complex(batch, rows, columns, size_k, gpu)
    if min(rows, columns) <= 64:  # With K = 64, narrow ones cost an LU of 640x512 2%.
        busy = batch * sm90 * size_k >= 192 * gpu.multiprocessors
        return has_sm90_gemm(dtype, gpu) and min(max(rows, columns), size_k) >= 128 and busy
    splits = max(1, size_k // max(1024, 2 * min(rows, columns)))
    full = 2 * batch * sm90 * splits >= gpu.multiprocessors - 4 and 3 * narrow >= 8 * sm90
    return has_sm90_gemm(dtype, gpu) and min(rows, columns, size_k) >= 128 and full


def plan_gemm(
    dtype: torch.dtype, batch: int, rows: int, columns: int, size_k: int, is_uneven: bool, gpu: Gpu
) -> Plan:
    """A product `is_uneven` if triangles spare some tiles work, which one sm90 tile cannot use."""
    if max(rows, columns) <= SMALL or min(rows, columns) <= 8:
        return _plan_small(batch, rows, columns, size_k, gpu)
    sm90 = _takes_sm90(dtype, batch, rows, columns, size_k, gpu)
    sm90 &= not is_uneven or max(rows, columns, size_k) > 128
    side = 128 if sm90 else 64
    across = 64 if dtype.is_complex else side
    tiles = batch * ceil_div(rows, side) * ceil_div(columns, across)
    resident = 1 if sm90 else max(1, 16 // dtype.itemsize)
    most_parts = size_k // _least_part(dtype, rows, columns, size_k)
    to_fill = min(most_parts, resident * gpu.multiprocessors // tiles)
    settings = {"split_k": max(1, to_fill, ceil_div(size_k, _TILE_CHAIN))}
    kernel = "gemm_sm90" if sm90 else "gemm_tiles"
    return Plan("native", kernel, f"{side}x{across} products", settings=settings)
