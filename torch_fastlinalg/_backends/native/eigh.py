"""The eigendecomposition."""

from typing import Any

from ..._plan import plan_eigh
from ..._plan.cpu import plan_lanes
from ..._tensors import contiguous, subset_range
from .recorder import Recorder
from .view import View


def decompose(r: Recorder, A: View, w: View, V: View | None, info: View, first: int = 0) -> None:
    """Fills the dense w and V with the eigenpairs from the given one on."""
    with r.scope():
        A = r.flat(A)
        (batch, n, _), count = A.shape, w.shape[-1]
        plan = plan_eigh(A.dtype, batch, n, r.target, V is not None, range(first, first + count))
        if count < n and "wanted" not in plan.settings:
            values = r.temporary(contiguous((*w.shape[:-1], n), w.dtype))
            vectors = V and r.matrices((*V.shape[:-1], n), V.dtype)
            decompose(r, A, values, vectors, info)
            for whole, part in ((values, w), (vectors, V)):
                if whole and part:
                    r.copy(whole.narrow(-1, first, count), part)
            return
        sizes = ("values", w, count), ("vectors", V, n * count), ("info", info, 1)
        for done in range(0, batch, plan.chunk or batch):
            chunk = A.narrow(0, done, min(plan.chunk or batch, batch - done))
            outputs = {
                name: view and view.address + done * each * view.dtype.itemsize
                for name, view, each in sizes
            }
            r.launch(plan, dtype=A.dtype, batch=chunk.shape[0], n=n, a=chunk, **outputs)


def eigh(r: Recorder, results: list[View], A: View, UPLO: str, *options: Any) -> None:
    w, V, info = results
    first, _ = subset_range(A.shape[-1], *options[-2:])
    A = A.mH if UPLO in "Uu" else A
    if not r.target.vector_bytes:
        return decompose(r, A, w, V, info, first)
    A, n = r.flat(A), A.shape[-1]
    problem = {"dtype": A.dtype, "batch": A.shape[0], "n": n, "first": first, "width": w.shape[-1]}
    outputs = {"values": w.address, "vectors": V and V.address, "info": info.address}
    r.launch(plan_lanes("eigh", n, n, r.target), a=A, **problem, **outputs)
