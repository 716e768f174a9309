"""The polar decomposition, by iteration or from the SVD, and its gradient for small matrices."""

from typing import Any

import torch

from ..._runtime.plan import Plan
from ..._runtime.recorder import CudaRecorder, Recorder
from ..._runtime.target import Gpu
from ..._runtime.view import View
from ..._tensors import contiguous
from ..eigh import cuda as eigh
from ..matmul.cuda import Output, gemm
from ..qr import cuda as qr
from ..shared.cuda_gaps import Basis, gap_problem
from ..svd import cuda as svd
from . import cuda_qdwh as qdwh

_THREAD = Plan("native", "polar_thread", "one-sided Jacobi in registers, a thread per matrix")
_ITERATION = Plan("native", "scale", "QDWH, or else the SVD")


def problem(r: Recorder, results: list[View], A: View, special: bool) -> dict[str, Any]:
    places = {name: x.address for name, x in zip(("u", "h", "info"), results, strict=True)}
    A = r.flat(A)
    return {**A.as_problem(), **places, "a": A, "special": special}


def _suits_iteration(dtype: torch.dtype, n: int, gpu: Gpu) -> bool:
    """From here it gains 1.1 to 2.2 times on full rank, and costs other matrices up to 30%."""
    return n >= (512 if dtype.to_real() is torch.float32 else 256) and not gpu.is_consumer


def _iterate(r: CudaRecorder, A: View, U: View, H: View, done: View) -> None:
    """Serves the matrices that clearly have full rank."""
    A, U, H = r.flat(A), r.flat(U), r.flat(H)
    source, target = (A, U) if A.shape[-2] >= A.shape[-1] else (A.mT, U.mT)
    X, largest = r.matrices(source.shape, A.dtype), r.temporary(contiguous(done.shape, done.dtype))
    scaled = {"source": source, "target": X, "target_rows": X.shape[-2], "largest": largest.address}
    r.launch(_ITERATION, **X.as_problem(), **scaled)
    iteration = qdwh.Iteration(r, X)
    iteration.run(target, done, largest)
    qdwh.hermitian_part(r, U, A, H, 1, iteration.declined)


def polar(r: CudaRecorder, results: list[View], A: View, special: bool, **_: str) -> None:
    """With A = W S Vᴴ: U = W Vᴴ and H = V S Vᴴ."""
    U, H, info = results
    (rows, columns), n = A.shape[-2:], min(A.shape[-2:])
    if max(rows, columns) <= 4:
        return r.launch(_THREAD, **problem(r, results, A, special))
    skip = None
    if not special and _suits_iteration(A.dtype, n, r.gpu):
        done = r.temporary(contiguous([info.numel()], torch.int32))
        with r.scope():
            _iterate(r, A, U, H, done)
        skip = done.address
    W = r.matrices((*A.batch, rows, n), A.dtype)
    Vh = r.matrices((*A.batch, columns, n), A.dtype).mT
    S = r.temporary(contiguous((*A.batch, n), A.dtype.to_real()))
    with r.scope():
        svd.decompose(r, A, W, S, Vh, info, False, skip)
    gemm(r, W, Vh, U, skip=skip)
    if special:
        packed, taus = r.matrices(A.shape, A.dtype), r.temporary(contiguous(S.shape, A.dtype))
        qr.factor(r, U, packed, taus=taus)
        parts = {"packed": packed, "taus": taus, "values": S, "u": W}
        addresses = {name: view.address for name, view in parts.items()}
        r.launch("orient", dtype=A.dtype, batch=info.numel(), n=n, **addresses)
        gemm(r, W, Vh, U)
    weighted = r.matrices(Vh.mT.shape, A.dtype)
    r.copy(Vh.mH, weighted, scales=S.as_row())
    gemm(r, weighted, Vh, H, result=Output.HERMITIAN, skip=skip)


def polar_backward(
    r: CudaRecorder, results: list[View], U: View, H: View, gU: View | None, gH: View | None
) -> None:
    w, V = r.temporary(contiguous(H.shape[:-1], H.dtype.to_real())), r.matrices(H.shape, H.dtype)
    eigh.decompose(r, H, w, V, r.temporary(contiguous(H.batch, torch.int32)))
    left, right = (Basis(r.flat(X), g and r.flat(g)).as_field() for X, g in ((U, gU), (V, gH)))
    problem = gap_problem(r, w, None, U, left=left, right=right)
    r.launch("polar_gradient", **problem, out=r.flat(results[0]))
