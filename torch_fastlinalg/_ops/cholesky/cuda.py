"""The Cholesky factorisation and its gradient."""

from typing import Any

from ..._runtime.plan import SMALL
from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..cholesky_inverse.cuda import (
    Middle,
    adjoint_times,
    invert_triangle,
    mirrored_gemm,
    small_congruence,
)
from ..matmul.cuda import Output, Part, gemm
from ..shared.cuda_failures import expose
from .cuda_plan import plan_cholesky
from .jitter import Jitter


def factor(
    r: CudaRecorder,
    A: View,
    L: View,
    info: View,
    upper: bool = False,
    with_lo_lo: bool = False,
    **options: Any,
) -> None:
    with r.scope():
        A, L = r.flat(A.mH if upper else A), r.flat(L.mH if upper else L)
        batch, n, _ = A.shape
        plan = plan_cholesky(A.dtype, batch, n, r.gpu, with_lo_lo)
        r.launch(plan, dtype=A.dtype, batch=batch, n=n, a=A, factor=L, info=info.address, **options)


def cholesky(r: CudaRecorder, results: list[View], A: View, upper: bool, **_: object) -> None:
    L, info = results
    factor(r, A, L, info, upper)


def cholesky_jittered(
    r: CudaRecorder,
    results: list[View],
    A: View,
    jitter: float | None,
    max_tries: int,
    relative: bool,
    upper: bool,
) -> None:
    L, amounts, info = results
    retries = Jitter.of(amounts.dtype, jitter, max_tries, relative)._asdict()
    factor(r, A, L, info, upper, jitter=retries | {"amounts": amounts.address})


def _gradient(r: CudaRecorder, L: View, grad: View, out: View) -> None:
    """Mᴴ S M with M = L⁻¹. Every product has a triangular operand and result: 5n³/3 in all."""
    if L.shape[-1] <= SMALL:
        return small_congruence(r, Middle.CHOLESKY, L, out, cotangent=grad)
    M, W = r.matrices(L.shape, L.dtype), r.matrices(L.shape, L.dtype)
    invert_triangle(r, L, M)
    if L.dtype.is_complex:
        # As in torch, S keeps a complex diagonal, so neither it nor the result is Hermitian.
        r.copy(mirrored_gemm(r, L, grad, out, factor=0.5), out.diagonal())
        gemm(r, out, M, W, b_part=Part.LOWER)
        return gemm(r, M.mH, W, out, a_part=Part.UPPER, failure_flag=L)
    adjoint_times(r, L, grad, out, factor=0.5, result=Output.HERMITIAN)
    gemm(r, out, M, W, b_part=Part.LOWER, result=Output.LOWER_ONLY)
    adjoint_times(r, M, W, out, result=Output.HERMITIAN, failure_flag=L)


def cholesky_backward(
    r: CudaRecorder, results: list[View], L: View, grad: View, upper: bool, as_torch: bool
) -> None:
    out = results[0].in_column_order()
    if upper:
        L, grad = L.mH, grad.mH
    _gradient(r, L, grad, out)
    if as_torch:
        expose(r, out, L, grad)
