"""How a failed Cholesky factorisation is retried."""

from typing import NamedTuple

from torch import Tensor


class Jitter(NamedTuple):
    amounts: Tensor | None = None  # Receives what was added to each diagonal.
    first: float = 0.0
    retries: int = 0
    relative: bool = False


NO_JITTER = Jitter()
