"""The solves on the CPU up to 32×32, with a matrix in each lane of a vector."""

from ..._runtime.folding import distinct
from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View


def _substitute(r: CpuRecorder, T: View, B: View, X: View, **options: bool) -> None:
    T, B, X = (r.flat(view.over(X.batch)) for view in (distinct(T), B, X))
    batch, n, nrhs = X.shape
    problem = {"dtype": X.dtype, "batch": batch, "n": n, "nrhs": nrhs, **options}
    r.in_lanes("solve", "substitution", 2, (n, max(n, nrhs)), **problem, triangle=T, b=B, x=X)


def solve_triangular(
    r: CpuRecorder,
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
    _substitute(r, A, B, X, upper=upper, unit=unitriangular)


def cholesky_solve(r: CpuRecorder, results: list[View], B: View, L: View, upper: bool) -> None:
    _substitute(r, L.mH if upper else L, B, results[0], twice=True)
