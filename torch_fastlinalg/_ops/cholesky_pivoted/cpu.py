"""The pivoted factor on the CPU, at any size: see csrc/cpu/pivoted.cpp."""

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from .cuda import problem


def cholesky_pivoted(
    r: CpuRecorder, results: list[View], A: View, tol: float | None, **_: object
) -> None:
    shape = results[0].shape[-2:]
    r.by_columns("pivoted", "left-looking", shape, min(shape), **problem(r, results, A, tol))
