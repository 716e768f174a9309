"""Keeps the intermediate results of a derivative in range."""

import torch
from torch import Tensor

from .constant import constant


def split_size(X: Tensor) -> tuple[Tensor, Tensor]:
    """Each matrix with entries near 1, and the constant factor that restores it."""
    size = constant(X).abs().amax((-2, -1), keepdim=True) if X.numel() else X.real.new_ones(())
    size = size.where(size >= torch.finfo(X.dtype).tiny, 1)
    return X / size, size
