"""Gives ATen's routines our contract: scaled, finite input, our signs, and NaN on failure.

Backends bind torch's functions at import, because a user may later put ours in their place.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..._tensors import per_matrix


def folded(function: Callable[[Tensor, Tensor], Tensor], T: Tensor, B: Tensor, X: Tensor) -> None:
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


def fill_nan(x: Tensor, mask: Tensor) -> None:
    x.masked_fill_(mask, complex(torch.nan, torch.nan) if x.is_complex() else torch.nan)


def fix_signs(V: Tensor, *partners: Tensor) -> None:
    """Makes each vector's largest entry real and positive, as csrc/core/phase.cuh does.

    The vector's partner is multiplied by the conjugate factor.
    """
    sizes = V.abs()
    largest = sizes.amax(-2, keepdim=True)
    first = (sizes >= largest * (1 - 2 * torch.finfo(V.dtype).eps)).byte().argmax(-2, keepdim=True)
    factors = V.gather(-2, first).sgn().conj()
    V.mul_(factors).scatter_(-2, first, largest.to(V.dtype))
    for U in partners:
        n = min(U.shape[-1], V.shape[-1])
        U[..., :n].mul_(factors[..., :n].conj())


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
