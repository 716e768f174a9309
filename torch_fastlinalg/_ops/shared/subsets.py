"""The arguments that eigh and the SVD share: `subset_by_index` and `broadening`."""

import math
from typing import Any

from ..._errors import argument_error
from ..._tensors import subset_range

Subset = tuple[int, int | None] | None
ALL = 0, None


def ends(op: str, subset: Subset) -> tuple[int, int | None]:
    if subset is None:
        return ALL
    if isinstance(subset, tuple | list) and len(subset) == 2:
        lo, hi = subset
        if hasattr(lo, "__index__") and (hi is None or hasattr(hi, "__index__")):
            return int(lo), hi if hi is None else int(hi)
    raise argument_error(op, f"subset_by_index must be a pair (lo, hi) of integers, got {subset!r}")


def is_whole(subset_lo: int, subset_hi: int | None, **_: Any) -> bool:
    return (subset_lo, subset_hi) == ALL


def subset_size(op: str, n: int, lo: int, hi: int | None, of: str = "eigenvalues") -> int:
    if is_whole(lo, hi):
        return n
    first, end = subset_range(n, lo, hi)
    if not 0 <= first < end <= n:
        cause = f"subset_by_index must be a range of at least one of the {n} {of}"
        raise argument_error(op, f"{cause}, got ({lo}, {hi})")
    return end - first


def check_broadening(op: str, broadening: float) -> None:
    if not 0 <= broadening < math.inf:
        raise argument_error(op, f"broadening must be finite and not negative, got {broadening}")
