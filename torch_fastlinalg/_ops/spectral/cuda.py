"""V S Vᴴ: matrix functions and their gradients. See csrc/congruence/congruence.h."""

import math
from enum import IntEnum
from typing import Any

import torch

from ..._runtime.plan import SMALL
from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..._tensors import contiguous
from ..eigh.cuda import decompose
from ..matmul.cuda import Output, gemm, scaled_outer_product
from .functions import KINDS, Function


class Middle(IntEnum):
    FUNCTION = 0
    DIFFERENCES = 1


def _congruence(r: CudaRecorder, middle: Middle, V: View, out: View, **given: Any) -> None:
    def flat(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: flat(member) for name, member in value.items()}
        return r.flat(value.over(out.batch)) if isinstance(value, View) else value

    V, fields, S = flat(V), flat(given), r.flat(out.in_column_order())
    batch, n, _ = V.shape
    fields |= {"dtype": V.dtype, "batch": batch, "n": n, "middle": middle, "out": S.address}
    if n <= SMALL:
        return r.launch("congruence_by_vectors", vectors=V, **fields)
    all_terms = r.temporary(contiguous((batch, n, r.kernels.VALUE_TERMS_BYTES), torch.uint8))
    factors = r.temporary(contiguous((batch, 1, n), V.dtype.to_real()))
    fields |= {"all_terms": all_terms.address, "factors": factors.address}
    r.launch("tabulate", **fields)
    if not (cotangent := fields.get("cotangent")):
        return scaled_outer_product(r, V, factors, S)
    # An eigenvalue outside the domain fails the matrix too, and leaves NaN in the factors.
    half, failure_flag = r.matrices(V.shape, V.dtype), r.matrices((batch, 1, 1), V.dtype)
    r.copy(V.entry(0, 0), failure_flag, scales=factors.entry(0, 0))
    gemm(r, cotangent, V, half)
    gemm(r, V.mH, half, S)
    r.launch("weigh_pairs", **fields)
    gemm(r, V, S, half)
    gemm(r, half, V.mH, S, result=Output.HERMITIAN, failure_flag=failure_flag)


def _named(w: View, f: Function) -> dict[str, Any]:
    function = {
        "kind": 1 + KINDS.index(f.kind),
        "power": f.power,
        "shift": f.eps,
        "relative": f.relative,
        "rounding": f.rounding(w.dtype, w.shape[-1]),
        "low": -math.inf if f.low is None else f.low,
        "high": math.inf if f.high is None else f.high,
    }
    return {"eigenvalues": w.as_row(), "function": function}


def matrix_function(r: CudaRecorder, results: list[View], A: View, backend: str, **f: Any) -> None:
    F, *kept = results
    w, V = kept or (
        r.temporary(contiguous(A.shape[:-1], A.dtype.to_real())),
        r.matrices(A.shape, A.dtype),
    )
    decompose(r, A, w, V, r.temporary(contiguous(A.batch, torch.int32)))
    _congruence(r, Middle.FUNCTION, V, F, **_named(w, Function(**f)))


def matrix_function_backward(
    r: CudaRecorder, results: list[View], A: View, w: View, V: View, grad: View, **f: Any
) -> None:
    _congruence(r, Middle.DIFFERENCES, V, results[0], cotangent=grad, **_named(w, Function(**f)))


def _tabulated(w: View, values: View, slopes: View, **_: View | None) -> dict[str, Any]:
    return {"function": {"points": w, "values": values, "slopes": slopes}}


def tabulated(r: CudaRecorder, results: list[View], V: View, **table: View) -> None:
    _congruence(r, Middle.FUNCTION, V, results[0], **_tabulated(**table))


def tabulated_derivative(
    r: CudaRecorder, results: list[View], E: View, V: View, **table: View
) -> None:
    _congruence(r, Middle.DIFFERENCES, V, results[0], cotangent=E, **_tabulated(**table))
