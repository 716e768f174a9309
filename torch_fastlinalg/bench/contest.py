"""What the benchmark needs to know of a row's op."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from torch import Tensor

from .timing import Work


class Peer(NamedTuple):
    work: Work
    capturable: bool
    share: float = 1  # Of the batch that `work` does. A loop is timed on a few matrices.


def looping(function: Callable[[Tensor], object], A: Tensor, most: int = 4) -> Peer:
    """For a function that takes the matrices of a batch one by one."""
    return Peer(lambda: function(A[:most]), False, min(1, most / len(A)))


class Contest(NamedTuple):
    ours: Work
    error: Callable[[Any], float]  # Of what `ours` returns, as a fraction of the gate.
    peers: dict[str, Peer]
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext  # For `ours` alone.
