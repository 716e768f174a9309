"""The QR factorisation."""

from typing import Any

from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from .cuda_plan import plan_qr


def problem(A: View, R: View, Q: View | None, taus: View | None) -> dict[str, Any]:
    """The results are dense and column-major. With `taus`, R also gets the reflectors."""
    basis = {"q": Q and Q.address, "q_columns": Q.shape[-1] if Q else 0}
    triangle = {"r": R.address, "r_rows": R.shape[-2], "taus": taus and taus.address}
    return {**A.as_problem(), "a": A, **basis, **triangle}


def factor(
    r: CudaRecorder, A: View, R: View, Q: View | None = None, taus: View | None = None
) -> None:
    with r.scope():
        A = r.flat(A)
        (batch, rows, columns), fields = A.shape, problem(A, R, Q, taus)
        r.launch(plan_qr(A.dtype, batch, rows, columns, fields["q_columns"], r.gpu), **fields)


def qr(r: CudaRecorder, results: list[View], A: View, mode: str) -> None:
    Q, R = results
    factor(r, A, R, None if mode == "r" else Q)


def geqrf(r: CudaRecorder, results: list[View], A: View) -> None:
    packed, taus = results
    factor(r, A, packed, taus=taus)
