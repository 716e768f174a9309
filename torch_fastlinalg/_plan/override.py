"""Where torch is faster, so that `override_torch` leaves a call to it. All are single matrices."""

import torch
from torch import Tensor

from .solve import FEW_VECTORS


def _lone_size(A: Tensor) -> int:
    """n if A is one square matrix, and else 0."""
    n = A.shape[-1] if A.dim() else 0
    return n if A.numel() == n * n else 0


def torch_finds_qr_faster(A: Tensor) -> bool:
    """In complex128 we reach 0.8 to 0.9 times its speed from 512x512, but 1.3 at 8192x512."""
    if A.dtype is not torch.complex128 or A.dim() < 2:
        return False
    rows, columns = A.shape[-2:]
    return A.numel() == rows * columns and min(rows, columns) > 256 and rows < 16 * columns


def torch_solves_faster(T: Tensor, B: Tensor) -> bool:
    """A narrow chain of tiles reaches 0.4 to 0.9 times its speed, and complex128 ties at best."""
    n = _lone_size(T)
    if n <= 128:
        return False
    return FEW_VECTORS < B.numel() // n <= (8192 if T.dtype is torch.complex128 else 64)
