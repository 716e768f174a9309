"""Which matrices a derivative treats as failed: those whose results are all NaN.

A finite loss must have masked them, so they get and add a zero gradient. Every answer here
broadcasts against the matrices. See _backends/native/failures.py for the kernels' side.
"""

import torch
from torch import Tensor


def succeeded(result: Tensor) -> Tensor:
    """For a factorisation's own result, which is all NaN if `info` is not 0, and else has none."""
    return ~result[..., :1, :1].isnan().any((-2, -1), keepdim=True)


def has_numbers(X: Tensor) -> Tensor:
    """Whether any entry is not NaN."""
    return ~X.isnan().all((-2, -1), keepdim=True)


def has_clean_row(X: Tensor) -> Tensor:
    """Whether any row is free of NaN, so that a product X Y can hold a number."""
    return ~X.isnan().any(-1, keepdim=True).all(-2, keepdim=True)


def exposed(gradient: Tensor, result: Tensor, *cotangents: Tensor | None) -> Tensor:
    """As in torch: NaN for a matrix that failed, if the loss reads it."""
    ok = succeeded(result)
    for cotangent in cotangents:
        if cotangent is not None:
            hidden = ok | (cotangent == 0).all((-2, -1), keepdim=True)
            gradient = gradient + torch.where(hidden, 0, torch.nan).to(gradient.dtype)
    return gradient
