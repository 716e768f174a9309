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


def _by_gram(r: CudaRecorder, B: View, w: View, V: View | None, info: View) -> None:
    """The eigenvalues of -Bᴴ B are -s², in the order that is wanted."""
    batch, _, n = B.shape
    gram = r.matrices((batch, n, n), torch.promote_types(B.dtype, torch.float64))
    wide_gram(r, B, gram, -1)
    vectors = V and r.matrices(V.shape, gram.dtype)
    eigh.decompose(r, gram, w, vectors, info)
    if V and vectors:
        r.convert(vectors, V)


def _by_dilation(r: CudaRecorder, B: View, w: View, V: View | None, info: View) -> None:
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
    eigh.decompose(r, dilation, w, vectors, info)
    if vectors:
        qr.factor(r, vectors.narrow(-2, 0, n), square, V)


def decompose(
    r: CudaRecorder, A: View, U: View | None, S: View, Vh: View | None, info: View, full: bool
) -> None:
    A = r.flat(A)
    batch, rows, columns = A.shape
    fields = problem(A, U, S, Vh, info, full)
    plan = _plan(A.dtype, rows, columns, r.gpu)
    if plan is _THREAD:
        return r.launch(plan, **fields)

    source, bases = (A, (U, Vh and Vh.mT)) if rows >= columns else (A.mH, (Vh and Vh.mT, U))
    left, right = (basis and r.flat(basis) for basis in bases)
    _, height, n = source.shape
    order = contiguous if source.strides[-1] < source.strides[-2] else column_major
    B = r.temporary(order(source.shape, A.dtype))
    largest, solved = (r.temporary(contiguous([batch], torch.int32)) for _ in range(2))
    scaled = {"source": source, "target": B, "target_rows": height, "largest": largest.address}
    r.launch(plan, **B.as_problem(), **scaled)
    squares = plan is _BY_GRAM
    w = r.temporary(contiguous((batch, n), torch.float64 if squares else S.dtype))
    with r.scope():
        (_by_gram if squares else _by_dilation)(r, B, w, right, solved)
    parts = {"largest": largest.address, "eigenvalues": w.address, "solved": solved.address}
    parts["squares"], rotated = squares, B
    if right:
        rotated = r.matrices(B.shape, A.dtype)
        gemm(r, B, right, rotated)
    blocks = 2 * r.gpu.multiprocessors
    r.launch("svd_graded", **B.as_problem(), **parts, b=B, x=rotated, v=right, blocks=blocks)
    if left and right:
        triangle = r.matrices(right.shape, A.dtype)
        qr.factor(r, rotated, triangle, left)
        parts["triangle"] = triangle.address
    r.launch("svd_finish", **fields, **parts)


def svd(r: CudaRecorder, results: list[View], A: View, full_matrices: bool, **_: object) -> None:
    U, S, Vh, info = results
    decompose(r, A, U, S, Vh, info, full_matrices)


def svdvals(r: CudaRecorder, results: list[View], A: View, **_: object) -> None:
    S, info = results
    decompose(r, A, None, S, None, info, False)
