"""The polar decomposition on the CPU up to 32×32, with a matrix in each lane of a vector."""

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from .cuda import problem


def polar(r: CpuRecorder, results: list[View], A: View, special: bool, **_: str) -> None:
    r.in_lanes("polar", "one-sided Jacobi", 50, A.shape[-2:], **problem(r, results, A, special))
