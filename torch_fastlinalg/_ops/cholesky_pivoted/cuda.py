"""The pivoted factor: see csrc/cholesky/pivoted.cu."""

from typing import Any

from ..._runtime.plan import Plan, ceil_div, round_up
from ..._runtime.recorder import CudaRecorder, Recorder
from ..._runtime.target import Gpu
from ..._runtime.view import View
from ..._tensors import default_tolerance


def _pivoting_group(batch: int, n: int, gpu: Gpu) -> int:
    """A group's meeting costs more than a second row for each thread."""
    return max(1, min(gpu.multiprocessors // batch, n // 256)) if n > 1024 else 1


def _plan(batch: int, n: int, gpu: Gpu) -> Plan:
    group_size = _pivoting_group(batch, n, gpu)
    threads = min(1024, round_up(ceil_div(n, group_size), 32) or 32)
    algorithm = (
        f"left-looking, a thread per row, in {group_size} block{'s' * (group_size > 1)} per matrix"
    )
    settings = {"threads": threads, "group_size": group_size}
    return Plan(
        "native", "cholesky_pivoted", algorithm, settings=settings, cooperative=group_size > 1
    )


def problem(r: Recorder, results: list[View], A: View, tol: float | None) -> dict[str, Any]:
    A = r.flat(A)
    (batch, n, _), names = A.shape, ("factor", "pivots", "ranks", "info")
    addresses = {name: view.address for name, view in zip(names, results, strict=True)}
    shape = {"dtype": A.dtype, "batch": batch, "n": n, "width": results[0].shape[-1]}
    tolerance = default_tolerance(n, A.dtype) if tol is None else tol
    return {**shape, **addresses, "a": A, "tolerance": tolerance}


def cholesky_pivoted(
    r: CudaRecorder, results: list[View], A: View, tol: float | None, **_: object
) -> None:
    fields = problem(r, results, A, tol)
    r.launch(_plan(fields["batch"], fields["n"], r.gpu), **fields)
