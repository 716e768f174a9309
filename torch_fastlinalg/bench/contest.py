"""What the benchmark needs to know of a row's op."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from .timing import Work


class Peer(NamedTuple):
    work: Work
    capturable: bool


class Contest(NamedTuple):
    ours: Work
    error: Callable[[Any], float]  # Of what `ours` returns, as a fraction of the gate.
    peers: dict[str, Peer]
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext  # For `ours` alone.
