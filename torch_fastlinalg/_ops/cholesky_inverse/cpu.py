"""The inverse on the CPU: a matrix in each lane of a vector up to 32×32, and potri above."""

from typing import Any

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from .cuda import Middle


def congruence(r: CpuRecorder, middle: Middle, L: View, out: View, **fields: Any) -> None:
    L = r.flat(L)
    batch, n, _ = L.shape
    fields |= {"dtype": L.dtype, "batch": batch, "n": n, "middle": middle}
    routine = "potri" if middle is Middle.IDENTITY else "trsm"
    r.in_lanes_or_by_lapack(
        "congruence", "two substitutions", routine, 4, (n, n), factor=L, out=out.address, **fields
    )


def cholesky_inverse(r: CpuRecorder, results: list[View], L: View, upper: bool) -> None:
    congruence(r, Middle.IDENTITY, L.mH if upper else L, results[0])
