"""LU on the CPU: a matrix in each lane of a vector up to 32×32, and getrf above."""

import math
from typing import Any

from torch import Tensor

from ..._runtime.declaration import fits_lanes
from ..._runtime.plan import SMALL
from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View


def _launch(r: CpuRecorder, A: View, **fields: Any) -> None:
    A = r.flat(A)
    shape = A.shape[1], max(A.shape[2], fields["solve"]["nrhs"] if "solve" in fields else 0)
    fields |= {**A.as_problem(), "a": A}
    if max(shape) > SMALL:  # getrf gains little from threads of its own until it is large.
        return r.by_lapack("lu", "getrf", shape, 1000, **fields)
    r.in_lanes_or_by_lapack("lu", "right-looking", "getrf", 4, shape, **fields)


def _system(r: CpuRecorder, B: View, X: View, left: bool, adjoint: bool) -> dict[str, Any]:
    b, x = (r.flat(M.over(X.batch) if left else M.over(X.batch).mH) for M in (B, X))
    return {"nrhs": x.shape[-1], "b": b, "x": x, "adjoint": adjoint == left}


def lu_factor(r: CpuRecorder, results: list[View], A: View, strict: bool = True, **_: bool) -> None:
    LU, pivots, info = results
    _launch(r, A, factors=LU.address, pivots=pivots.address, info=info.address, strict=strict)


def supports_lu_solve(LU: Tensor, B: Tensor, **_: Any) -> bool:
    """ATen's path solves once by large factors that a batch shares."""
    return fits_lanes(LU=LU, B=B) or LU.shape[:-2] == B.shape[:-2]


def lu_solve(
    r: CpuRecorder, results: list[View], LU: View, pivots: View, B: View, left: bool, adjoint: bool
) -> None:
    (X,) = results
    known = r.flat(pivots.as_row().mT.over(X.batch))
    _launch(r, LU.over(X.batch), known_pivots=known, solve=_system(r, B, X, left, adjoint))


def supports_solve(A: Tensor, B: Tensor, **_: bool) -> bool:
    """Each matrix must have right-hand sides of its own, or be factored again for them."""
    shared = math.prod(B.shape[:-2]) == 1 and B.dim() <= A.dim()
    return (shared or A.shape[:-2] == B.shape[:-2]) and B.numel() > 0


def solve(
    r: CpuRecorder,
    results: list[View],
    A: View,
    B: View,
    left: bool,
    strict: bool = True,
    **_: bool,
) -> None:
    X, *kept, info = results
    fields = {name: x.address for name, x in zip(("factors", "pivots"), kept, strict=False)}
    _launch(r, A, **fields, info=info.address, strict=strict, solve=_system(r, B, X, left, False))


def inv(r: CpuRecorder, results: list[View], A: View, strict: bool = True, **_: bool) -> None:
    X, info = results
    _launch(r, A, info=info.address, strict=strict, solve={"nrhs": A.shape[-1], "x": r.flat(X)})


def scaled_inverse(
    r: CpuRecorder, results: list[View], LU: View, pivots: View, scale: View, **_: View
) -> None:
    solve = {"nrhs": LU.shape[-1], "x": r.flat(results[0]), "scale": r.flat(scale.as_matrices())}
    _launch(r, LU, known_pivots=r.flat(pivots.as_row().mT), solve=solve)


def _addresses(results: list[Any]) -> dict[str, int]:
    names = ("signs", "logarithms") if results[1:] else ("values",)
    return {name: view.address for name, view in zip(names, results, strict=False)}


def determinants(r: CpuRecorder, results: list[View], A: View) -> None:
    """Of `det`, or of `slogdet`, which has two results and perhaps the factors."""
    fields = {name: x.address for name, x in zip(("factors", "pivots"), results[2:], strict=False)}
    _launch(r, A, determinants=_addresses(results), **fields)
