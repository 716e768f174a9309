"""The solves on the CPU: a matrix in each lane of a vector up to 32×32, and trsm above."""

import math
from typing import Any

from torch import Tensor

from ..._runtime.declaration import fits_lanes
from ..._runtime.folding import distinct
from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View


def supports(T: Tensor, B: Tensor) -> bool:
    """ATen's path solves once by a large triangle that a batch shares."""
    is_shared = math.prod(T.shape[:-2]) < math.prod(B.shape[:-2]) or not all(T.stride())
    return fits_lanes(T=T, B=B) or not is_shared


def _substitute(r: CpuRecorder, T: View, B: View, X: View, **options: bool) -> None:
    T, B, X = (r.flat(view.over(X.batch)) for view in (distinct(T), B, X))
    batch, n, nrhs = X.shape
    problem: dict[str, Any] = {"dtype": X.dtype, "batch": batch, "n": n, "nrhs": nrhs, **options}
    r.in_lanes_or_by_lapack(
        "solve", "substitution", "trsm", 2, (n, max(n, nrhs)), **problem, triangle=T, b=B, x=X
    )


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


def supports_backward(A: Tensor, X: Tensor, unitriangular: bool, as_torch: bool, **_: Any) -> bool:
    """The formula uses the lanes, but its calls cost as much as 500 small matrices here."""
    few = math.prod(X.shape[:-2]) <= 512 or not fits_lanes(A=A, X=X)
    return few and A.shape[:-2] == X.shape[:-2] and not (unitriangular or as_torch)


def solve_triangular_backward(
    r: CpuRecorder,
    results: list[Any],
    A: View,
    X: View,
    grad: View,
    upper: bool,
    left: bool,
    **_: bool,
) -> None:
    given = {
        "triangle": A,
        "x": X,
        "cotangent": grad,
        "of_triangle": results[0],
        "of_b": results[1],
    }
    views = {name: r.flat(view if left else view.mT) for name, view in given.items() if view}
    batch, n, nrhs = views["x"].shape
    problem = {"dtype": X.dtype, "batch": batch, "n": n, "nrhs": nrhs, "upper": upper == left}
    r.by_lapack("solve_gradient", "trsm", (n, max(n, nrhs)), **problem, **views)
