"""The pivoted factor through ATen, as a loop over the columns."""

import math

import torch
from torch import Tensor

from ..._tensors import default_tolerance, diagonal, per_matrix, widened
from ..shared.reference import fill_nan


def cholesky_pivoted(results: list[Tensor], A: Tensor, tol: float | None, **_: object) -> None:
    """The steps of csrc/cholesky/pivoted.cu. A matrix that has stopped gets zero columns."""
    L, pivots, rank, info = results
    n, finfo = A.shape[-1], torch.finfo(A.dtype)
    rows = torch.arange(n, device=A.device)
    remaining = diagonal(A).real.clone()
    is_open = torch.ones_like(remaining, dtype=torch.bool)
    top = remaining.amax(-1, keepdim=True).clamp(0, finfo.max)
    noise = default_tolerance(n, A.dtype) * top
    least = noise if tol is None else tol * top
    floor = -noise.maximum(least).maximum(math.sqrt(finfo.eps) * top)
    going = torch.ones_like(top, dtype=torch.bool)
    for result in (L, rank, info):
        result.zero_()
    pivots.fill_(-1)
    for j in range(min(n, L.shape[-1]) + 1):
        failed = going & (is_open & ~((remaining >= floor) & remaining.isfinite())).any(-1, True)
        info.masked_fill_(failed[..., 0], j + 1)
        pivot, row = remaining.where(is_open, -torch.inf).max(-1, keepdim=True)
        going &= ~failed & (pivot > 0) & (pivot >= least)
        if j == min(n, L.shape[-1]) or (A.is_cpu and not going.any()):
            break
        floor = floor.where(pivot >= noise, -finfo.max)
        below = A.take_along_dim(row[..., None], -1)[..., 0]
        beside = A.take_along_dim(row[..., None], -2)[..., 0, :]
        known = widened(L[..., :j])
        products = (known @ known.take_along_dim(row[..., None], -2).mH)[..., 0]
        column = (below.where(rows > row, beside.conj()) - products) / pivot.sqrt()
        column = column.where(is_open, 0).where(rows != row, pivot.sqrt())
        L[..., j] = column.where(going, 0)
        pivots[..., j] = row.where(going, -1)[..., 0]
        rank += going[..., 0]
        remaining -= L[..., j].abs().square()
        is_open &= rows != row
    fill_nan(L, per_matrix(info != 0))
    pivots.masked_fill_(info[..., None] != 0, -1)
    rank.masked_fill_(info != 0, 0)
