"""The polar decomposition from our SVD and products."""

import torch
from torch import Tensor

from ..._tensors import hermitian_from_lower
from ..matmul.op import matmul
from ..svd.op import svd_ex


def polar(results: list[Tensor], A: Tensor, special: bool, **_: str) -> None:
    U, H, info = results
    W, S, Vh, status = svd_ex(A, False)
    if special:
        sign = torch.linalg.slogdet(matmul(W, Vh).nan_to_num(0)).sign
        W[..., -1] *= sign[..., None]
        S[..., -1] *= sign
    U.copy_(matmul(W, Vh))
    H.copy_(hermitian_from_lower(matmul(Vh.mH * S[..., None, :], Vh)))
    info.copy_(status)
