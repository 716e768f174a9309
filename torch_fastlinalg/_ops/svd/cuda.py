"""The SVD, from the eigensolver, products and QR.

Let B be the one of A and Aᴴ that is not wide. An eigenproblem gives its singular values and right
vectors V. The columns of B V are then orthogonal up to rounding of ‖B‖, so their QR has a diagonal
R to the same accuracy, and its Q is a whole basis of left vectors at any rank. Before that QR, the
columns of a graded matrix are made orthogonal to their own rounding: see csrc/svd/graded.cu.
"""

from typing import Any

import torch

from ..._runtime.plan import Plan
from ..._runtime.recorder import CudaRecorder
from ..._runtime.target import Gpu
from ..._runtime.view import View
from ..._tensors import column_major, contiguous
from ..eigh import cuda as eigh
from ..matmul.cuda import gemm, wide_gram
from ..qr import cuda as qr

_THREAD = Plan("native", "svd_thread", "one-sided Jacobi in registers, a thread per matrix")
_BY_GRAM = Plan("native", "scale", "eigenproblem of the Gram matrix in double precision")
_BY_DILATION = Plan("native", "scale", "eigenproblem of the Hermitian dilation")
_LEAST_TURNED = 65  # Below, looking for graded rows costs other matrices over 2%.


def _plan(dtype: torch.dtype, rows: int, columns: int, gpu: Gpu) -> Plan:
    """Squaring costs half of the digits, which single precision can borrow from double."""
    if max(rows, columns) <= 4:
        return _THREAD
    single = dtype.to_real() is torch.float32
    return _BY_GRAM if single and not gpu.is_consumer else _BY_DILATION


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
    eigh.decompose(r, gram, w, vectors, info, slack=2 * torch.finfo(B.dtype).eps)
    if V and vectors:
        r.convert(vectors, V)


def _by_dilation(
    r: CudaRecorder, B: View, w: View, V: View | None, info: View, skip: int | None
) -> None:
    """[0 Bᴴ; B 0] has the eigenvalues -s, with eigenvectors [v; -u] / √2.

    Those of small s mix with their twins for +s, so QR makes the v orthonormal again.
    """
    (batch, rows, n), count = B.shape, w.shape[-1]
    dilation = r.matrices((batch, 2 * n, 2 * n), B.dtype)
    r.clear(dilation)
    with r.scope():
        square = r.matrices((batch, n, n), B.dtype) if rows > n else B
        if rows > n:
            if skip:
                r.clear(square)
            qr.factor(r, B, square, skip=skip)
        r.copy(square, dilation.narrow(-2, n, n).narrow(-1, 0, n))
    vectors = V and r.matrices((batch, 2 * n, count), B.dtype)
    eigh.decompose(r, dilation, w, vectors, info)
    if vectors:
        R = r.matrices((batch, count, count), B.dtype)
        qr.factor(r, vectors.narrow(-2, 0, n), R, V, skip=skip)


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
    plan = _plan(A.dtype, rows, columns, r.gpu)
    if plan is _THREAD:
        return r.launch(plan, **fields)

    source, bases = (A, (U, Vh and Vh.mT)) if rows >= columns else (A.mH, (Vh and Vh.mT, U))
    left, right = (basis and r.flat(basis) for basis in bases)
    _, height, n = source.shape
    order = contiguous if source.strides[-1] < source.strides[-2] else column_major
    B = r.temporary(order(source.shape, A.dtype))
    largest, solved = _flags(r, batch), _flags(r, batch)
    scaled = {"source": source, "target": B, "target_rows": height, "largest": largest.address}
    r.launch(plan, **B.as_problem(), **scaled, skip=skip)
    turning = {"dtype": A.dtype, "batch": batch, "n": n, "grading": _flags(r, batch).address}
    if turns := height == count >= _LEAST_TURNED:
        r.launch("turn_graded_rows", **turning, b=B, skip=skip)
    squares = plan is _BY_GRAM
    w = r.temporary(contiguous((batch, count), torch.float64 if squares else S.dtype))
    with r.scope():
        (_by_gram if squares else _by_dilation)(r, B, w, right, solved, skip)
    parts: dict[str, Any] = {"largest": largest.address, "eigenvalues": w.address}
    parts |= {"solved": solved.address, "squares": squares, "skip": skip, "resolved": resolved}
    rotated = r.matrices((batch, height, count), A.dtype) if right else B
    if right:
        gemm(r, B, right, rotated, skip=skip)
    if count == n:
        blocks = 2 * r.gpu.multiprocessors
        r.launch("svd_graded", **B.as_problem(), **parts, b=B, x=rotated, v=right, blocks=blocks)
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
