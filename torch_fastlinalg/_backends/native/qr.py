"""The QR factorisation."""

from ..._plan.cpu import plan_lanes
from ..._plan.qr import plan_qr
from .recorder import Recorder
from .view import View


def factor(r: Recorder, A: View, R: View, Q: View | None = None, taus: View | None = None) -> None:
    """The results are dense and column-major. With `taus`, R also gets the reflectors."""
    with r.scope():
        A = r.flat(A)
        (batch, rows, columns), q_columns = A.shape, Q.shape[-1] if Q else 0
        if r.target.vector_bytes:
            plan = plan_lanes("qr", rows, columns, r.target)
        else:
            plan = plan_qr(A.dtype, batch, rows, columns, q_columns, r.gpu)
        r.launch(
            plan,
            **A.as_problem(),
            a=A,
            r=R.address,
            r_rows=R.shape[-2],
            q=Q and Q.address,
            q_columns=q_columns,
            taus=taus and taus.address,
        )


def qr(r: Recorder, results: list[View], A: View, mode: str) -> None:
    Q, R = results
    factor(r, A, R, None if mode == "r" else Q)


def geqrf(r: Recorder, results: list[View], A: View) -> None:
    packed, taus = results
    factor(r, A, packed, taus=taus)
