"""Help for LAPACK and cuSOLVER where many entries are equal, and roundings all lean one way."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._tensors import diagonal, is_widest


def has_many(A: Tensor, zeros_too: bool = False) -> Tensor:
    """Whether a quarter of the sizes in the last row, or in the first column, are repeats."""

    def repeats(edge: Tensor) -> Tensor:
        sizes = edge.abs().sort().values
        equal = sizes.diff() == 0
        return 4 * (equal if zeros_too else equal & (sizes[..., 1:] > 0)).sum(-1) >= edge.shape[-1]

    return repeats(A[..., -1, :]) | repeats(A[..., 0])


def in_double(A: Tensor) -> Tensor | None:
    """The matrices that have many and cannot be widened, if there are any."""
    if is_widest(A) and (needy := has_many(A)).any():
        return needy
    return None


def newton_schulz_step(
    Q: Tensor, product: Callable[[Tensor, Tensor], Tensor] = torch.matmul
) -> Tensor:
    """Nearly orthonormal columns, after a Newton step towards the nearest orthonormal ones."""
    excess = product(Q.mH, Q)
    diagonal(excess).sub_(1)
    return Q.sub_(product(Q, excess), alpha=0.5)


def stirred(A: Tensor) -> Tensor:
    """A real reflector times A, which leaves no rows equal. A second call undoes it."""
    v = torch.arange(1, A.shape[-2] + 1, dtype=torch.float64, device=A.device).square().sin()
    v = v.to(A.dtype)[:, None]
    return A - (2 * v / v.square().sum()) * (v * A).sum(-2, keepdim=True)


def stir_both_sides(A: Tensor, which: Tensor) -> None:
    A[which] = stirred(stirred(A[which]).mT).mT
