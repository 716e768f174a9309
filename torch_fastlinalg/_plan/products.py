"""Plans for matrix products."""

import torch

from .._target import Gpu
from .plan import SMALL, Plan, ceil_div

# The longest sum that the small kernel adds term by term, and that one block of the others takes.
_SMALL_CHAIN, _TILE_CHAIN = 256, 2**24


def _plan_small(batch: int, rows: int, columns: int, depth: int, gpu: Gpu) -> Plan:
    longer, shorter = max(rows, columns), min(rows, columns)
    side = max(4, 1 << ((longer if longer <= SMALL else shorter) - 1).bit_length())
    threads = batch * ceil_div(rows, side) * ceil_div(columns, side) * (side if side > 4 else 1)
    to_fill = min(depth // 64, 1024 * gpu.multiprocessors // threads)
    settings = {"side": side, "splits": max(1, to_fill, ceil_div(depth, _SMALL_CHAIN))}
    return Plan("native", "product_small", f"{side}x{side} squares in registers", settings=settings)


def has_wide_tiles(dtype: torch.dtype, gpu: Gpu) -> bool:
    return gpu.warpgroups and not dtype.is_complex


def _is_wide(dtype: torch.dtype, batch: int, rows: int, columns: int, depth: int, gpu: Gpu) -> bool:
    """Wide tiles win from 64 of them, at 1x1024, and lose to their padding at 192 but not 320."""
    wide, narrow = (ceil_div(rows, side) * ceil_div(columns, side) for side in (128, 64))
    full = 2 * batch * wide >= gpu.multiprocessors - 4 and 3 * narrow >= 8 * wide
    return has_wide_tiles(dtype, gpu) and min(rows, columns, depth) >= 128 and full


def plan_product(
    dtype: torch.dtype, batch: int, rows: int, columns: int, depth: int, gpu: Gpu
) -> Plan:
    if max(rows, columns) <= SMALL or min(rows, columns) <= 8:
        return _plan_small(batch, rows, columns, depth, gpu)
    wide = _is_wide(dtype, batch, rows, columns, depth, gpu)
    side = 128 if wide else 64
    tiles = batch * ceil_div(rows, side) * ceil_div(columns, side)
    # The parts of a split take no more memory than half of an operand.
    to_fill = min(depth // max(512, 2 * min(rows, columns)), 2 * gpu.multiprocessors // tiles)
    settings = {"splits": max(1, to_fill, ceil_div(depth, _TILE_CHAIN))}
    kernel = "product_wide" if wide else "product_tiles"
    return Plan("native", kernel, f"{side}x{side} products", settings=settings)
