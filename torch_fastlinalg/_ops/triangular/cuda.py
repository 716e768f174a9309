"""The triangular solves, and their gradients."""

from typing import Any

from ..._runtime.folding import Fold, distinct
from ..._runtime.plan import round_up
from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..matmul.cuda import LONGEST_RUN, Output, Part, gemm, summed_gemm
from ..shared.cuda_failures import failure_flags
from .cuda_plan import is_thin, is_worth_gathering, leaf_rows, plan_solve

MOST_FOLDED_NRHS = 2**30


def _launch(
    r: CudaRecorder, T: View, B: View, X: View, options: dict[str, bool], leaf: int = 0
) -> None:
    """The whole triangle decides the size of a `leaf`, and its halves keep that."""
    batch, n, nrhs = X.shape
    if n > (leaf := leaf or leaf_rows(X.dtype, batch, n, nrhs, r.gpu)):
        return _by_halves(r, T, B, X, leaf, **options)
    shape = {"batch": batch, "n": n, "nrhs": nrhs}
    r.launch(
        plan_solve(X.dtype, batch, n, nrhs), dtype=X.dtype, **shape, triangle=T, b=B, x=X, **options
    )


def _by_halves(
    r: CudaRecorder, T: View, B: View, X: View, leaf: int, twice: bool = False, **options: bool
) -> None:
    if twice:
        _by_halves(r, T, B, X, leaf, **options)
        return _by_halves(r, T.mH, X, X, leaf, **options | {"upper": True})
    n = X.shape[-2]
    half = round_up(n // 2, min(leaf, 128))
    early, late = ((0, half), (half, n - half))[:: -1 if options.get("upper") else 1]
    known, rest = X.narrow(1, *early), X.narrow(1, *late)
    _launch(r, T.narrow(1, *early).narrow(2, *early), B.narrow(1, *early), known, options, leaf)
    a, b, out, addend = T.narrow(1, *late).narrow(2, *early), known, rest, B.narrow(1, *late)
    if out.strides[1] > out.strides[2]:
        a, b, out, addend = b.mT, a.mT, out.mT, addend.mT
    gemm(r, a, b, out, factor=-1, addend=addend, run_terms=LONGEST_RUN)
    _launch(r, T.narrow(1, *late).narrow(2, *late), rest, rest, options, leaf)


def substitute(r: CudaRecorder, T: View, B: View, X: View, **options: bool) -> None:
    """X = T⁻¹ B, with the options of SolveProblem. A shared triangle is never copied."""
    T, (n, nrhs) = distinct(T), X.shape[-2:]
    fold = Fold(r, X.batch, T.batch)
    direct = [view.over(X.batch).as_batch() for view in (T, B, X)]
    gather = fold.count > 1 and (
        is_worth_gathering(n, nrhs) or (fold.in_place(B) and fold.in_place(X))
    )
    with r.scope():
        if (all(direct) and not gather) or fold.count * nrhs > MOST_FOLDED_NRHS:
            T, B, X = (
                flat or r.flat(view.over(X.batch))
                for flat, view in zip(direct, (T, B, X), strict=True)
            )
            return _launch(r, T, B, X, options)
        with fold.written(X) as (place, folded):
            if not (source := fold.in_place(B)):
                r.copy(B, place)
            _launch(r, r.flat(T), source or folded, folded, options)


def solve_triangular(
    r: CudaRecorder,
    results: list[View],
    A: View,
    B: View,
    upper: bool,
    left: bool,
    unitriangular: bool,
) -> None:
    (X,) = results
    if not left:
        A, B, X, upper = A.mT, B.mT, X.mT, not upper
    substitute(r, A, B, X, upper=upper, unit=unitriangular)


def cholesky_solve(r: CudaRecorder, results: list[View], B: View, L: View, upper: bool) -> None:
    substitute(r, L.mH if upper else L, B, results[0], twice=True)


def solve_triangular_backward(
    r: CudaRecorder,
    results: list[View],
    A: View,
    X: View,
    grad: View,
    upper: bool,
    left: bool,
    unitriangular: bool,
    as_torch: bool,
    **_: bool,
) -> None:
    (gA, gB), unit = results, unitriangular
    if not left:
        A, X, grad, gA, gB, upper = A.mT, X.mT, grad.mT, gA and gA.mT, gB.mT, not upper
    substitute(r, A.mH, grad, gB, upper=not upper, unit=unit)
    # NaN spreads from the first unknown that takes a step: under a unit diagonal, the second.
    first, step = (-1, -1) if upper else (0, 1)
    failure_flag = None
    if not as_torch:
        failure_flag = failure_flags(r, X.row(first + step * (unit and A.shape[-1] > 1)))
        r.copy(gB, gB, failure_flag=failure_flag)
        if unit:
            copied = failure_flags(r, X.row(first))
            r.copy(grad.row(first), gB.row(first), failure_flag=failure_flag, restores=True)
            r.copy(gB.row(first), gB.row(first), failure_flag=copied)
    if gA:
        a, b, out = (X, gB.mH, gA.mH) if upper else (gB, X.mH, gA)
        result = Output.STRICTLY_LOWER if unit else Output.LOWER
        summed_gemm(r, a, b, out, failure_flag, factor=-1, result=result)


def factor_gradient(r: CudaRecorder, L: View, G: View, gL: View, **options: Any) -> None:
    """Carries -G, a gradient of L Lᴴ, back to the factor."""
    options |= {"b_part": Part.LOWER, "factor": -1}
    gemm(r, G, L, gL, result=Output.LOWER_ONLY, **options)
    gemm(r, G.mH, L, gL, result=Output.LOWER, addend=gL, **options)


def cholesky_solve_backward(
    r: CudaRecorder,
    results: list[View],
    L: View,
    X: View,
    grad: View,
    upper: bool,
    as_torch: bool,
    **_: bool,
) -> None:
    """torch's formula takes the factor for a whole matrix."""
    gB, gL = results
    if upper:
        L, gL = L.mH, gL and gL.mH
    substitute(r, L, grad, gB, twice=True)
    failure_flag = None
    if not as_torch:  # NaN spreads from the first unknown of the second solve.
        r.copy(gB, gB, failure_flag=(failure_flag := failure_flags(r, X.row(-1))))
    if not gL:
        return
    n, nrhs = X.shape[-2:]
    if not is_thin(n, nrhs * Fold(r, X.batch, L.batch).count):
        G = r.matrices(L.shape, X.dtype)
        if as_torch:
            runs = {"run_terms": LONGEST_RUN}
            summed_gemm(r, gB, X.mH, G, None, result=Output.LOWER_ONLY, **runs)
            summed_gemm(r, X, gB.mH, G, None, result=Output.HERMITIAN, addend=G, **runs)
            return gemm(r, G, L, gL, factor=-1, **runs)
        summed_gemm(r, gB, X.mH, G, failure_flag)
        return factor_gradient(r, L, G, gL, failure_flag=failure_flags(r, L.diagonal()))
    # (gB Xᴴ + X gBᴴ) L is [gB X] times the adjoint of Lᴴ [X gB].
    shape = (*X.shape[:-1], 3 * nrhs)
    sides = r.matrices(shape, X.dtype)
    for i, side in enumerate((gB, X, gB)):
        r.copy(side, sides.narrow(-1, i * nrhs, nrhs))
    images = r.matrices((*X.shape[:-1], 2 * nrhs), X.dtype)
    fold = Fold(r, X.batch, L.batch)
    with r.scope(), fold.written(images) as (_place, folded):
        swapped = fold.read(sides.narrow(-1, nrhs, 2 * nrhs))
        gemm(r, r.flat(L).mH, swapped, folded, a_part=Part.FULL if as_torch else Part.UPPER)
    both = sides.narrow(-1, 0, 2 * nrhs)
    result = Output.FULL if as_torch else Output.LOWER
    summed_gemm(r, both, images.mH, gL, failure_flag, factor=-1, result=result)
