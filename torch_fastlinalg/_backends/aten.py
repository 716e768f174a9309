"""The ops through ATen: on the CPU, on GPUs without our kernels, and for `backend="cusolver"`.

They name ATen's ops directly, because a user may have put ours in place of `torch.linalg`'s.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._tensors import diagonal, hermitian_from_lower, per_matrix, widened
from . import scaled
from .jitter import Jitter

# While set, `override_torch` passes calls on to torch's own kernels.
wants_stock_kernels = ContextVar("wants_stock_kernels", default=False)


@contextlib.contextmanager
def stock_kernels() -> Iterator[None]:
    token = wants_stock_kernels.set(True)
    try:
        yield
    finally:
        wants_stock_kernels.reset(token)


@stock_kernels()
def _factor(A: Tensor) -> tuple[Tensor, Tensor]:
    """torch's factor and info, with the NaN and infinite pivots that it lets through reported."""
    L, info = torch.ops.aten.linalg_cholesky_ex(A)
    n = A.shape[-1]
    pivots = diagonal(L).real
    good = ((pivots > 0) & pivots.isfinite()).cumprod(-1).sum(-1)
    good = torch.where(info > 0, good.minimum(info - 1), good)
    return L, torch.where(good == n, 0, good + 1)


def _report(factor: Tensor, status: Tensor, upper: bool, L: Tensor, info: Tensor) -> None:
    scaled.fill_nan(factor, per_matrix(status != 0))
    L.copy_(factor.mH if upper else factor)
    info.copy_(status)


@stock_kernels()
def cholesky(results: list[Tensor], A: Tensor, upper: bool, *_: object) -> None:
    if A.is_cpu:  # In place, and with no more passes if nothing failed.
        L, info = results
        torch.ops.aten.linalg_cholesky_ex.L(A, upper=upper, L=L, info=info)
        if info.any() or not diagonal(L).real.sum().isfinite():
            failed = (info != 0) | ~diagonal(L).real.sum(-1).isfinite()
            info[failed] = _factor((A.mH if upper else A)[failed])[1].clamp(min=1).to(info.dtype)
            scaled.fill_nan(L, per_matrix(failed))
        return
    _report(*_factor(A.mH if upper else A), upper, *results)


def cholesky_jittered(results: list[Tensor], A: Tensor, *options: Any) -> None:
    (L, amounts, info), (*retries, upper) = results, options
    A, jitter = A.mH if upper else A, Jitter.of(amounts.dtype, *retries)
    factor, status = _factor(A)
    mean = widened(diagonal(A).real).mean(-1)
    scaled_amount = (jitter.first * mean).to(amounts.dtype)
    usable = (scaled_amount > 0) & scaled_amount.isfinite() & jitter.relative
    amount = scaled_amount.where(usable, max(jitter.first, torch.finfo(amounts.dtype).tiny))
    amounts.zero_()
    for _ in range(jitter.retries):
        failed = status != 0
        if not failed.any():
            break
        shifted = A[failed]
        diagonal(shifted).add_(amount[failed][..., None])
        factor[failed], status[failed] = _factor(shifted)
        amounts[failed] = amount[failed]
        amount = (amount * 10).clamp(max=torch.finfo(amounts.dtype).max)
    _report(factor, status, upper, L, info)


def _folded(function: Callable[[Tensor, Tensor], Tensor], T: Tensor, B: Tensor, X: Tensor) -> None:
    """X = function(T, B). Where T is shared, B's batch becomes columns, and T is not expanded."""
    rank = X.dim()
    T = T[(None,) * (rank - T.dim())]
    shared = [d for d in range(rank - 2) if X.shape[d] > 1 and (T.shape[d] == 1 or not T.stride(d))]
    T = T[tuple(0 if d in shared else slice(None) for d in range(rank))]
    B, X = (
        M.expand(*X.shape[:-2], -1, -1).movedim(shared, [*range(-len(shared) - 1, -1)])
        for M in (B, X)
    )
    X.copy_(function(T, B.flatten(-len(shared) - 1)).reshape(X.shape))


def matmul(results: list[Tensor], A: Tensor, B: Tensor, *_: bool) -> None:
    (out,), A, B = results, widened(A), widened(B)
    if A.shape[:-2].numel() < B.shape[:-2].numel():
        _folded(torch.matmul, A, B, out)
    else:
        _folded(torch.matmul, B.mT, A.mT, out.mT)


@stock_kernels()
def solve_triangular(
    results: list[Tensor], A: Tensor, B: Tensor, upper: bool, left: bool, unit: bool
) -> None:
    solve = partial(torch.ops.aten.linalg_solve_triangular, upper=upper == left, unitriangular=unit)
    _folded(solve, *(M if left else M.mT for M in (A, B, *results)))


@stock_kernels()
def cholesky_solve(results: list[Tensor], B: Tensor, L: Tensor, upper: bool) -> None:
    def twice(L: Tensor, B: Tensor) -> Tensor:
        solve = torch.ops.aten.linalg_solve_triangular
        return solve(L.mH, solve(L, B, upper=False), upper=True)

    _folded(twice, L.mH if upper else L, B, *results)


def cholesky_inverse(results: list[Tensor], L: Tensor, upper: bool) -> None:
    (X,) = results
    cholesky_solve(results, torch.eye(L.shape[-1], dtype=L.dtype, device=L.device), L, upper)
    X.copy_(hermitian_from_lower(X))
