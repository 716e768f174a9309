"""The update: see csrc/cholesky/update.cu."""

from typing import Any

from ..._runtime.plan import Plan
from ..._runtime.recorder import CudaRecorder, Recorder
from ..._runtime.view import View

_PLAN = Plan("native", "cholesky_update", "rotations, a lane per row, in one pass over the factor")


def problem(
    r: Recorder, results: list[View], L: View, V: View, downdate: bool, upper: bool
) -> dict[str, Any]:
    factor, info = results
    L, V = (r.flat(view.over(factor.batch)) for view in (L.mH if upper else L, V))
    batch, n, vectors = V.shape
    operands = {"l": L, "v": V, "factor": r.flat(factor.mH if upper else factor)}
    shape = {"dtype": L.dtype, "batch": batch, "n": n, "vectors": vectors}
    return {**shape, **operands, "info": info.address, "downdate": downdate}


def cholesky_update(r: CudaRecorder, results: list[View], **arguments: Any) -> None:
    if results[0].numel():
        r.launch(_PLAN, **problem(r, results, **arguments))
