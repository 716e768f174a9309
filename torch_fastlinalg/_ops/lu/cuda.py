"""LU and what stands on it: see csrc/lu/lu.h.

Up to 32×32 each op is one launch. Above, the factorisation is LAPACK's recursive getrf2.
"""

from typing import Any, NamedTuple

import torch

from ..._runtime.folding import Fold
from ..._runtime.plan import SMALL, round_up
from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..._tensors import broadcast_shapes, contiguous
from ..matmul.cuda import gemm, summed_gemm
from ..shared.cuda_failures import failure_flags
from ..triangular.cuda import MOST_FOLDED_NRHS, substitute
from .cuda_plan import panel_width, plan_panel, plan_small


class _Factors(NamedTuple):
    LU: View
    pivots: View  # As columns.
    info: View | None = None  # Dense. Where it is given and not 0, solutions are NaN.


def _is_small(A: View) -> bool:
    return max(A.shape[-2:]) <= SMALL


def _small(r: CudaRecorder, A: View, **fields: Any) -> None:
    A = r.flat(A)
    r.launch(plan_small(*A.shape[-2:]), **A.as_problem(), a=A, **fields)


def _integers(r: CudaRecorder, *shape: int) -> View:
    return r.temporary(contiguous(shape, torch.int32))


def _block(A: View, rows: range, columns: range) -> View:
    return A.narrow(1, rows.start, len(rows)).narrow(2, columns.start, len(columns))


def _update(r: CudaRecorder, A: View, done: range, rest: range) -> None:
    """Applies the factored columns to later ones."""
    below, upper = range(done.stop, A.shape[1]), _block(A, done, rest)
    substitute(r, _block(A, done, done), upper, upper, unit=True)
    if below:
        out = _block(A, below, rest).mT
        gemm(r, upper.mT, _block(A, below, done).mT, out, factor=-1, addend=out)


def _factor_copy(
    r: CudaRecorder, A: View, pivots: View, info: View, strict: bool, scale: View | None = None
) -> View:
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
        scale=scale,
    )
    LU = padded.narrow(2, 0, columns)
    fields = {
        **A.as_problem(),
        "a": LU,
        "pivots": pivots.address,
        "info": info.address,
        "strict": strict,
    }

    def factor(part: range) -> None:
        if len(part) <= width:
            plan = plan_panel(A.dtype, batch, rows - part.start, width, r.gpu)
            shared = {"slots": slots} if plan.cooperative else {}
            return r.launch(plan, **fields, **shared, first=part.start)
        half = round_up(len(part) // 2, width)
        factor(part[:half])
        _update(r, LU, part[:half], part[half:])
        factor(part[half:])

    # A wide matrix's last panel takes in the columns that it has room for.
    paneled, slots = min(columns, round_up(count, width)), None
    with r.scope():
        if (tallest := plan_panel(A.dtype, batch, rows, width, r.gpu)).cooperative:
            size = batch * tallest.settings["group_size"] * r.kernels.PANEL_SLOT_BYTES
            slots = r.temporary(contiguous([size], torch.uint8)).address
            r.launch("clear", data=slots, count=size)
        factor(range(paneled))
    if paneled < columns:
        _update(r, LU, range(count), range(paneled, columns))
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


def lu_factor(
    r: CudaRecorder, results: list[View], A: View, strict: bool = True, **_: bool
) -> None:
    LU, pivots, info = results
    if _is_small(A):
        return _small(
            r, A, factors=LU.address, pivots=pivots.address, info=info.address, strict=strict
        )
    with r.scope():
        factors = _factor_copy(r, A, pivots, info, strict)
        r.launch(
            "copy_tiles",
            **factors.as_problem(),
            source=factors,
            target=r.flat(LU),
            target_columns=A.shape[-1],
        )


def _solve_flat(
    r: CudaRecorder,
    factors: _Factors,
    B: View | None,
    X: View,
    adjoint: bool,
    scale: View | None = None,
) -> None:
    """All have one batch dimension, of one size. Without B it is the identity, times the scale."""
    (LU, pivots, info), (batch, n, nrhs) = factors, X.shape
    solve = {"nrhs": nrhs, "b": B, "x": X, "adjoint": adjoint, "scale": scale}
    if _is_small(LU):
        return _small(
            r, LU, known_pivots=pivots, info=info and info.address, strict=True, solve=solve
        )
    order = _integers(r, batch, n)
    _row_order(r, pivots, n, order)
    permutation = {
        "dtype": X.dtype,
        "batch": batch,
        "n": n,
        "order": order.address,
        "info": info and info.address,
    }
    if adjoint:
        assert B
        Y = r.matrices(X.shape, X.dtype)
        substitute(r, LU.mH, B, Y)
        substitute(r, LU.mH, Y, Y, upper=True, unit=True)
        r.launch("permute_rows", **permutation, **solve | {"b": Y})
    else:
        r.launch("permute_rows", **permutation, **solve)
        substitute(r, LU, X, X, unit=True)
        substitute(r, LU, X, X, upper=True)


def _solve(r: CudaRecorder, factors: _Factors, B: View, X: View, left: bool, adjoint: bool) -> None:
    """Right-hand sides that share their factors become more columns."""
    if not left:
        B, X, adjoint = B.mH, X.mH, not adjoint
    shared = broadcast_shapes(factors.LU.batch, factors.pivots.batch)
    fold = Fold(r, X.batch, shared)
    if fold.count * X.shape[-1] > MOST_FOLDED_NRHS and not factors.info:
        fold = Fold(r, X.batch, shared := X.batch)
    with r.scope(), fold.written(X) as (_, folded):
        flat = r.flat(factors.LU.over(shared)), _flat_pivots(r, factors.pivots.over(shared))
        _solve_flat(r, _Factors(*flat, factors.info), fold.read(B), folded, adjoint)


def lu_solve(
    r: CudaRecorder, results: list[View], LU: View, pivots: View, B: View, left: bool, adjoint: bool
) -> None:
    _solve(r, _Factors(LU, _as_columns(pivots)), B, results[0], left, adjoint)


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
    if _is_small(A) and (A.batch == X.batch and nrhs <= SMALL or not X.numel()):
        fields: dict[str, Any] = {"info": info.address, "strict": strict}
        fields |= {name: x.address for name, x in zip(("factors", "pivots"), kept, strict=False)}
        if X.numel():
            b, x = (r.flat(M.over(X.batch) if left else M.over(X.batch).mH) for M in (B, X))
            fields["solve"] = {"nrhs": nrhs, "b": b, "x": x, "adjoint": not left}
        return _small(r, A, **fields)
    pivots = kept[1] if kept else _integers(r, *A.batch, n)
    if kept or _is_small(A):
        LU = kept[0] if kept else r.matrices(A.shape, A.dtype)
        lu_factor(r, [LU, pivots, info], A, strict)
    else:
        LU = _factor_copy(r, A, pivots, info, strict).unflattened(A.batch)
    if X.numel():
        _solve(r, _Factors(LU, _as_columns(pivots), info if strict else None), B, X, left, False)


def solve_backward(
    r: CudaRecorder,
    results: list[View],
    LU: View,
    pivots: View,
    X: View,
    grad: View,
    left: bool,
    **_: Any,
) -> None:
    gA, gB = results
    _solve(r, _Factors(LU, _as_columns(pivots)), grad, gB, left, True)
    failure_flag = failure_flags(r, X)
    r.copy(gB, gB, failure_flag=failure_flag)
    if gA:
        a, b = (gB, X.mH) if left else (X.mH, gB)
        summed_gemm(r, a, b, gA, failure_flag, factor=-1)


def _invert(
    r: CudaRecorder, A: View, X: View, info: View, strict: bool, scale: View | None
) -> None:
    X, n, scale = r.flat(X), A.shape[-1], scale and r.flat(scale.as_matrices())
    if _is_small(A):
        return _small(
            r, A, info=info.address, strict=strict, solve={"nrhs": n, "x": X, "scale": scale}
        )
    pivots = _integers(r, X.shape[0], n)
    LU = _factor_copy(r, A, pivots, info, strict, scale)
    _solve_flat(
        r,
        _Factors(LU, r.flat(_as_columns(pivots)), info if strict else None),
        None,
        X,
        False,
        scale,
    )


def inv(r: CudaRecorder, results: list[View], A: View, strict: bool = True, **_: bool) -> None:
    X, info = results
    _invert(r, A, X, info, strict, None)


def scaled_inverse(r: CudaRecorder, results: list[View], A: View, scale: View) -> None:
    _invert(r, A, results[0], _integers(r, *A.batch), True, scale)


def _determinants(r: CudaRecorder, A: View, **wanted: View) -> None:
    addresses = {name: view.address for name, view in wanted.items()}
    if _is_small(A):
        return _small(r, A, determinants=addresses)
    pivots = _integers(r, *A.shape[:-1])
    LU = _factor_copy(r, A, pivots, _integers(r, *A.batch), False)
    shape = {"dtype": A.dtype, "batch": LU.shape[0], "n": A.shape[-1]}
    r.launch("lu_determinants", **shape, a=LU, pivots=pivots.address, **addresses)


def det(r: CudaRecorder, results: list[View], A: View) -> None:
    _determinants(r, A, values=results[0])


def slogdet(r: CudaRecorder, results: list[View], A: View) -> None:
    _determinants(r, A, signs=results[0], logarithms=results[1])
