"""What the derivatives at constant rank lack when the dropped singular values are not zero."""

import torch
from torch import Tensor

from ..._tensors import per_matrix, value_rounding
from ..matmul.op import matmul
from ..shared.failures import is_on_host
from ..svd.op import svd_ex


def lacks_rank(rank: Tensor, size: int) -> Tensor:
    return per_matrix(rank < size)


def through_truncation(A: Tensor, rank: Tensor, E: Tensor) -> Tensor:
    """How the best approximation of that rank follows a change E. The map is its own adjoint.

    It leaves E's part between two dropped vectors, which the formulas at constant rank ignore.
    """
    n = min(A.shape[-2:])
    if not A.numel() or (is_on_host(rank) and (rank == n).all()):
        return E
    U, S, Vh, _ = svd_ex(A.where(lacks_rank(rank, n), 0), False)
    S = S.unsqueeze(-2)
    kept = torch.ones_like(S).cumsum(-1) <= per_matrix(rank)
    noise = value_rounding(n, A.dtype) * S.detach().narrow(-1, 0, 1)
    across = kept.mT & ~kept & (noise < S)
    ratio = S.where(across, 0) / S.mT.where(across, 1)
    ratio = ratio + ratio.mT
    # The vectors of other matrices may be tied, and then have no derivative.
    U, Vh = (X.where(across.any((-2, -1), keepdim=True), 0) for X in (U, Vh))
    inner = matmul(matmul(U.mH, E), Vh.mH)
    return E + matmul(matmul(U, (ratio * inner + inner.mH) * (ratio / (1 - ratio * ratio))), Vh)
