"""QR on the CPU: a matrix in each lane of a vector up to 32×32, and geqrf above."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.linalg import qr as _qr

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from ..shared.cpu_retry import with_retry
from . import reference
from .cuda import problem


def _factor(
    r: CpuRecorder, A: View, R: View, Q: View | None = None, taus: View | None = None
) -> None:
    r.in_lanes("qr", "Householder", 5, A.shape[-2:], **problem(r.flat(A), R, Q, taus))


def qr(r: CpuRecorder, results: list[View], A: View, mode: str) -> None:
    Q, R = results
    _factor(r, A, R, None if mode == "r" else Q)


def geqrf(r: CpuRecorder, results: list[View], A: View) -> None:
    packed, taus = results
    _factor(r, A, packed, taus=taus)


def qr_by_lapack(results: list[Any], A: Tensor, mode: str) -> None:
    def lapack(results: list[Any], A: Tensor) -> None:
        Q, R = results
        _qr(A, mode, out=(A.new_empty(0) if Q is None else Q, R))

    Q, R = results
    with_retry(lapack, partial(reference.qr, mode=mode), [None if mode == "r" else Q, R], A)


def geqrf_by_lapack(results: list[Tensor], A: Tensor) -> None:
    def lapack(results: list[Tensor], A: Tensor) -> None:
        torch.ops.aten.geqrf.a(A, a=results[0], tau=results[1])

    with_retry(lapack, reference.geqrf, results, A)
