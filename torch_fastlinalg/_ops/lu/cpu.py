"""LU on the CPU: a matrix in each lane of a vector up to 32×32, and getrf above."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.linalg import lu_factor_ex as _getrf

from ..._runtime.declaration import fits_lanes
from ..._runtime.plan import SMALL
from ..._runtime.recorder import CpuRecorder
from ..._runtime.target import CpuTarget, cpu_target
from ..._runtime.view import View
from ..._tensors import column_major, contiguous
from . import reference


def _launch(r: CpuRecorder, A: View, **fields: Any) -> None:
    A = r.flat(A)
    r.in_lanes("lu", "right-looking", 4, A.shape[1:], **A.as_problem(), a=A, **fields)


def _system(r: CpuRecorder, B: View, X: View, left: bool, adjoint: bool) -> dict[str, Any]:
    b, x = (r.flat(M.over(X.batch) if left else M.over(X.batch).mH) for M in (B, X))
    return {"nrhs": x.shape[-1], "b": b, "x": x, "adjoint": adjoint == left}


def lu_factor(r: CpuRecorder, results: list[View], A: View, strict: bool = True, **_: bool) -> None:
    LU, pivots, info = results
    _launch(r, A, factors=LU.address, pivots=pivots.address, info=info.address, strict=strict)


def supports_lu_solve(LU: Tensor, B: Tensor, **_: Any) -> bool:
    return fits_lanes(LU=LU, B=B)


def lu_solve(
    r: CpuRecorder, results: list[View], LU: View, pivots: View, B: View, left: bool, adjoint: bool
) -> None:
    (X,) = results
    known = r.flat(pivots.as_row().mT.over(X.batch))
    _launch(r, LU.over(X.batch), known_pivots=known, solve=_system(r, B, X, left, adjoint))


def supports_solve(A: Tensor, B: Tensor, **_: bool) -> bool:
    """Each matrix must have right-hand sides of its own, or be factored again for them."""
    shared = math.prod(B.shape[:-2]) == 1 and B.dim() <= A.dim()
    return (shared or A.shape[:-2] == B.shape[:-2]) and B.numel() > 0 and fits_lanes(A=A, B=B)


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


def supports_scaled_inverse(A: Tensor, **_: Tensor) -> bool:
    return A.shape[-1] <= SMALL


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


@functools.lru_cache
def _product(target: CpuTarget, dtype: torch.dtype, batch: int, n: int, results: int) -> Any:
    r = CpuRecorder(target)
    LU = r.buffer(column_major((batch, n, n), dtype))
    pivots, *wanted = (r.buffer(contiguous([batch], dtype)) for _ in range(1 + results))
    fields = {"dtype": dtype, "batch": batch, "n": n, "a": LU, "pivots": pivots and pivots.address}
    r.by_columns("determinants", "a product", (n, 1), 0, **fields, **_addresses(wanted))
    return r.program


def determinants_by_lapack(results: list[Tensor], A: Tensor) -> None:
    if not (target := cpu_target()):
        return (reference.slogdet if results[1:] else reference.det)(results, A)
    if results[2:]:
        LU, pivots, _ = _getrf(A, out=(*results[2:], A.new_empty(0, dtype=torch.int32)))
    else:  # A row-major matrix is the transpose that LAPACK would otherwise be given.
        LU, pivots, _ = _getrf(A.mT if A.is_contiguous() else A)
    program = _product(target, A.dtype, A.shape[:-2].numel(), A.shape[-1], len(results[:2]))
    program.run(target.current_stream(0), [0, *(x.data_ptr() for x in (LU, pivots, *results[:2]))])
