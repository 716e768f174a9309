"""The eigendecomposition."""

from ..._plan import plan_eigh
from .recorder import Recorder
from .view import View


def decompose(r: Recorder, A: View, w: View, V: View | None, info: View) -> None:
    with r.scope():
        A = r.flat(A)
        batch, n, _ = A.shape
        plan = plan_eigh(A.dtype, batch, n, r.target, V is not None)
        for first in range(0, batch, plan.chunk or batch):
            count = min(plan.chunk or batch, batch - first)
            outputs = {
                name: view and view.address + first * each * view.dtype.itemsize
                for name, view, each in (("values", w, n), ("vectors", V, n * n), ("info", info, 1))
            }
            r.launch(plan, dtype=A.dtype, batch=count, n=n, a=A.narrow(0, first, count), **outputs)


def eigh(r: Recorder, results: list[View], A: View, UPLO: str, *_: object) -> None:
    w, V, info = results
    decompose(r, A.mH if UPLO in "Uu" else A, w, V, info)
