"""The product through ATen, in double precision, which no flag lowers."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..._tensors import widened
from ..shared.reference import folded


def with_sharing(
    gemm: Callable[[Tensor, Tensor], Tensor], A: Tensor, B: Tensor, out: Tensor
) -> None:
    if A.shape[:-2].numel() < B.shape[:-2].numel():
        folded(gemm, A, B, out)
    else:
        folded(gemm, B.mT, A.mT, out.mT)


def matmul(results: list[Tensor], A: Tensor, B: Tensor, **_: bool) -> None:
    with_sharing(torch.matmul, widened(A), widened(B), *results)
