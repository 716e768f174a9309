"""LU and what stands on it: see csrc/lu/lu.h.

For a matrix that fits on an SM, each op is one launch. Above, the factorisation is LAPACK's getrf
in nested blocks.
"""

import math
from typing import Any, NamedTuple

import torch

from ..._runtime.folding import Fold
from ..._runtime.plan import SMALL, Plan, round_up
from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..._tensors import broadcast_shapes, contiguous
from ..matmul.cuda import gemm
from ..triangular.cuda import MOST_FOLDED_NRHS, substitute
from ..triangular.cuda_plan import TILES
from . import cuda_plan
from .cuda_plan import panel_width, plan_fused, plan_panel


class Factors(NamedTuple):
    LU: View
    pivots: View  # As columns.
    info: View | None = None  # Dense. Where it is given and not 0, solutions are NaN.


def _is_small(A: View) -> bool:
    return max(A.shape[-2:]) <= SMALL


def _fused_plan(r: CudaRecorder, A: View, nrhs: int = 0, factored: bool = False) -> Plan | None:
    rows, columns = A.shape[-2:]
    return plan_fused(A.dtype, math.prod(A.batch), rows, columns, nrhs, factored, r.gpu)


def _fused(r: CudaRecorder, A: View, **fields: Any) -> bool:
    """Launches a SmallLu, if a kernel takes it."""
    nrhs = fields["solve"]["nrhs"] if "solve" in fields else 0
    if plan := _fused_plan(r, A, nrhs, "known_pivots" in fields):
        A = r.flat(A)
        r.launch(plan, **A.as_problem(), a=A, **fields)
    return plan is not None


def _integers(r: CudaRecorder, *shape: int) -> View:
    return r.temporary(contiguous(shape, torch.int32))


def _block(A: View, rows: range, columns: range) -> View:
    return A.narrow(1, rows.start, len(rows)).narrow(2, columns.start, len(columns))


def _factor_copy(r: CudaRecorder, A: View, pivots: View, info: View, strict: bool) -> View:
    """Returns the factors, which lie row by row in the workspace."""
    A = r.flat(A)
    (batch, rows, columns), count = A.shape, min(A.shape[1:])
    width = panel_width(A.dtype, rows, r.gpu)
    padded = r.temporary(contiguous((batch, rows, round_up(columns, width)), A.dtype))
    r.launch(
        "copy_tiles",
        **A.as_problem(),
        source=A,
        target=padded,
        target_columns=padded.shape[-1],
    )
    LU = padded.narrow(2, 0, columns)
    fields = {
        **A.as_problem(),
        "a": LU,
        "pivots": pivots.address,
        "info": info.address,
        "strict": strict,
    }

    def factor(part: range, widths: tuple[int, ...]) -> None:
        step, *inner = widths
        for first in range(part.start, min(part.stop, count), step):
            done, end = (
                range(first, min(first + step, part.stop, count)),
                min(first + step, part.stop),
            )
            if inner:
                factor(range(first, end), widths[1:])
            else:
                plan = plan_panel(A.dtype, batch, rows - first, width, r.gpu)
                r.launch(plan, **fields, **shared, first=first, solved_to=part.stop)
            if end == part.stop:
                return
            rest = LU.narrow(2, end, part.stop - end)
            upper = rest.narrow(1, first, len(done))
            if inner:
                substitute(r, _block(LU, done, done), upper, upper, unit=True)
            if below := range(done.stop, rows):
                out = rest.narrow(1, below.start, len(below)).mT
                # Complex tiles lose by long runs on a short sum.
                run = 1024 * (len(done) >= 512 or not LU.dtype.is_complex)
                lower = _block(LU, below, done)
                gemm(r, upper.mT, lower.mT, out, factor=-1, addend=out, run_terms=run)

    shared = {}
    with r.scope():
        tallest = plan_panel(A.dtype, batch, rows, width, r.gpu)
        if tallest.cooperative and not tallest.settings["clustered"]:
            size = batch * tallest.settings["group_size"] * r.kernels.PANEL_SLOT_BYTES
            shared["slots"] = r.temporary(contiguous([size], torch.uint8)).address
            r.launch("clear", data=shared["slots"], count=size)
        factor(range(columns), (*cuda_plan.block_widths(A.dtype, batch, rows, width), width))
    return LU


def _as_columns(pivots: View) -> View:
    return pivots.as_row().mT


def _flat_pivots(r: CudaRecorder, pivots: View) -> View:
    """Where that takes a copy, the integers pass as subnormal numbers, which it keeps."""
    return r.flat(pivots._replace(dtype=torch.float32))


def _row_order(r: CudaRecorder, pivots: View, rows: int, order: View) -> None:
    batch, count, _ = pivots.shape
    r.launch("row_order", batch=batch, rows=rows, count=count, pivots=pivots, order=order.address)


def row_order(r: CudaRecorder, results: list[View], pivots: View, like: View) -> None:
    (order,) = results
    _row_order(
        r, _flat_pivots(r, _as_columns(pivots).over(order.shape[:-1])), like.shape[-2], order
    )


def _copy_out(r: CudaRecorder, factors: View, LU: View) -> None:
    fields = {"source": factors, "target": r.flat(LU), "target_columns": LU.shape[-1]}
    r.launch("copy_tiles", **factors.as_problem(), **fields)


def lu_factor(
    r: CudaRecorder, results: list[View], A: View, strict: bool = True, **_: bool
) -> None:
    LU, pivots, info = results
    if not _fused(
        r, A, factors=LU.address, pivots=pivots.address, info=info.address, strict=strict
    ):
        with r.scope():
            _copy_out(r, _factor_copy(r, A, pivots, info, strict), LU)


def lu(r: CudaRecorder, results: list[View], A: View) -> None:
    A = r.flat(A)
    batch, rows, _ = A.shape
    pivots, order, info = results[3], _integers(r, batch, rows), _integers(r, batch)
    if _fused_plan(r, A):
        lu_factor(r, [LU := r.matrices(A.shape, A.dtype), pivots, info], A, False)
    else:
        LU = _factor_copy(r, A, pivots, info, False)
    _row_order(r, r.flat(_as_columns(pivots)), rows, order)
    addresses = {name: x.address for name, x in zip("plu", results, strict=False)}
    r.launch("unpack_lu", **A.as_problem(), factors=LU, order=order.address, **addresses)


def _permutation(r: CudaRecorder, factors: Factors) -> dict[str, Any]:
    (LU, pivots, info), (batch, n, _) = factors, factors.LU.shape
    order = _integers(r, batch, n)
    _row_order(r, pivots, n, order)
    shape = {"dtype": LU.dtype, "batch": batch, "n": n}
    return shape | {"order": order.address, "info": info and info.address}


def permute(r: CudaRecorder, factors: Factors, B: View, X: View, inverse: bool) -> None:
    """X = P B, or Pᵀ B. All have one batch dimension, of one size."""
    solve = {"nrhs": X.shape[-1], "b": B, "x": X, "adjoint": inverse}
    r.launch("permute_rows", **_permutation(r, factors), **solve)


def _solve_flat(r: CudaRecorder, factors: Factors, B: View, X: View, adjoint: bool) -> None:
    """All have one batch dimension, of one size."""
    LU, pivots, info = factors
    solve = {"nrhs": X.shape[-1], "b": B, "x": X, "adjoint": adjoint}
    known = {"known_pivots": pivots, "info": info and info.address, "strict": True}
    if (_is_small(LU) or not adjoint) and _fused(r, LU, **known, solve=solve):
        return
    if adjoint:
        Y = r.matrices(X.shape, X.dtype)
        substitute(r, LU.mH, B, Y)
        substitute(r, LU.mH, Y, Y, upper=True, unit=True)
        permute(r, factors, Y, X, True)
    else:
        permute(r, factors, B, X, False)
        substitute(r, LU, X, X, unit=True)
        substitute(r, LU, X, X, upper=True)


def _solve(r: CudaRecorder, factors: Factors, B: View, X: View, left: bool, adjoint: bool) -> None:
    """Right-hand sides that share their factors become more columns."""
    if not left:
        B, X, adjoint = B.mH, X.mH, not adjoint
    shared = broadcast_shapes(factors.LU.batch, factors.pivots.batch)
    fold = Fold(r, X.batch, shared)
    if fold.count * X.shape[-1] > MOST_FOLDED_NRHS and not factors.info:
        fold = Fold(r, X.batch, shared := X.batch)
    with r.scope(), fold.written(X) as (_, folded):
        flat = r.flat(factors.LU.over(shared)), _flat_pivots(r, factors.pivots.over(shared))
        _solve_flat(r, Factors(*flat, factors.info), fold.read(B), folded, adjoint)


def flat_factors(r: CudaRecorder, LU: View, pivots: View) -> Factors:
    return Factors(r.flat(LU), _flat_pivots(r, _as_columns(pivots)))


def lu_solve(
    r: CudaRecorder, results: list[View], LU: View, pivots: View, B: View, left: bool, adjoint: bool
) -> None:
    _solve(r, Factors(LU, _as_columns(pivots)), B, results[0], left, adjoint)


def solve(
    r: CudaRecorder,
    results: list[View],
    A: View,
    B: View,
    left: bool,
    strict: bool = True,
    **_: bool,
) -> None:
    """The results are X, then the factors if they are wanted, and `info`."""
    X, *kept, info = results
    n, nrhs = A.shape[-1], X.shape[-1 if left else -2]
    if not info.numel():
        return
    alone = A.batch == X.batch and (nrhs <= SMALL if _is_small(A) else left)
    if (alone or not X.numel()) and _fused_plan(r, A, nrhs):
        fields: dict[str, Any] = {"info": info.address, "strict": strict}
        fields |= {name: x.address for name, x in zip(("factors", "pivots"), kept, strict=False)}
        if X.numel():
            b, x = (r.flat(M.over(X.batch) if left else M.over(X.batch).mH) for M in (B, X))
            fields["solve"] = {"nrhs": nrhs, "b": b, "x": x, "adjoint": not left}
        _fused(r, A, **fields)
        return
    pivots = kept[1] if kept else _integers(r, *A.batch, n)
    if kept or _fused_plan(r, A):
        LU = kept[0] if kept else r.matrices(A.shape, A.dtype)
        lu_factor(r, [LU, pivots, info], A, strict)
    else:
        LU = _factor_copy(r, A, pivots, info, strict).unflattened(A.batch)
    if X.numel():
        _solve(r, Factors(LU, _as_columns(pivots), info if strict else None), B, X, left, False)


def _invert_factors(r: CudaRecorder, factors: Factors, X: View, scale: View | None = None) -> None:
    """U⁻¹ L⁻¹ P. The permutation comes last, so that the first solve can skip zeros.

    Solving by U in blocks, with sm90 GEMMs between them, is no faster.
    """
    (batch, n, _), Y = X.shape, r.matrices(X.shape, X.dtype)
    r.clear(Y)
    r.launch(TILES, dtype=X.dtype, batch=batch, n=n, nrhs=n, triangle=factors.LU, x=Y, unit=True)
    substitute(r, factors.LU, Y, Y, upper=True)
    solve = {"nrhs": n, "b": Y.mT, "x": X.mT, "adjoint": True, "scale": scale}
    r.launch("permute_rows", **_permutation(r, factors), **solve)


def inv(r: CudaRecorder, results: list[View], A: View, strict: bool = True, **_: bool) -> None:
    X, info = r.flat(results[0]), results[1]
    if not _fused(r, A, info=info.address, strict=strict, solve={"nrhs": X.shape[-1], "x": X}):
        pivots = _integers(r, *X.shape[:-1])
        LU = _factor_copy(r, A, pivots, info, strict)
        _invert_factors(r, Factors(LU, r.flat(_as_columns(pivots)), info if strict else None), X)


def scaled_inverse(
    r: CudaRecorder, results: list[View], A: View, LU: View, pivots: View, scale: View
) -> None:
    X, n, scale = r.flat(results[0]), A.shape[-1], r.flat(scale.as_matrices())
    solve, pivots = {"nrhs": n, "x": X, "scale": scale}, _flat_pivots(r, _as_columns(pivots))
    if n <= 4:  # Factoring again is quicker than reading the pivots.
        _fused(r, A, solve=solve)
    elif not _fused(r, LU, known_pivots=pivots, solve=solve):
        _invert_factors(r, Factors(r.flat(LU), pivots), X, scale)


def _determinants(r: CudaRecorder, A: View, kept: list[View], **wanted: View) -> None:
    addresses = {name: view.address for name, view in wanted.items()}
    fields = {name: x.address for name, x in zip(("factors", "pivots"), kept, strict=False)}
    if _fused(r, A, determinants=addresses, **fields):
        return
    pivots = kept[1] if kept else _integers(r, *A.shape[:-1])
    LU = _factor_copy(r, A, pivots, _integers(r, *A.batch), False)
    shape = {"dtype": A.dtype, "batch": LU.shape[0], "n": A.shape[-1]}
    r.launch("lu_determinants", **shape, a=LU, pivots=pivots.address, **addresses)
    if kept:
        _copy_out(r, LU, kept[0])


def det(r: CudaRecorder, results: list[View], A: View) -> None:
    """The factors follow the result, if they are wanted."""
    _determinants(r, A, results[1:], values=results[0])


def slogdet(r: CudaRecorder, results: list[View], A: View) -> None:
    """The factors follow the two results, if they are wanted."""
    _determinants(r, A, results[2:], signs=results[0], logarithms=results[1])


def det_backward(r: CudaRecorder, results: list[View], A: View, value: View, grad: View) -> None:
    A, values, scale = (r.flat(x) for x in (A, value.as_matrices(), grad.as_matrices()))
    shape = {"dtype": A.dtype, "batch": A.shape[0], "n": A.shape[-1]}
    r.launch(
        "conjugate_cofactors", **shape, a=A, values=values, scale=scale, out=results[0].address
    )
