"""Gives a library eigensolver the contract of ours: scaled, finite input, and NaN on failure."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._tensors import hermitian_from_lower, per_matrix

# Takes full Hermitian matrices; returns values, vectors or None, and which results are inaccurate.
Solver = Callable[[Tensor], tuple[Tensor, Tensor | None, Tensor]]


def fill_nan(x: Tensor, mask: Tensor) -> None:
    x.masked_fill_(mask, complex(torch.nan, torch.nan) if x.is_complex() else torch.nan)


def _fix_signs(V: Tensor) -> None:
    """Makes each vector's largest entry real and positive, as csrc/core/phase.cuh does."""
    sizes = V.abs()
    largest = sizes.amax(-2, keepdim=True)
    first = (sizes >= largest * (1 - 2 * torch.finfo(V.dtype).eps)).byte().argmax(-2, keepdim=True)
    V.mul_(V.gather(-2, first).sgn().conj()).scatter_(-2, first, largest.to(V.dtype))


def eigh(solver: Solver, A: Tensor, w: Tensor, V: Tensor | None, info: Tensor) -> None:
    A = hermitian_from_lower(A).contiguous()
    parts = torch.view_as_real(A).flatten(-2) if A.is_complex() else A
    largest = torch.linalg.vector_norm(parts, torch.inf, dim=(-2, -1))
    not_finite = ~largest.isfinite()
    tiny = torch.finfo(A.dtype).tiny
    largest = largest.nan_to_num(1.0).clamp(tiny, 1 / tiny)
    power_of_two = largest / (2 * torch.frexp(largest).mantissa)
    parts.div_(per_matrix(power_of_two)).masked_fill_(per_matrix(not_finite), 0)

    values, vectors, inaccurate = solver(A)
    w.copy_(values * power_of_two[..., None])
    inaccurate = inaccurate | ~w.isfinite().all(-1)
    info.copy_(torch.where(not_finite, 1, 2 * inaccurate))
    fill_nan(w, info[..., None] != 0)
    if V is not None and vectors is not None:
        _fix_signs(V.copy_(vectors))
        fill_nan(V, per_matrix(info != 0))
