"""Gives a library's eigensolver or SVD our contract: scaled, finite input, and NaN on failure."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._tensors import hermitian_from_lower, per_matrix

# Takes full Hermitian matrices; returns values, vectors or None, and which results are inaccurate.
Solver = Callable[[Tensor], tuple[Tensor, Tensor | None, Tensor]]


def fill_nan(x: Tensor, mask: Tensor) -> None:
    x.masked_fill_(mask, complex(torch.nan, torch.nan) if x.is_complex() else torch.nan)


def fix_signs(V: Tensor) -> Tensor:
    """Makes each vector's largest entry real and positive, as csrc/core/phase.cuh does.

    Returns what each was multiplied by.
    """
    sizes = V.abs()
    largest = sizes.amax(-2, keepdim=True)
    first = (sizes >= largest * (1 - 2 * torch.finfo(V.dtype).eps)).byte().argmax(-2, keepdim=True)
    factors = V.gather(-2, first).sgn().conj()
    V.mul_(factors).scatter_(-2, first, largest.to(V.dtype))
    return factors


def normalize(A: Tensor) -> tuple[Tensor, Tensor]:
    """Scales contiguous matrices in place, to entries near 1, and zeroes those that are not finite.

    Returns the powers of two that undo it, and which matrices were not finite.
    """
    parts = torch.view_as_real(A).flatten(-2) if A.is_complex() else A
    largest = parts.abs().amax((-2, -1))
    not_finite = ~largest.isfinite()
    tiny = torch.finfo(A.dtype).tiny
    largest = largest.nan_to_num(1.0).clamp(tiny, 1 / tiny)
    power_of_two = largest / (2 * torch.frexp(largest).mantissa)
    parts.div_(per_matrix(power_of_two))
    if not A.is_cpu or not_finite.any():
        parts.masked_fill_(per_matrix(not_finite), 0)
    return power_of_two, not_finite


def report(
    info: Tensor, not_finite: Tensor, inaccurate: Tensor, values: Tensor, *bases: Tensor | None
) -> None:
    """Sets `info`, and fills the results of failed matrices with NaN."""
    info.copy_(torch.where(not_finite, 1, 2 * (inaccurate | ~values.isfinite().all(-1))))
    for result in (values[..., None], *bases):
        if result is not None and (not info.is_cpu or info.any()):
            fill_nan(result, per_matrix(info != 0))


def eigh(solver: Solver, A: Tensor, w: Tensor, V: Tensor | None, info: Tensor) -> None:
    A = hermitian_from_lower(A).contiguous()
    power_of_two, not_finite = normalize(A)
    values, vectors, inaccurate = solver(A)
    w.copy_(values * power_of_two[..., None])
    if V is not None and vectors is not None:
        fix_signs(V.copy_(vectors))
    report(info, not_finite, inaccurate, w, V)
