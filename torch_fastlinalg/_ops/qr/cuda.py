"""The QR factorisation, and its gradient for small matrices."""

from typing import Any

from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..._tensors import value_rounding
from ..shared.ties import QUIET, dependence
from .cuda_plan import plan_qr


def problem(A: View, R: View, Q: View | None, taus: View | None) -> dict[str, Any]:
    """The results are dense and column-major. With `taus`, R also gets the reflectors."""
    basis = {"q": Q and Q.address, "q_columns": Q.shape[-1] if Q else 0}
    triangle = {"r": R.address, "r_rows": R.shape[-2], "taus": taus and taus.address}
    return {**A.as_problem(), "a": A, **basis, **triangle}


def factor(
    r: CudaRecorder,
    A: View,
    R: View,
    Q: View | None = None,
    taus: View | None = None,
    skip: int | None = None,
) -> None:
    with r.scope():
        A = r.flat(A)
        (batch, rows, columns), fields = A.shape, problem(A, R, Q, taus)
        plan = plan_qr(A.dtype, batch, rows, columns, fields["q_columns"], bool(skip), r.gpu)
        r.launch(plan, **fields, skip=skip)


def qr(r: CudaRecorder, results: list[View], A: View, mode: str) -> None:
    Q, R = results
    factor(r, A, R, None if mode == "r" else Q)


def geqrf(r: CudaRecorder, results: list[View], A: View) -> None:
    packed, taus = results
    factor(r, A, packed, taus=taus)


def qr_backward(
    r: CudaRecorder, results: list[View], Q: View, R: View, gQ: View | None, gR: View | None
) -> None:
    out, (rows, width) = r.flat(results[0]), Q.shape[-2:]
    given = {"q": Q, "r": R, "q_cotangent": gQ, "r_cotangent": gR}
    r.launch(
        "qr_gradient",
        **out.as_problem(),
        **{name: view and r.flat(view) for name, view in given.items()},
        q_columns=width if gQ else min(out.shape[1:]),
        dependence=dependence(Q.dtype),
        noise=QUIET * value_rounding(rows, Q.dtype),
        out=out.address,
    )
