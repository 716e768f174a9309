"""Least squares and the pseudo-inverse: see csrc/lstsq/lstsq.h."""

import math
from typing import Any

import torch

from ..._runtime.folding import Fold
from ..._runtime.plan import SMALL, Plan, ceil_div
from ..._runtime.recorder import CudaRecorder
from ..._runtime.target import Gpu
from ..._runtime.view import View
from ..._tensors import column_major, contiguous
from ..eigh import cuda as eigh
from ..matmul.cuda import gemm, scaled_outer_product
from ..qr import cuda as qr
from ..shared.cuda_teams import fits_thread, plan_teams
from ..svd import cuda as svd
from ..triangular.cuda import substitute
from .problem import Problem, pinv_problem
from .rank import Threshold, lstsq_rule

_GRAM_SCHMIDT = Plan(
    "native", "lstsq_gram_schmidt", "modified Gram-Schmidt in the registers of a few lanes"
)
_JUDGE = Plan("native", "judge_ranks", "a test of R's rank, and for those that lack rank")


def is_fused(shape: tuple[int, ...], dtype: torch.dtype) -> bool:
    """Whether a warp's shared memory holds the matrix."""
    longer, shorter = max(shape[-2:]), min(shape[-2:])
    return shorter <= SMALL and longer <= 1024 and longer * shorter * dtype.itemsize <= 2**15


def _plan_fused(A: View, nrhs: int, shared_out: bool, gpu: Gpu) -> Plan:
    """A team takes enough right-hand sides to repay its factorisation, unless the GPU is idle."""
    batch, rows, columns = A.shape
    size = rows * columns * A.dtype.itemsize
    wanted = (512 if fits_thread(size) else 32) * gpu.multiprocessors
    chunk = max(4, min(rows, columns), ceil_div(nrhs, ceil_div(wanted, batch)))
    if shared_out and (idle := 4 * gpu.multiprocessors // batch):
        chunk = min(chunk, max(1, ceil_div(nrhs, idle)))
    method = "Householder QR, and Jacobi where it lacks rank,"
    return plan_teams("lstsq_small", method, batch * ceil_div(nrhs, chunk), size, gpu, chunk=chunk)


def _suits_gram_schmidt(p: Problem) -> bool:
    """It factors a matrix again for each right-hand side."""
    rows, columns = p.A.shape[-2:]
    fits = max(rows, columns) <= 128 and min(rows, columns) <= 16 and not p.A.dtype.is_complex
    return fits and not p.hermitian and (not p.B or (rows >= columns and 1 <= p.B.shape[-1] <= 4))


def _fused(r: CudaRecorder, p: Problem) -> None:
    if first := _suits_gram_schmidt(p):
        r.launch(_GRAM_SCHMIDT, **p.as_fields())
    r.launch(_plan_fused(p.A, p.X.shape[-1], not first, r.gpu), **p.as_fields(), only_pending=first)


def _numbers(r: CudaRecorder, dtype: torch.dtype, *shape: int) -> View:
    return r.temporary(contiguous(shape, dtype))


def _sizes(square: View) -> dict[str, Any]:
    return {"dtype": square.dtype, "batch": square.shape[0], "n": square.shape[-1]}


def _zeros(r: CudaRecorder, shape: tuple[int, ...], dtype: torch.dtype) -> View:
    view = r.matrices(shape, dtype)
    r.clear(view)
    return view


def _test(r: CudaRecorder, R: View, threshold: Threshold, info: View, sums: View) -> None:
    """The squared lengths of the rows of W R⁻¹."""
    with r.scope():
        W = _zeros(r, R.shape, R.dtype)
        fields = {"threshold": threshold._asdict(), "bounds": W, "info": info.address}
        r.launch("bound_ranks", **_sizes(R), triangle=R, **fields)
        substitute(r, R.mH, W, W)
        r.launch("column_sums", **W.as_problem(), source=W, sums=sums.address)


def _wide_trial(r: CudaRecorder, p: Problem, sums: View) -> None:
    """Columns are scaled to entries near 1 here, and so to lengths near √rows."""
    batch, rows, columns = p.A.shape
    with r.scope():
        scaled, R = (r.matrices((batch, rows, k), p.A.dtype) for k in (columns, rows))
        fields = {"source": p.A, "target": scaled, "target_rows": rows, "by_column": True}
        largest = _numbers(r, torch.int32, batch, columns)
        r.launch("scale", **p.A.as_problem(), **fields, largest=largest.address)
        qr.factor(r, scaled.mH, R)
        _test(r, R, Threshold(atol=p.rule.wide_trial * math.sqrt(rows)), p.info, sums)


def _reciprocals(
    r: CudaRecorder, p: Problem, values: View, solved: View, full: View | None
) -> View:
    out = _numbers(r, values.dtype, *values.shape)
    parts = {"values": values, "solved": solved, "full": full, "rank": p.rank, "info": p.info}
    fields = {name: view and view.address for name, view in parts.items()}
    rule = {"cut": p.rule.cut._asdict(), "given": p.given}
    r.launch("truncate_values", **_sizes(values), **fields, **rule, reciprocals=out.address)
    return out.as_row()


def _solve_triangle(r: CudaRecorder, p: Problem, R: View, C: View, Y: View, wide: bool) -> None:
    """Y = R⁺ C, or with Rᴴ for a wide matrix. The SVD skips the triangles of full rank."""
    if not p.strict:
        r.launch("count_pivots", **_sizes(R), triangle=R, rank=p.rank.address, info=p.info.address)
        return substitute(r, R.mH if wide else R, C, Y, upper=not wide) if Y.numel() else None
    (batch, n, _), real, tests = R.shape, R.dtype.to_real(), 1 + bool(p.rule.wide_trial)
    sums = _numbers(r, real, tests, batch, n)
    full, needless = (_numbers(r, torch.int32, batch) for _ in range(2))
    if p.rule.wide_trial:
        _wide_trial(r, p, sums.narrow(0, 1, 1))
    _test(r, R, p.rule.full, p.info, sums)
    parts = {"sums": sums, "info": p.info, "full": full, "needless": needless}
    fields = {name: view.address for name, view in parts.items()}
    r.launch(_JUDGE, **_sizes(R), **fields, tests=tests, given=p.given)

    U, V = (r.matrices(R.shape, R.dtype) for _ in "UV")
    S, solved = _numbers(r, real, batch, n), _numbers(r, torch.int32, batch)
    triangle = R.mH if wide else R
    with r.scope():
        svd.decompose(r, triangle, U, S, V.mT, solved, False, skip=needless.address)
    reciprocals = _reciprocals(r, p, S, solved, full)
    if not Y.numel():
        return
    substitute(r, triangle, C, Y, upper=not wide)
    narrow = 2 * Y.shape[-1] < n  # The smaller of U and Uᴴ C gets the reciprocals.
    inner = _zeros(r, Y.shape, Y.dtype) if narrow else r.matrices(Y.shape, Y.dtype)
    if not narrow:
        r.copy(U, U, scales=reciprocals)
    gemm(r, U.mH, C, inner, skip=full.address)
    if narrow:
        r.copy(inner, inner, scales=reciprocals.mT)
    gemm(r, V.mT.mH, inner, Y, skip=full.address)


def _identities(r: CudaRecorder, like: View) -> View:
    """Q of a zero matrix."""
    zero, n = _zeros(r, (1, like.shape[-1], 1), like.dtype), like.shape[-1]
    identity = r.matrices((1, n, n), like.dtype)
    qr.factor(r, zero, r.matrices(zero.shape, like.dtype), identity)
    return identity.over(like.batch)


def _by_qr(r: CudaRecorder, p: Problem) -> None:
    A, B, X = p[:3]
    batch, rows, columns = A.shape
    wide, n = rows < columns, min(rows, columns)
    if B and B.shape[-1] == 1 and rows > columns:  # The R of [A b] ends in Qᴴ b, and needs no Q.
        R = r.matrices((batch, n + 1, n + 1), A.dtype)
        with r.scope():
            order = contiguous if A.strides[-1] < A.strides[-2] else column_major
            both = r.temporary(order((batch, rows, n + 1), A.dtype))
            r.launch("copy_tiles", **A.as_problem(), source=A, target=both, target_columns=n)
            r.copy(B, both.narrow(-1, n, 1))
            qr.factor(r, both, R)
        R = R.narrow(-2, 0, n)
        return _solve_triangle(r, p, R.narrow(-1, 0, n), R.narrow(-1, n, 1), X, wide)
    Q, R = (r.matrices((batch, k, n), A.dtype) for k in (max(rows, columns), n))
    qr.factor(r, A.mH if wide else A, R, Q)
    if not X.numel():
        return _solve_triangle(r, p, R, X, X, wide)
    inner = r.matrices((batch, n, X.shape[-1]), A.dtype)
    if wide:
        with r.scope():
            _solve_triangle(r, p, R, B or _identities(r, R), inner, wide)
        return gemm(r, Q, inner, X)
    if B:
        gemm(r, Q.mH, B, inner)
    _solve_triangle(r, p, R, inner if B else Q.mH, X, wide)


def _by_eigh(r: CudaRecorder, p: Problem) -> None:
    batch, n, _ = p.A.shape
    w, solved = _numbers(r, p.A.dtype.to_real(), batch, n), _numbers(r, torch.int32, batch)
    V = r.matrices(p.A.shape, p.A.dtype)
    eigh.decompose(r, p.A, w, V, solved)
    scaled_outer_product(r, V, _reciprocals(r, p, w, solved, None), p.X)


def _solve(r: CudaRecorder, p: Problem) -> None:
    """With no rank to test, QR is 2 to 4 times quicker than one kernel at 32 columns."""
    if is_fused(p.A.shape, p.A.dtype) and (p.strict or min(p.A.shape[1:]) <= 16):
        return _fused(r, p)
    (_by_eigh if p.hermitian else _by_qr)(r, p)


def lstsq(
    r: CudaRecorder, results: list[View], A: View, B: View, rcond: float | None, strict: bool
) -> None:
    X, rank, info = results
    rule, fold, A = (
        lstsq_rule(A.shape, A.dtype, rcond, strict),
        Fold(r, X.batch, A.batch),
        r.flat(A),
    )
    if not X.numel():
        B, X = (r.matrices((A.shape[0], k, 0), A.dtype) for k in A.shape[1:])
        return _solve(r, Problem(A, B, X, rank, info, rule, strict=strict))
    with fold.written(X) as (_, folded):
        _solve(r, Problem(A, fold.read(B), folded, rank, info, rule, strict=strict))


def as_gels_leaves_it(r: CudaRecorder, results: list[View], A: View, B: View, X: View) -> None:
    padded, sums = results
    r.copy(X, padded.narrow(-2, 0, X.shape[-2]))
    residual = r.matrices(padded.shape, X.dtype)
    gemm(r, A, X, residual, factor=-1, addend=B)
    residual = r.flat(residual)
    r.launch("column_sums", **residual.as_problem(), source=residual, sums=sums.address)


def pinv(r: CudaRecorder, results: list[View], **arguments: Any) -> None:
    _solve(r, pinv_problem(r, results, **arguments))
