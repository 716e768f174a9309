"""Cholesky on the CPU: a matrix in each lane of a vector up to 32×32, and potrf above."""

from typing import Any

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from ..cholesky_inverse.cpu import congruence
from ..cholesky_inverse.cuda import Middle
from .jitter import Jitter


def _factor(r: CpuRecorder, A: View, L: View, info: View, upper: bool, **retries: Any) -> None:
    A, L = r.flat(A.mH if upper else A), r.flat(L.mH if upper else L)
    batch, n, _ = A.shape
    problem = {"dtype": A.dtype, "batch": batch, "n": n, "info": info.address, **retries}
    r.in_lanes_or_by_lapack(
        "cholesky", "left-looking", "potrf", 1, (n, n), a=A, factor=L, **problem
    )


def cholesky(r: CpuRecorder, results: list[View], A: View, upper: bool, **_: object) -> None:
    L, info = results
    _factor(r, A, L, info, upper)


def cholesky_jittered(
    r: CpuRecorder,
    results: list[View],
    A: View,
    jitter: float | None,
    max_tries: int,
    relative: bool,
    upper: bool,
) -> None:
    L, amounts, info = results
    retries = Jitter.of(amounts.dtype, jitter, max_tries, relative)._asdict()
    _factor(r, A, L, info, upper, jitter=retries | {"amounts": amounts.address})


def supports_backward(as_torch: bool, **_: object) -> bool:
    return not as_torch


def cholesky_backward(
    r: CpuRecorder, results: list[View], L: View, grad: View, upper: bool, **_: bool
) -> None:
    L, grad = (L.mH, grad.mH) if upper else (L, grad)
    congruence(r, Middle.CHOLESKY, L, results[0], cotangent=r.flat(grad))
