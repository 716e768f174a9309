"""The inverse on the CPU: a matrix in each lane of a vector up to 32×32, and potri above."""

from typing import Any

import torch
from torch import Tensor
from torch import cholesky_inverse as _potri

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from . import reference
from .cuda import Middle


def congruence(r: CpuRecorder, middle: Middle, L: View, out: View, **fields: Any) -> None:
    L = r.flat(L)
    batch, n, _ = L.shape
    fields |= {"dtype": L.dtype, "batch": batch, "n": n, "middle": middle}
    r.in_lanes("congruence", "two substitutions", 4, (n, n), factor=L, out=out.address, **fields)


def cholesky_inverse(r: CpuRecorder, results: list[View], L: View, upper: bool) -> None:
    congruence(r, Middle.IDENTITY, L.mH if upper else L, results[0])


def by_lapack(results: list[Tensor], L: Tensor, upper: bool) -> None:
    try:
        _potri(L, upper, out=results[0])
    except torch.linalg.LinAlgError:  # A singular triangle.
        reference.cholesky_inverse(results, L, upper)
