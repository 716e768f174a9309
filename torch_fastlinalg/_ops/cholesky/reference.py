"""Cholesky through ATen, which is cuSOLVER on CUDA."""

import torch
from torch import Tensor

from ..._runtime.plan import Plan
from ..._tensors import diagonal, per_matrix, widened, working_dtype
from ..shared.reference import fill_nan
from .jitter import Jitter


def plan_cusolver(A: Tensor) -> Plan:
    return Plan("cusolver", "", "cuSOLVER, through ATen", A.numel() * working_dtype(A).itemsize)


def factor(A: Tensor) -> tuple[Tensor, Tensor]:
    """torch's factor and info, with the NaN and infinite pivots that it lets through reported."""
    L, info = torch.ops.aten.linalg_cholesky_ex(A)
    n = A.shape[-1]
    pivots = diagonal(L).real
    good = ((pivots > 0) & pivots.isfinite()).cumprod(-1).sum(-1)
    good = torch.where(info > 0, good.minimum(info - 1), good)
    return L, torch.where(good == n, 0, good + 1)


def _report(lower: Tensor, status: Tensor, upper: bool, L: Tensor, info: Tensor) -> None:
    fill_nan(lower, per_matrix(status != 0))
    L.copy_(lower.mH if upper else lower)
    info.copy_(status)


def cholesky(results: list[Tensor], A: Tensor, upper: bool, **_: object) -> None:
    _report(*factor(A.mH if upper else A), upper, *results)


def cholesky_jittered(
    results: list[Tensor],
    A: Tensor,
    jitter: float | None,
    max_tries: int,
    relative: bool,
    upper: bool,
) -> None:
    L, amounts, info = results
    A, first = A.mH if upper else A, Jitter.of(amounts.dtype, jitter, max_tries, relative).first
    lower, status = factor(A)
    mean = widened(diagonal(A).real).mean(-1)
    scaled_amount = (first * mean).to(amounts.dtype)
    usable = (scaled_amount > 0) & scaled_amount.isfinite() & relative
    amount = scaled_amount.where(usable, max(first, torch.finfo(amounts.dtype).tiny))
    amounts.zero_()
    for _ in range(max_tries):
        failed = status != 0
        if not failed.any():
            break
        shifted = A[failed]
        diagonal(shifted).add_(amount[failed][..., None])
        lower[failed], status[failed] = factor(shifted)
        amounts[failed] = amount[failed]
        amount = (amount * 10).clamp(max=torch.finfo(amounts.dtype).max)
    _report(lower, status, upper, L, info)
