"""Runs LAPACK in the matrices' own precision, and a careful reference on those that it fails."""

import cmath
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_Fill = Callable[[list[Any], Tensor], None]


def is_finite(x: Tensor) -> bool:
    """A sum that overflows only costs the closer look."""
    return cmath.isfinite(x.sum().item())


def _attempt(lapack: _Fill, results: list[Any], A: Tensor) -> bool:
    """LAPACK may print, hang or refuse a whole batch for a matrix that is not finite."""
    if not is_finite(A):
        return False
    try:
        lapack(results, A)
    except torch.linalg.LinAlgError:
        return False
    return all(is_finite(x) for x in results if x is not None and x.dtype is not torch.int32)


def with_retry(lapack: _Fill, reference: _Fill, results: list[Any], A: Tensor) -> None:
    """Each result is dense, and has the batch shape of A."""
    if _attempt(lapack, results, A):
        return
    rank, batch = A.dim() - 2, A.shape[:-2].numel()
    results = [x if x is None else x.view(batch, *x.shape[rank:]) for x in results]
    A = A.reshape(batch, *A.shape[-2:])
    finite = A.sum((-2, -1)).isfinite()
    if batch == 1 or not finite.any():
        return reference(results, A)
    first_half = torch.arange(batch) < batch // 2
    for part in (first_half, ~first_half) if finite.all() else (finite, ~finite):
        count = int(part.sum())
        own = [x if x is None else torch.empty_like(x[:count]) for x in results]
        with_retry(lapack, reference, own, A[part])
        for whole, x in zip(results, own, strict=True):
            if x is not None:
                whole[part] = x
