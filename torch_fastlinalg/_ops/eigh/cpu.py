"""eigh on the CPU: a matrix in each lane of a vector up to 32×32, and syevd above."""

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from ..shared.cuda_gaps import Basis, gap_problem


def eigh(
    r: CpuRecorder, results: list[View], A: View, UPLO: str, subset_lo: int, **_: object
) -> None:
    (w, V, info), A, n = results, r.flat(A.mH if UPLO in "Uu" else A), A.shape[-1]
    problem = {"dtype": A.dtype, "batch": A.shape[0], "n": n, "a": A, "info": info.address}
    problem |= {"first": subset_lo % n, "width": w.shape[-1], "values": w.address}
    problem |= {"vectors": V and V.address}
    method = "Householder and implicit QL"
    r.in_lanes_or_by_lapack("eigh", method, "syevd", 20, (n, n), always_in_lanes=True, **problem)


def supports_backward(as_torch: bool, **_: object) -> bool:
    return not as_torch


def eigh_backward(
    r: CpuRecorder,
    results: list[View],
    w: View,
    V: View,
    gw: View | None,
    gV: View | None,
    broadening: float,
    **_: bool,
) -> None:
    basis = Basis(r.flat(V), gV and r.flat(gV)).as_field()
    out = r.flat(results[0].in_column_order())
    problem = gap_problem(r, w, gw, V, broadening=broadening, left=basis, out=out)
    r.by_lapack("eigh_gradient", "gemm", V.shape[-2:], **problem)
