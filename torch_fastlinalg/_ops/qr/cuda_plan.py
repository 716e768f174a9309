"""Plans for QR."""

from functools import partial
from typing import Any, NamedTuple

import torch

from ..._runtime.plan import Plan, ceil_div, round_up
from ..._runtime.target import Gpu
from ..shared.cuda_reflectors import LANE_BYTES, Reflecting, panels, plan_reflecting, strips

# Microseconds: a panel's step, a group's exchange, and the launches that apply a panel; then a
# block's pass over a million bytes of its slab, and the GPU's over as many of the other columns.
_STEP, _EXCHANGE, _UPDATE, _SLAB_PASS, _TRAILING_PASS = 1.0, 1.2, 40.0, 10.0, 2.0
_PANEL_SCRATCH, _GRAM_WIDTH, _GRAM_SHARE = 12288, 64, 64


class _Paneling(NamedTuple):
    microseconds: float
    width: int
    group_size: int


def _costed(
    dtype: torch.dtype, batch: int, rows: int, columns: int, width: int, gpu: Gpu
) -> _Paneling:
    sms, size = gpu.multiprocessors, rows * width * dtype.itemsize
    needed = ceil_div(size, gpu.shared_bytes - _PANEL_SCRATCH)
    group_size = min(sms, max(needed, min(sms // batch, size // 2**15)))
    slab = size / group_size / 1e6 * (1 if needed <= sms else 8)
    step = _STEP + _EXCHANGE * (group_size > 1) + _SLAB_PASS * slab
    update = _UPDATE + _TRAILING_PASS * batch * rows * columns * dtype.itemsize / 2e6
    steps = ceil_div(batch, sms // group_size) * min(rows, columns)
    return _Paneling(steps * step + (columns - 1) // width * update, width, group_size)


def _paneling(
    dtype: torch.dtype, batch: int, rows: int, columns: int, widest: int, gpu: Gpu
) -> _Paneling:
    """Wide panels pass over the other columns less often, but need more blocks to hold them."""
    sms, count = gpu.multiprocessors, min(rows, columns)
    costed = partial(_costed, dtype, batch, rows, columns, gpu=gpu)
    widths = [w for w in (4, 8, 16, 32, 64, 128) if w <= widest and w < max(2 * count, 8)]
    # Behind a Gram panel, narrower ones mostly cost launches that have nothing to do.
    on_chip = rows * widest * dtype.itemsize <= sms * (gpu.shared_bytes - _PANEL_SCRATCH)
    return costed(widest) if widest == _GRAM_WIDTH and on_chip else min(map(costed, widths))


def _strip_rows(dtype: torch.dtype) -> int:
    return 32 * LANE_BYTES // dtype.itemsize


def _gram_share(dtype: torch.dtype, rows: int, columns: int, gpu: Gpu) -> int:
    """0 where panels do not try their Gram matrix. Shares of 128 are 2% slower at 4096x1024."""
    return 0 if gpu.is_consumer or min(rows, columns) < 16 else _GRAM_SHARE


def _last_rows(dtype: torch.dtype, batch: int, rows: int, columns: int, gpu: Gpu) -> int:
    """From where strips take over from Gram panels. For a few matrices, the two take as long."""
    crowded = batch * min(rows, columns) >= 96 * gpu.multiprocessors
    return min(256, _strip_rows(dtype)) if crowded and rows > 384 else _strip_rows(dtype)


def _outer_width(dtype: torch.dtype, batch: int, rows: int, columns: int) -> int:
    """Gathering saves 10% at 8x2048 and 21% at 24x3072, and 4% at 1x4096."""
    if batch * rows * columns * dtype.itemsize < 2**26 or min(rows, columns) < 512:
        return 0
    return 256 if min(rows, columns) >= 1024 else 128


def _block_width(dtype: torch.dtype, batch: int, rows: int, columns: int, gpu: Gpu) -> int:
    """Of a left-looking QR, or 0. It ties with plain strips at 16x1024, and gains 19% at 64x512."""
    crowded = batch * columns >= 200 * gpu.multiprocessors
    if not crowded or not 192 <= columns <= rows or rows < 256:
        return 0
    return 64 if 4 * batch >= 7 * gpu.multiprocessors else 128


def _strips(dtype: torch.dtype, batch: int, rows: int, columns: int, gpu: Gpu) -> Reflecting:
    """Blocks of 32 columns are up to 10% faster than those of 16 or 64."""
    plan = strips(dtype, batch, rows, columns, gpu)
    return plan._replace(threads=256) if plan.lanes == 32 and columns > 256 else plan


def _fits_block(dtype: torch.dtype, rows: int, columns: int) -> bool:
    """A very wide matrix leaves most of a block's registers empty, and strips are faster."""
    return max(rows, columns) * dtype.itemsize <= 512 and columns <= max(64, 4 * rows)


def _plan_left_looking(
    dtype: torch.dtype, batch: int, rows: int, columns: int, width: int, warps: int, gpu: Gpu
) -> Plan:
    def block(first: int, width: int) -> dict[str, Any]:
        return {"width": width, "strips": _strips(dtype, batch, rows - first, width, gpu)._asdict()}

    blocks = [block(first, min(width, columns - first)) for first in range(0, columns, width)]
    settings = {"blocks": blocks, "block_warps": warps, "strips": block(0, columns)["strips"]}
    algorithm = f"left-looking Householder QR by {width} columns, with updates on tensor cores"
    return Plan("native", "qr_large", algorithm, settings=settings)


def _plan_panels(
    dtype: torch.dtype, rows: int, width: int, group_size: int, share: int, gpu: Gpu
) -> dict[str, Any]:
    return {
        "panels": panels(dtype, rows, gpu)._replace(width=width)._asdict(),
        "gram_share": share,
        "group_size": group_size,
        "groups": gpu.multiprocessors // group_size,
        "shared_bytes": gpu.shared_bytes,
    }


def plan_gram_panels(dtype: torch.dtype, batch: int, rows: int, gpu: Gpu) -> dict[str, Any]:
    """For a caller that applies the reflectors itself."""
    group_size = _costed(dtype, batch, rows, _GRAM_WIDTH, _GRAM_WIDTH, gpu).group_size
    return _plan_panels(dtype, rows, _GRAM_WIDTH, group_size, _GRAM_SHARE, gpu)


def plan_qr(
    dtype: torch.dtype, batch: int, rows: int, columns: int, q_columns: int, seldom: bool, gpu: Gpu
) -> Plan:
    """Where there is `seldom` anything to do, Gram panels would only treble the idle launches."""
    if max(rows, columns) <= (16 if dtype is torch.complex128 else 32):
        return Plan("native", "qr_lane_group", "Householder QR in the registers of a few lanes")
    if _fits_block(dtype, rows, columns):
        return Plan("native", "qr_block", "Householder QR in registers, a thread per column")
    warps = plan_reflecting(dtype, batch, rows, columns, gpu).warps
    if warps and (width := _block_width(dtype, batch, rows, columns, gpu)):
        return _plan_left_looking(dtype, batch, rows, columns, width, warps, gpu)
    settings: dict[str, Any] = {}
    steps, paneled, group_size = [], 0, 1
    share = 0 if seldom else _gram_share(dtype, rows, columns, gpu)
    last = _last_rows(dtype, batch, rows, columns, gpu) if share else _strip_rows(dtype)
    if rows > last:
        widest = _GRAM_WIDTH if share else 128
        _, width, group_size = _paneling(dtype, batch, rows, columns, widest, gpu)
        paneled = min(rows, columns, round_up(rows - last, widest if share else width))
        settings = _plan_panels(dtype, rows, width, group_size, share, gpu)
        settings["panel_columns"] = paneled
        settings["outer_width"] = share and _outer_width(dtype, batch, rows, columns)
        method = "by CholeskyQR, or else " * (share > 0)
        steps.append(f"{paneled} columns {method}in panels of {width}, each in {group_size} blocks")
    if paneled < min(rows, columns):
        settings["strips"] = _strips(dtype, batch, rows - paneled, columns - paneled, gpu)._asdict()
        steps.append("strips in registers")
    algorithm = f"Householder QR of {', then '.join(steps)}"
    if q_columns:
        back = plan_reflecting(dtype, batch, rows, q_columns, gpu)
        settings["back"] = back._asdict()
        algorithm += f"; Q by {back}"
    return Plan("native", "qr_large", algorithm, settings=settings, cooperative=group_size > 1)
