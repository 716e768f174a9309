"""Cholesky on the CPU: a matrix in each lane of a vector up to 32×32, and potrf above."""

import cmath
from typing import Any

from torch import Tensor
from torch.linalg import cholesky_ex as _potrf

from ..._runtime.checks import any_failed
from ..._runtime.declaration import fits_lanes
from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from ..._tensors import diagonal, per_matrix
from ..cholesky_inverse.cpu import congruence
from ..cholesky_inverse.cuda import Middle
from ..shared.reference import fill_nan
from . import reference
from .jitter import Jitter


def _factor(r: CpuRecorder, A: View, L: View, info: View, upper: bool, **retries: Any) -> None:
    A, L = r.flat(A.mH if upper else A), r.flat(L.mH if upper else L)
    batch, n, _ = A.shape
    problem = {"dtype": A.dtype, "batch": batch, "n": n, "info": info.address, **retries}
    r.in_lanes("cholesky", "left-looking", 1, (n, n), a=A, factor=L, **problem)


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


def supports_backward(L: Tensor, as_torch: bool, **_: object) -> bool:
    return fits_lanes(L=L) and not as_torch


def cholesky_backward(
    r: CpuRecorder, results: list[View], L: View, grad: View, upper: bool, **_: bool
) -> None:
    L, grad = (L.mH, grad.mH) if upper else (L, grad)
    congruence(r, Middle.CHOLESKY, L, results[0], cotangent=r.flat(grad))


def by_lapack(results: list[Tensor], A: Tensor, upper: bool, **_: object) -> None:
    """In place, and with no more passes if nothing failed."""
    L, info = results
    _potrf(A, upper=upper, out=(L, info))
    if any_failed(info) or not cmath.isfinite(diagonal(L).sum().item()):
        failed = (info != 0) | ~diagonal(L).real.sum(-1).isfinite()
        info[failed] = (
            reference.factor((A.mH if upper else A)[failed])[1].clamp(min=1).to(info.dtype)
        )
        fill_nan(L, per_matrix(failed))


def jittered_by_lapack(results: list[Tensor], A: Tensor, upper: bool, **retries: Any) -> None:
    L, amounts, info = results
    by_lapack([L, info], A, upper)
    amounts.zero_()
    if any_failed(info):
        failed = info != 0
        parts = [x[failed] for x in results]
        reference.cholesky_jittered(parts, A[failed], upper=upper, **retries)
        L[failed], amounts[failed], info[failed] = parts
