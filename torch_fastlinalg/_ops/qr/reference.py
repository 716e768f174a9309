"""QR through ATen, in double precision. In single, LAPACK can give NaN on zero rows."""

import torch
from torch import Tensor

from ..._tensors import widened


def qr(results: list[Tensor], A: Tensor, mode: str) -> None:
    Q, R = torch.ops.aten.linalg_qr(widened(A), mode)
    results[1].copy_(R)
    if mode != "r":
        results[0].copy_(Q)


def geqrf(results: list[Tensor], A: Tensor) -> None:
    for result, value in zip(results, torch.ops.aten.geqrf(widened(A)), strict=True):
        result.copy_(value)
