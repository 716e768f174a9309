"""The rules that decide a matrix's rank, as in csrc/lstsq/lstsq.h."""

import math
from typing import NamedTuple

import torch

from ..._errors import argument_error
from ..._tensors import default_tolerance


class Threshold(NamedTuple):
    atol: float = 0
    rtol: float = 0
    by_column: float = 0


class RankRule(NamedTuple):
    full: Threshold
    cut: Threshold
    wide_trial: float = 0


def check_tolerances(op: str, **tolerances: float | None) -> None:
    for name, value in tolerances.items():
        if isinstance(value, float) and math.isnan(value):
            raise argument_error(op, f"{name} must not be NaN")


def pinv_rule(
    shape: tuple[int, ...], dtype: torch.dtype, atol: float | None, rtol: float | None
) -> RankRule:
    """With torch's defaults."""
    atol = max(atol or 0, 0)
    if rtol is None:
        rtol = 0 if atol else default_tolerance(max(shape[-2:]), dtype)
    threshold = Threshold(atol, max(rtol, 0))
    return RankRule(threshold, threshold)


def lstsq_rule(
    shape: tuple[int, ...], dtype: torch.dtype, rcond: float | None, strict: bool
) -> RankRule:
    """Without `strict`, only a zero pivot shows that a matrix lacks rank, as in LAPACK's gels."""
    eps = torch.finfo(dtype).eps
    if rcond is not None:
        return pinv_rule(shape, dtype, 0, eps if rcond < 0 else rcond)
    # What rounding can make of a zero singular value, when all columns have unit length.
    noise = (4 + max(shape[-2:]) ** 0.5) * eps * strict
    cut = Threshold(rtol=default_tolerance(max(shape[-2:]), dtype))
    if shape[-2] < shape[-1]:  # Its QR is of the rows, which are then longer.
        return RankRule(Threshold(), cut, wide_trial=noise * (shape[-1] / shape[-2]) ** 0.5)
    return RankRule(Threshold(by_column=noise), cut)
