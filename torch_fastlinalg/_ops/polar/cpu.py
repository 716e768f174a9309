"""The polar decomposition on the CPU: in the lanes of a vector up to 32×32, and gesdd above."""

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from .cuda import problem


def polar(r: CpuRecorder, results: list[View], A: View, special: bool, **_: str) -> None:
    fields = problem(r, results, A, special)
    r.in_lanes_or_by_lapack(
        "polar", "one-sided Jacobi", "gesdd", 50, A.shape[-2:], always_in_lanes=True, **fields
    )
