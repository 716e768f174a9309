"""How a failed Cholesky factorisation is retried."""

from typing import NamedTuple

import torch

_DEFAULT = {torch.float32: 1e-6, torch.float64: 1e-8}


class Jitter(NamedTuple):
    first: float
    retries: int
    relative: bool

    @staticmethod
    def of(dtype: torch.dtype, first: float | None, retries: int, relative: bool) -> "Jitter":
        return Jitter(first or _DEFAULT[dtype], retries, relative)
