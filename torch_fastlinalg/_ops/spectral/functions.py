"""The named functions of eigenvalues. The GPU's are in csrc/congruence/eigenvalue_terms.cuh."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..._tensors import widened

KINDS = ("power", "sqrt", "log", "exp", "clamp")


class Table(NamedTuple):
    """A function and its first two derivatives at the eigenvalues, as float64 rows."""

    points: Tensor
    values: Tensor
    slopes: Tensor
    curvatures: Tensor | None


class Function(NamedTuple):
    kind: str
    power: float = 0.0
    eps: float = 0.0
    relative: bool = False
    low: float | None = None
    high: float | None = None

    def rounding(self, dtype: torch.dtype, n: int) -> float:
        """A negative eigenvalue within this fraction of the largest one counts as zero."""
        return 0.0 if self.kind in ("exp", "clamp") else 4 * n * torch.finfo(dtype).eps

    def table(self, w: Tensor) -> Table:
        x = widened(w).unsqueeze(-2)
        largest = x[..., -1:].clamp(min=0)
        x = x.where(~((x < 0) & (-x <= self.rounding(w.dtype, w.shape[-1]) * largest)), 0)
        x = x + (self.eps * largest if self.relative else self.eps)
        zero = torch.zeros_like(x)
        if self.kind == "exp":
            return Table(x, *[x.exp()] * 3)
        if self.kind == "log":
            return Table(x, x.log(), 1 / x, -1 / x**2)
        if self.kind == "clamp":
            clamped = x.clamp(self.low, self.high)
            return Table(x, clamped, (clamped == x).to(x.dtype), zero)
        p = 0.5 if self.kind == "sqrt" else self.power
        slopes = p * x ** (p - 1) if p else zero
        return Table(x, x**p, slopes, p * (p - 1) * x ** (p - 2) if p not in (0, 1) else zero)
