"""The polar decomposition on the CPU up to 32×32, with a matrix in each lane of a vector."""

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View


def polar(r: CpuRecorder, results: list[View], A: View, special: bool, **_: str) -> None:
    (U, H, info), A = results, r.flat(A)
    fields = {"a": A, "special": special, "u": U.address, "h": H.address, "info": info.address}
    r.in_lanes("polar", "one-sided Jacobi", 50, A.shape[-2:], **A.as_problem(), **fields)
