"""The gradients of LU and of the solves, as their formulas in derivatives.py and op.py."""

from typing import Any

from ..._runtime.folding import Fold
from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..._tensors import contiguous
from ..matmul.cuda import Output, Part, gemm, summed_gemm
from ..shared.cuda_failures import failure_flags
from ..triangular.cuda import substitute
from .cuda import flat_factors, lu_solve, permute


def _unit_lower(r: CudaRecorder, square: View) -> View:
    L, U = (r.temporary(contiguous(square.shape, square.dtype)) for _ in "LU")
    r.launch("unpack_lu", **square.as_problem(), factors=square, l=L.address, u=U.address)
    return L


def lu_backward(
    r: CudaRecorder,
    results: list[View],
    L: View,
    U: View,
    pivots: View,
    gL: View,
    gU: View,
    as_torch: bool,
) -> None:
    factors, gA = flat_factors(r, L, pivots), r.flat(results[0])
    (_, rows, columns), n = gA.shape, min(gA.shape[1:])
    F = r.matrices(gA.shape, gA.dtype)
    lower, upper = (factors.LU, r.flat(gL)), (r.flat(U), r.flat(gU))
    L, gL, U, gU, leading = (x.narrow(1, 0, n).narrow(2, 0, n) for x in (*lower, *upper, F))
    if rows > n:
        below, given, rest = (x.narrow(1, n, rows - n) for x in (*lower, F))
        substitute(r, U, given.mH, rest.mH, upper=True)
        addend, gU = gU, r.matrices(gU.shape, F.dtype)
        gemm(r, below.mH, rest, gU, factor=-1, addend=addend)
    elif columns > n:
        beside, given, rest = (x.narrow(2, n, columns - n) for x in (*upper, F))
        substitute(r, L.mH, given, rest, upper=True, unit=True)
        addend, gL = gL, r.matrices(gL.shape, F.dtype)
        gemm(r, rest, beside.mH, gL, factor=-1, addend=addend)
    triangles = {"a_part": Part.UPPER, "b_part": Part.LOWER}
    with r.scope():
        gemm(r, _unit_lower(r, L).mH, gL, leading, result=Output.STRICTLY_LOWER, **triangles)
    gemm(r, U, gU.mH, leading.mH, result=Output.LOWER_ONLY, **triangles)
    substitute(r, U, leading.mH, leading.mH, upper=True)
    substitute(r, L.mH, leading, leading, upper=True, unit=True)
    permute(r, factors, F, gA, True)
    if not as_torch:
        r.copy(gA, gA, failure_flag=failure_flags(r, factors.LU))


def lu_solve_backward(
    r: CudaRecorder,
    results: list[View],
    LU: View,
    pivots: View,
    X: View,
    grad: View,
    left: bool,
    adjoint: bool,
    as_torch: bool,
    **_: bool,
) -> None:
    gLU, gB = results
    failure_flag = None if as_torch else failure_flags(r, X)
    if not gLU:
        lu_solve(r, [gB], LU, pivots, grad, left, not adjoint)
    elif left:
        _both_gradients(r, gLU, gB, LU, pivots, X, grad, adjoint, failure_flag)
    else:
        _both_gradients(r, gLU, gB.mH, LU, pivots, X.mH, grad.mH, not adjoint, failure_flag)
    if failure_flag:
        r.copy(gB, gB, failure_flag=failure_flag)


def _both_gradients(
    r: CudaRecorder,
    gLU: View,
    gB: View,
    LU: View,
    pivots: View,
    X: View,
    grad: View,
    adjoint: bool,
    failure_flag: View | None,
) -> None:
    fold, factors, gLU = Fold(r, X.batch, LU.batch), flat_factors(r, LU, pivots), r.flat(gLU)
    unused = failure_flag and failure_flags(r, fold.read(X))
    LU, X, grad = factors.LU, fold.read(X, failure_flag), fold.read(grad, failure_flag)
    a, La, Ub = (r.matrices(X.shape, X.dtype) for _ in range(3))
    with fold.written(gB) as (_, folded):
        if adjoint:
            permute(r, factors, grad, Ub, False)
            substitute(r, LU, Ub, Ub, unit=True)
            substitute(r, LU, Ub, b := folded, upper=True)
            permute(r, factors, X, a, False)
            gemm(r, _unit_lower(r, LU).mH, a, La, a_part=Part.UPPER)
        else:
            substitute(r, LU.mH, grad, La)
            substitute(r, LU.mH, La, a, upper=True, unit=True)
            permute(r, factors, a, folded, True)
            gemm(r, LU, b := X, Ub, a_part=Part.UPPER)
    gemm(r, a, Ub.mH, gLU, factor=-1, result=Output.STRICTLY_LOWER, failure_flag=unused)
    gemm(r, b, La.mH, gLU.mH, factor=-1, result=Output.LOWER_ONLY, failure_flag=unused)


def solve_backward(
    r: CudaRecorder,
    results: list[View],
    LU: View,
    pivots: View,
    X: View,
    grad: View,
    left: bool,
    as_torch: bool,
    **_: Any,
) -> None:
    gA, gB = results
    lu_solve(r, [gB], LU, pivots, grad, left, True)
    failure_flag = None if as_torch else failure_flags(r, X)
    if failure_flag:
        r.copy(gB, gB, failure_flag=failure_flag)
    if gA:
        a, b = (gB, X.mH) if left else (X.mH, gB)
        summed_gemm(r, a, b, gA, failure_flag, factor=-1)
