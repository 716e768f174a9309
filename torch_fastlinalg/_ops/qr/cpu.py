"""QR on the CPU: a matrix in each lane of a vector up to 32×32, and geqrf above."""

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from .cuda import problem


def _factor(
    r: CpuRecorder, A: View, R: View, Q: View | None = None, taus: View | None = None
) -> None:
    fields = problem(r.flat(A), R, Q, taus)
    r.in_lanes_or_by_lapack(
        "qr", "Householder", "geqrf", 5, A.shape[-2:], always_in_lanes=True, **fields
    )


def qr(r: CpuRecorder, results: list[View], A: View, mode: str) -> None:
    Q, R = results
    _factor(r, A, R, None if mode == "r" else Q)


def geqrf(r: CpuRecorder, results: list[View], A: View) -> None:
    packed, taus = results
    _factor(r, A, packed, taus=taus)
