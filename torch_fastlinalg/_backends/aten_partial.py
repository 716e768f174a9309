"""The Cholesky update and the pivoted factor through ATen, as loops over the columns."""

import math

import torch
from torch import Tensor

from .._tensors import default_tolerance, diagonal, per_matrix, widened
from .scaled import fill_nan


def cholesky_update(
    results: list[Tensor], L: Tensor, V: Tensor, downdate: bool, upper: bool
) -> None:
    """The rotations of csrc/cholesky/update.cu."""
    out, info = results
    V = V if V.shape[-1] else V.new_zeros(V.shape[-2], 1)
    columns = widened(L.mH if upper else L).expand(out.shape).tril().mT.contiguous()
    vectors = widened(V).expand(*out.shape[:-1], -1).mT.clone()
    for vector in vectors.unbind(-2):
        for j, column in enumerate(columns.unbind(-2)):
            x, v = column[..., j:], vector[..., j:]
            size, other = x[..., :1].abs(), v[..., :1].abs()
            if downdate:
                length = (size - other).where(size > other, torch.nan).sqrt() * (
                    size + other
                ).sqrt()
                a, b = x[..., :1] / length, -v[..., :1] / length
                x.copy_(a.conj() * x + b.conj() * v)
                v.copy_((v + b * x) * (length / size))
            else:
                length = size.hypot(other)
                a = (x[..., :1] / length).where(length != 0, 1)
                b = (v[..., :1] / length).where(length != 0, 0)
                turned = a.conj() * x + b.conj() * v
                v.copy_(a * v - b * x)
                x.copy_(turned)
            x[..., :1] = length
    out.copy_(columns.conj() if upper else columns.mT)
    good = diagonal(out).isfinite().cumprod(-1).sum(-1)
    info.copy_(torch.where(good == out.shape[-1], 0, good + 1))
    fill_nan(out, per_matrix(info != 0))


def cholesky_pivoted(results: list[Tensor], A: Tensor, _: int | None, tol: float | None) -> None:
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
