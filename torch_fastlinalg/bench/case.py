"""What the benchmark needs to know of a row's op."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from torch import Tensor

from .timing import Work


class Baseline(NamedTuple):
    work: Work
    capturable: bool
    share: float = 1  # Of the batch that `work` does. A loop is timed on a few matrices.


def looping(function: Callable[[Tensor], object], A: Tensor, most: int = 4) -> Baseline:
    """For a function that takes the matrices of a batch one by one."""
    return Baseline(lambda: function(A[:most]), False, min(1, most / len(A)))


class Case(NamedTuple):
    ours: Work
    error: Callable[[Any], float]  # Of what `ours` returns, as a fraction of the tolerance.
    baselines: dict[str, Baseline]
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext  # For `ours` alone.
