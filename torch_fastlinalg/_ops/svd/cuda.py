"""The SVD, from the eigensolver, products and QR.

Let B be the one of A and Aᴴ that is not wide. An eigenproblem gives its singular values and right
vectors V. The columns of B V are then orthogonal up to rounding of ‖B‖, so their QR has a diagonal
R to the same accuracy, and its Q is a whole basis of left vectors at any rank. Before that QR, the
columns of a graded matrix are made orthogonal to their own rounding: see csrc/svd/graded.cu.
"""

from typing import Any

import torch

from ..._runtime.plan import MIB, Plan, ceil_div
from ..._runtime.recorder import CudaRecorder
from ..._runtime.target import Gpu
from ..._runtime.view import View
from ..._tensors import column_major, contiguous
from ..eigh import cuda as eigh
from ..matmul.cuda import gemm, wide_gram
from ..polar import cuda_qdwh as qdwh
from ..qr import cuda as qr

_THREAD = Plan("native", "svd_thread", "one-sided Jacobi in registers, a thread per matrix")
_LANES = Plan("native", "svd_lanes", "one-sided Jacobi in the registers of a few lanes")
_BY_GRAM = Plan("native", "scale", "eigenproblem of the Gram matrix in double precision")
_BY_DILATION = Plan("native", "scale", "eigenproblem of the Hermitian dilation")
_BY_POLAR = Plan("native", "scale", "eigenproblem of the Hermitian polar factor, from QDWH")
_LEAST_TURNED = 65  # Below, looking for graded rows costs other matrices over 2%.


def _suits_lanes(dtype: torch.dtype, rows: int, columns: int) -> bool:
    """They work on a square of 8, 16 or 32. In float32, the Gram matrix ties at 9x9 and 24x24."""
    side = max(8, 1 << (max(rows, columns) - 1).bit_length())
    if dtype.to_real() is torch.float32 and side * dtype.itemsize >= 128:
        return side <= 32 and 4 * min(rows, columns) >= 3 * side
    return side <= (16 if dtype is torch.complex128 else 32) and 2 * min(rows, columns) > side


def _suits_polar(dtype: torch.dtype, batch: int, n: int, seldom: bool) -> bool:
    """It needs a third of the dilation's memory. From n = 256 it is also 1.1 to 1.5 times faster.

    Low rank takes all of its steps, and then up to 1.9 times as long. Idle steps cost 0.3 ms.
    """
    if dtype.to_real() is torch.float32:
        return False
    return n >= 1024 if seldom else n >= 256 or (n >= 128 and batch >= 32)


def _plan(A: View, vectors: int, seldom: bool, gpu: Gpu) -> Plan:
    """Squaring costs half of the digits, which single precision can borrow from double."""
    (batch, rows, columns), dtype, n = A.shape, A.dtype, min(A.shape[1:])
    if max(rows, columns) <= 4:
        return _THREAD
    if _suits_lanes(dtype, rows, columns):
        return _LANES
    if dtype.to_real() is torch.float32 and not gpu.is_consumer:
        return _BY_GRAM
    return _BY_POLAR if vectors == n and _suits_polar(dtype, batch, n, seldom) else _BY_DILATION


def problem(
    A: View, U: View | None, S: View, Vh: View | None, info: View, full: bool
) -> dict[str, Any]:
    """The results are dense: U is column-major, and Vh row-major."""
    vectors = {"u": U and U.address, "vh": Vh and Vh.address, "full": full}
    return {**A.as_problem(), **vectors, "a": A, "values": S.address, "info": info.address}


def _by_gram(
    r: CudaRecorder, B: View, w: View, V: View | None, info: View, skip: int | None
) -> None:
    """The eigenvalues of -Bᴴ B are -s², in the order that is wanted."""
    batch, _, n = B.shape
    gram = r.matrices((batch, n, n), torch.promote_types(B.dtype, torch.float64))
    if skip:
        r.clear(gram)
    wide_gram(r, B, gram, factor=-1, skip=skip)
    vectors = V and r.matrices(V.shape, gram.dtype)
    eigh.decompose(r, gram, w, vectors, info, slack=2 * torch.finfo(B.dtype).eps, skip=skip)
    if V and vectors:
        r.convert(vectors, V, skip)


def _square(r: CudaRecorder, B: View, skip: int | None) -> View:
    """A square matrix with the values and right vectors of B."""
    batch, rows, n = B.shape
    if rows == n:
        return B
    R = r.matrices((batch, n, n), B.dtype)
    if skip:
        r.clear(R)
    qr.factor(r, B, R, skip=skip)
    return R


def _by_polar(
    r: CudaRecorder, B: View, w: View, V: View | None, info: View, skip: int | None
) -> None:
    """With B = U H, the eigenvalues of -H are -s. V holds U until then, and H the iterate."""
    assert V
    H = r.matrices(V.shape, B.dtype)
    with r.scope():
        square = _square(r, B, skip)
        r.copy(square, H)
        iteration = qdwh.Iteration(r, H)
        iteration.run(V, skip=skip)
        r.copy(square, H)  # An idle matrix is zero, or not finite.
        qdwh.hermitian_part(r, V, square, H, -1, iteration.declined)
    eigh.decompose(r, H, w, V, info, skip=skip)


def _by_dilation(
    r: CudaRecorder, B: View, w: View, V: View | None, info: View, skip: int | None
) -> None:
    """[0 Bᴴ; B 0] has the eigenvalues -s, with eigenvectors [v; -u] / √2.

    Those of small s mix with their twins for +s, so QR makes the v orthonormal again.
    """
    (batch, _, n), count = B.shape, w.shape[-1]
    dilation = r.matrices((batch, 2 * n, 2 * n), B.dtype)
    r.clear(dilation)
    with r.scope():
        r.copy(_square(r, B, skip), dilation.narrow(-2, n, n).narrow(-1, 0, n))
    vectors = V and r.matrices((batch, 2 * n, count), B.dtype)
    eigh.decompose(r, dilation, w, vectors, info, skip=skip)
    if vectors:
        R = r.matrices((batch, count, count), B.dtype)
        qr.factor(r, vectors.narrow(-2, 0, n), R, V, skip=skip)


_EIGENPROBLEMS = {_BY_GRAM: _by_gram, _BY_DILATION: _by_dilation, _BY_POLAR: _by_polar}


def chunk_size(B: View) -> int:
    """The eigenproblem has most of the workspace, so a huge batch solves it in up to 8 chunks."""
    batch, _, n = B.shape
    return ceil_div(batch, min(8, ceil_div(batch * n * n * B.dtype.itemsize, 256 * MIB)))


def _solve_eigenproblem(
    r: CudaRecorder, plan: Plan, B: View, w: View, V: View | None, info: View, skip: int | None
) -> None:
    batch, size = B.shape[0], chunk_size(B)
    if skip:
        r.clear(w)
        r.clear(info)
    for first in range(0, batch, size):
        part = 0, first, min(size, batch - first)
        results = w.narrow(*part), V and V.narrow(*part), info.narrow(*part)
        with r.scope():
            _EIGENPROBLEMS[plan](r, B.narrow(*part), *results, skip and skip + 4 * first)


def _flags(r: CudaRecorder, batch: int) -> View:
    return r.temporary(contiguous([batch], torch.int32))


def decompose(
    r: CudaRecorder,
    A: View,
    U: View | None,
    S: View,
    Vh: View | None,
    info: View,
    full: bool,
    skip: int | None = None,
    resolved: int | None = None,
) -> None:
    """With too few values in S, the results hold only where it sets `resolved`. See SvdParts."""
    A = r.flat(A)
    (batch, rows, columns), count = A.shape, S.shape[-1]
    fields = problem(A, U, S, Vh, info, full)
    plan = _plan(A, count if U else 0, bool(skip), r.gpu)
    if plan is _THREAD:
        return r.launch(plan, **fields)

    source, bases = (A, (U, Vh and Vh.mT)) if rows >= columns else (A.mH, (Vh and Vh.mT, U))
    left, right = (basis and r.flat(basis) for basis in bases)
    _, height, n = source.shape
    largest, grading, solved = _flags(r, batch).address, _flags(r, batch).address, _flags(r, batch)
    squares = plan is _BY_GRAM
    w = r.temporary(contiguous((batch, count), torch.float64 if squares else S.dtype))
    parts: dict[str, Any] = {"largest": largest, "eigenvalues": w.address, "solved": solved.address}
    parts |= {"squares": squares, "skip": skip, "resolved": resolved}
    turning = {"dtype": A.dtype, "batch": batch, "n": n, "grading": grading}
    turns = height == count and (plan is _LANES or count >= _LEAST_TURNED)
    if plan is _LANES:
        rotated = r.matrices(source.shape, A.dtype)
        r.launch(
            plan, **source.as_problem(), **parts, b=source, x=rotated, v=right, grading=grading
        )
    else:
        layout = (contiguous if source.strides[-1] < source.strides[-2] else column_major)(
            source.shape, A.dtype
        )
        # B is spent before the left vectors are written.
        B = View(left.address, *layout) if left and count == n else r.temporary(layout)
        r.launch(
            plan,
            **B.as_problem(),
            source=source,
            target=B,
            target_rows=height,
            largest=largest,
            skip=skip,
        )
        if turns:
            r.launch("turn_graded_rows", **turning, b=B, skip=skip)
        _solve_eigenproblem(r, plan, B, w, right, solved, skip)
        rotated = r.matrices((batch, height, count), A.dtype) if right else B
        if right:
            gemm(r, B, right, rotated, skip=skip)
        if count == n:
            blocks = 2 * r.gpu.multiprocessors
            r.launch(
                "svd_graded", **B.as_problem(), **parts, b=B, x=rotated, v=right, blocks=blocks
            )
    if left and right:
        triangle = r.matrices((batch, count, count), A.dtype)
        qr.factor(r, rotated, triangle, left, skip=skip)
        parts["triangle"] = triangle.address
        if turns:
            r.launch("swap_turned_bases", **turning, u=left, v=right)
    r.launch("svd_finish", **fields, **parts, kept=count * (count < n))


def has_leading_route(rows: int, columns: int, count: int) -> bool:
    """Whether so many leading triplets are quicker than all, in spite of the launches for those."""
    return min(rows, columns) >= max(128, 4 * count)


def _leading(
    r: CudaRecorder, A: View, U: View | None, S: View, Vh: View | None, info: View
) -> None:
    """Small values may need Jacobi's method on all columns, so those matrices get the whole SVD."""
    A = r.flat(A)
    (batch, rows, columns), n = A.shape, min(A.shape[1:])
    done = _flags(r, batch).address
    with r.scope():
        decompose(r, A, U, S, Vh, info, False, resolved=done)
    left, right = (U and r.matrices((batch, side, n), A.dtype) for side in (rows, columns))
    values, status = r.temporary(contiguous((batch, n), S.dtype)), _flags(r, batch)
    decompose(r, A, left, values, right and right.mT, status, False, skip=done)
    whole = {"values": values, "u": left, "vh": right, "info": status}
    places = {f"{name}_of_all": view and view.address for name, view in whole.items()}
    fields = problem(A, U, S, Vh, info, False)
    r.launch("svd_take_leading", **fields, **places, kept=S.shape[-1], done=done)


def svd(r: CudaRecorder, results: list[Any], A: View, full_matrices: bool, **_: object) -> None:
    U, S, Vh, info = results
    if S.shape[-1] < min(A.shape[-2:]):
        return _leading(r, A, U, S, Vh, info)
    decompose(r, A, U, S, Vh, info, full_matrices)


def svdvals(r: CudaRecorder, results: list[View], A: View, **_: object) -> None:
    S, info = results
    svd(r, [None, S, None, info], A, False)
