"""The general eigenproblem on the CPU: geev."""

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from .cuda import problem


def eig(r: CpuRecorder, results: list[View], A: View) -> None:
    r.by_lapack("eig", "geev", A.shape[-2:], **problem(r, results, A))
