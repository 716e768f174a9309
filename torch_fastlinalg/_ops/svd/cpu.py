"""The SVD on the CPU: a matrix in each lane of a vector up to 32×32, and gesdd above."""

from typing import Any

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from .cuda import problem


def svd(r: CpuRecorder, results: list[Any], A: View, full_matrices: bool, **_: object) -> None:
    U, S, Vh, info = results
    fields = problem(r.flat(A), U, S, Vh, info, full_matrices)
    r.in_lanes_or_by_lapack(
        "svd", "one-sided Jacobi", "gesdd", 50, A.shape[-2:], always_in_lanes=True, **fields
    )


def svdvals(r: CpuRecorder, results: list[View], A: View, **_: object) -> None:
    S, info = results
    svd(r, [None, S, None, info], A, False)
