"""The QR factorisation, and its gradients."""

from functools import partial
from typing import Any

from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..._tensors import value_rounding
from ..matmul.cuda import LONGEST_RUN, Output, gemm
from ..shared.ties import QUIET, dependence
from ..triangular.cuda import substitute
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


def qr_backward_as_torch(
    r: CudaRecorder, results: list[View], Q: View, R: View, gQ: View | None, gR: View | None
) -> None:
    """As its formula in derivatives.py. The result is formed as its adjoint."""
    out, M = results[0].mH, r.matrices(R.shape, R.dtype)
    multiply = partial(gemm, r, run_terms=LONGEST_RUN * (Q.shape[-1] >= 512))
    if gR:
        multiply(R, gR.mH, M, result=Output.LOWER_ONLY if gQ else Output.HERMITIAN)
    if gQ:
        multiply(gQ.mH, Q, M, result=Output.HERMITIAN, factor=-1, addend=gR and M)
    multiply(M, Q.mH, out, addend=gQ and gQ.mH)
    substitute(r, R, out, out, upper=True)
