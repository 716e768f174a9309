"""The ops through ATen: all of them on the CPU, and Cholesky for `backend="cusolver"`."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch
from torch import Tensor

from .._tensors import diagonal, per_matrix
from . import scaled
from .jitter import Jitter

# While set, `override_torch` passes calls on to torch's own kernels.
wants_stock_kernels = ContextVar("wants_stock_kernels", default=False)


@contextlib.contextmanager
def _stock_kernels() -> Iterator[None]:
    token = wants_stock_kernels.set(True)
    try:
        yield
    finally:
        wants_stock_kernels.reset(token)


def _widened(A: Tensor) -> Tensor:
    """Double precision on the CPU, where no flag or autocast region lowers it again."""
    return A.to(torch.promote_types(A.dtype, torch.float64)) if A.is_cpu else A


@_stock_kernels()
def eigh(A: Tensor, w: Tensor, V: Tensor | None, info: Tensor) -> None:
    # Single-precision LAPACK fails on low-rank matrices with zero rows.
    def solver(A: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        if V is None:
            return (
                torch.linalg.eigvalsh(_widened(A)),
                None,
                torch.zeros_like(info, dtype=torch.bool),
            )
        values, vectors = torch.linalg.eigh(_widened(A))
        return values, vectors, ~vectors.sum((-2, -1)).isfinite()

    scaled.eigh(solver, A, w, V, info)


def _factor(A: Tensor) -> tuple[Tensor, Tensor]:
    """torch's factor and info, with the NaN and infinite pivots that it lets through reported."""
    L, info = torch.linalg.cholesky_ex(A)
    n = A.shape[-1]
    pivots = diagonal(L).real
    good = ((pivots > 0) & pivots.isfinite()).cumprod(-1).sum(-1)
    good = torch.where(info > 0, good.minimum(info - 1), good)
    return L, torch.where(good == n, 0, good + 1)


@_stock_kernels()
def cholesky(A: Tensor, L: Tensor, info: Tensor, jitter: Jitter) -> None:
    factor, status = _factor(A)
    if jitter.amounts is not None:
        jitter.amounts.zero_()
        mean = diagonal(A).real.mean(-1)
        amount = jitter.first * (mean if jitter.relative else torch.ones_like(mean))
        for _ in range(jitter.retries):
            failed = status != 0
            if not failed.any():
                break
            shifted = A[failed]
            diagonal(shifted).add_(amount[failed][..., None])
            factor[failed], status[failed] = _factor(shifted)
            jitter.amounts[failed] = amount[failed]
            amount = amount * 10
    scaled.fill_nan(factor, per_matrix(status != 0))
    L.copy_(factor)
    info.copy_(status)


def matmul(A: Tensor, B: Tensor, out: Tensor) -> None:
    out.copy_(_widened(A) @ _widened(B))


def solve(T: Tensor, B: Tensor, upper: bool, unit: bool, twice: bool, X: Tensor) -> None:
    B = torch.linalg.solve_triangular(T, B, upper=upper, unitriangular=unit)
    X.copy_(torch.linalg.solve_triangular(T.mH, B, upper=not upper) if twice else B)
