"""The SVD and the polar decomposition, from the eigensolver, products and QR.

Let B be the one of A and Aᴴ that is not wide. An eigenproblem gives its singular values and right
vectors V. The columns of B V are then orthogonal up to rounding of ‖B‖, so their QR has a diagonal
R to the same accuracy, and its Q is a whole basis of left vectors at any rank. Before that QR, the
columns of a graded matrix are made orthogonal to their own rounding: see csrc/svd/graded.cu.
"""

import torch

from ..._plan.cpu import plan_lanes
from ..._plan.qr import SVD_BY_GRAM, SVD_THREAD, plan_svd
from ..._tensors import column_major, contiguous
from . import qr
from .eigh import decompose
from .product import Result, product
from .recorder import Recorder
from .view import View


def _convert(r: Recorder, singles: View, doubles: View, widens: bool) -> None:
    count = singles.numel() * singles.dtype.itemsize // 4
    r.launch(
        "convert", singles=singles.address, doubles=doubles.address, count=count, widens=widens
    )


def _by_gram(r: Recorder, B: View, w: View, V: View | None, info: View) -> None:
    """The eigenvalues of -Bᴴ B are -s², in the order that is wanted."""
    batch, _, n = B.shape
    gram = r.matrices((batch, n, n), torch.promote_types(B.dtype, torch.float64))
    with r.scope():
        wide = r.matrices(B.shape, gram.dtype)._replace(strides=B.strides)
        _convert(r, B, wide, widens=True)
        product(r, wide.mH, wide, gram, factor=-1, result=Result.LOWER_ONLY)
    vectors = V and r.matrices(V.shape, gram.dtype)
    decompose(r, gram, w, vectors, info)
    if V and vectors:
        _convert(r, V, vectors, widens=False)


def _by_dilation(r: Recorder, B: View, w: View, V: View | None, info: View) -> None:
    """[0 Bᴴ; B 0] has the eigenvalues -s, with eigenvectors [v; -u] / √2.

    Those of small s mix with their twins for +s, so QR makes the v orthonormal again.
    """
    batch, rows, n = B.shape
    dilation = r.matrices((batch, 2 * n, 2 * n), B.dtype)
    square = r.matrices((batch, n, n), B.dtype)
    if rows > n:
        qr.factor(r, B, square)
    r.launch("clear", data=dilation.address, count=dilation.numel() * B.dtype.itemsize)
    r.copy(square if rows > n else B, dilation.narrow(-2, n, n).narrow(-1, 0, n))
    vectors = V and r.matrices((batch, 2 * n, n), B.dtype)
    decompose(r, dilation, w, vectors, info)
    if vectors:
        qr.factor(r, vectors.narrow(-2, 0, n), square, V)


def _decompose(
    r: Recorder, A: View, U: View | None, S: View, Vh: View | None, info: View, full: bool
) -> None:
    """Fills dense results: U is column-major, and Vh row-major."""
    A = r.flat(A)
    batch, rows, columns = A.shape
    vectors = {"u": U and U.address, "vh": Vh and Vh.address, "full": full}
    problem = {**A.as_problem(), **vectors, "a": A, "values": S.address, "info": info.address}
    if r.target.vector_bytes:
        return r.launch(plan_lanes("svd", rows, columns, r.target), **problem)
    plan = plan_svd(A.dtype, rows, columns, r.gpu)
    if plan is SVD_THREAD:
        return r.launch(plan, **problem)

    source, bases = (A, (U, Vh and Vh.mT)) if rows >= columns else (A.mH, (Vh and Vh.mT, U))
    left, right = (basis and r.flat(basis) for basis in bases)
    _, height, n = source.shape
    order = contiguous if source.strides[-1] < source.strides[-2] else column_major
    B = r.temporary(order(source.shape, A.dtype))
    largest, solved = (r.temporary(contiguous([batch], torch.int32)) for _ in range(2))
    scaled = {"source": source, "target": B, "target_rows": height, "largest": largest.address}
    r.launch(plan, **B.as_problem(), **scaled)
    squares = plan is SVD_BY_GRAM
    w = r.temporary(contiguous((batch, n), torch.float64 if squares else S.dtype))
    with r.scope():
        (_by_gram if squares else _by_dilation)(r, B, w, right, solved)
    parts = {"largest": largest.address, "eigenvalues": w.address, "solved": solved.address}
    parts["squares"], rotated = squares, B
    if right:
        rotated = r.matrices(B.shape, A.dtype)
        product(r, B, right, rotated)
    blocks = 2 * r.gpu.multiprocessors
    r.launch("svd_graded", **B.as_problem(), **parts, b=B, x=rotated, v=right, blocks=blocks)
    if left and right:
        triangle = r.matrices(right.shape, A.dtype)
        qr.factor(r, rotated, triangle, left)
        parts["triangle"] = triangle.address
    r.launch("svd_finish", **problem, **parts)


def svd(r: Recorder, results: list[View], A: View, full_matrices: bool) -> None:
    U, S, Vh, info = results
    _decompose(r, A, U, S, Vh, info, full_matrices)


def svdvals(r: Recorder, results: list[View], A: View) -> None:
    S, info = results
    _decompose(r, A, None, S, None, info, False)


def polar(r: Recorder, results: list[View], A: View, special: bool) -> None:
    """With A = W S Vᴴ: U = W Vᴴ and H = V S Vᴴ."""
    U, H, info = results
    (rows, columns), n = A.shape[-2:], min(A.shape[-2:])
    if r.target.vector_bytes:
        A, plan = r.flat(A), plan_lanes("polar", rows, columns, r.target)
        outputs = {"u": U.address, "h": H.address, "info": info.address}
        return r.launch(plan, **A.as_problem(), a=A, special=special, **outputs)
    W = r.matrices((*A.batch, rows, n), A.dtype)
    Vh = r.matrices((*A.batch, columns, n), A.dtype).mT
    S = r.temporary(contiguous((*A.batch, n), A.dtype.to_real()))
    with r.scope():
        _decompose(r, A, W, S, Vh, info, False)
    product(r, W, Vh, U)
    if special:
        packed, taus = r.matrices(A.shape, A.dtype), r.temporary(contiguous(S.shape, A.dtype))
        qr.factor(r, U, packed, taus=taus)
        parts = {"packed": packed, "taus": taus, "values": S, "u": W}
        addresses = {name: view.address for name, view in parts.items()}
        r.launch("orient", dtype=A.dtype, batch=info.numel(), n=n, **addresses)
        product(r, W, Vh, U)
    weighted = r.matrices(Vh.mT.shape, A.dtype)
    r.copy(Vh.mH, weighted, scales=S.as_row())
    product(r, weighted, Vh, H, result=Result.HERMITIAN)
