"""The triangular solves, and their gradients."""

from typing import Any

from ..._plan import plan_solve
from ..._plan.cpu import plan_lanes
from ..._plan.solve import is_thin, is_worth_gathering
from .failures import failure_flags
from .folding import Fold, distinct
from .product import Part, Result, product, summed_gemm
from .recorder import Recorder
from .view import View

_MOST_FOLDED_NRHS = 2**30


def _launch(r: Recorder, T: View, B: View, X: View, options: dict[str, bool]) -> None:
    batch, n, nrhs = X.shape
    shape = {"batch": batch, "n": n, "nrhs": nrhs}
    if r.target.vector_bytes:
        plan = plan_lanes("solve", n, max(n, nrhs), r.target)
    else:
        plan = plan_solve(batch, n, nrhs)
    r.launch(plan, dtype=X.dtype, **shape, triangle=T, b=B, x=X, **options)


def substitute(r: Recorder, T: View, B: View, X: View, **options: bool) -> None:
    """X = T⁻¹ B, with the options of SolveProblem. A shared triangle is never copied."""
    T, (n, nrhs) = distinct(T), X.shape[-2:]
    fold = Fold(r, X.batch, T.batch)
    direct = [view.over(X.batch).as_batch() for view in (T, B, X)]
    free = fold.in_place(B) and fold.in_place(X)
    gather = fold.count > 1 and (free or is_worth_gathering(n, nrhs)) and not r.target.vector_bytes
    with r.scope():
        if (all(direct) and not gather) or fold.count * nrhs > _MOST_FOLDED_NRHS:
            T, B, X = (r.flat(view.over(X.batch)) for view in (T, B, X))
            return _launch(r, T, B, X, options)
        with fold.written(X) as (place, folded):
            if not (source := fold.in_place(B)):
                r.copy(B, place)
            _launch(r, r.flat(T), source or folded, folded, options)


def solve_triangular(
    r: Recorder, results: list[View], A: View, B: View, upper: bool, left: bool, unit: bool
) -> None:
    (X,) = results
    if not left:
        A, B, X, upper = A.mT, B.mT, X.mT, not upper
    substitute(r, A, B, X, upper=upper, unit=unit)


def cholesky_solve(r: Recorder, results: list[View], B: View, L: View, upper: bool) -> None:
    substitute(r, L.mH if upper else L, B, results[0], twice=True)


def solve_triangular_backward(
    r: Recorder,
    results: list[View],
    A: View,
    X: View,
    grad: View,
    upper: bool,
    left: bool,
    unit: bool,
    _: bool,
    as_torch: bool,
) -> None:
    gA, gB = results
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
        result = Result.STRICTLY_LOWER if unit else Result.LOWER
        summed_gemm(r, a, b, out, failure_flag, factor=-1, result=result)


def factor_gradient(r: Recorder, L: View, G: View, gL: View, **options: Any) -> None:
    """Carries -G, a gradient of L Lᴴ, back to the factor."""
    options |= {"b_part": Part.LOWER, "factor": -1}
    product(r, G, L, gL, result=Result.LOWER_ONLY, **options)
    product(r, G.mH, L, gL, result=Result.LOWER, addend=gL, **options)


def cholesky_solve_backward(
    r: Recorder, results: list[View], L: View, X: View, grad: View, upper: bool, _: bool
) -> None:
    gB, gL = results
    if upper:
        L, gL = L.mH, gL and gL.mH
    substitute(r, L, grad, gB, twice=True)
    failure_flag = failure_flags(
        r, X.row(-1)
    )  # NaN spreads from the first unknown of the second solve.
    r.copy(gB, gB, failure_flag=failure_flag)
    if not gL:
        return
    n, nrhs = X.shape[-2:]
    if not is_thin(n, nrhs * Fold(r, X.batch, L.batch).count):
        G = r.matrices(L.shape, X.dtype)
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
        product(r, r.flat(L).mH, swapped, folded, a_part=Part.UPPER)
    both = sides.narrow(-1, 0, 2 * nrhs)
    summed_gemm(r, both, images.mH, gL, failure_flag, factor=-1, result=Result.LOWER)
