"""The matrix exponential on the CPU: the GPU's polynomial, by gemm."""

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View


def matrix_exp(r: CpuRecorder, results: list[View], A: View) -> None:
    A = r.flat(A)
    batch, n, _ = A.shape
    r.by_lapack(
        "expm", "gemm", (n, n), dtype=A.dtype, batch=batch, n=n, a=A, out=results[0].address
    )
