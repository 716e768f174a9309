"""Which matrices a derivative treats as failed: those whose results are all NaN.

A finite loss must have masked them, so they get and add a zero gradient. Every answer here
broadcasts against the matrices. See cuda_failures.py for the kernels' side.
"""

import cmath
from typing import Any

import torch
from torch import Tensor

from ..._runtime import torch_private
from ..._tensors import identity_like

# The answer where the host can see at little cost that nothing failed. It spares the masks' passes.
with torch.inference_mode(False):
    ALL_SUCCEEDED = torch.ones(1, 1, dtype=torch.bool, device="cpu")


def is_on_host(X: Tensor) -> bool:
    """Whether a formula may branch on its values."""
    return (
        X.is_cpu
        and torch_private.is_plain((X,), or_conjugate=True)
        and not torch.compiler.is_compiling()
    )


def has_no_nan(X: Tensor) -> bool:
    return is_on_host(X) and X.numel() > 0 and not cmath.isnan(X.detach().sum().item())


def is_finite(X: Tensor) -> bool:
    """It waits for the device. A sum that overflows only costs the closer look."""
    return cmath.isfinite(X.sum().item())


def masked(X: Tensor, ok: Tensor) -> Tensor:
    return X if ok is ALL_SUCCEEDED else X.where(ok, 0)


def or_identity(X: Tensor, ok: Tensor) -> Tensor:
    return X if ok is ALL_SUCCEEDED else X.where(ok, identity_like(X))


def usable(T: Tensor, ok: Tensor) -> Tensor:
    """The identity in place of a shared matrix whose solutions have all failed."""
    if ok is ALL_SUCCEEDED:
        return T
    used = ok.sum_to_size(*T.shape[:-2], 1, 1) > 0
    return T.where(used, identity_like(T))


def or_distinct(values: Tensor, ok: Tensor) -> Tensor:
    return values if ok is ALL_SUCCEEDED else values.where(ok, torch.ones_like(values).cumsum(-1))


def succeeded(result: Tensor) -> Tensor:
    """For a factorisation's own result, which is all NaN if `info` is not 0, and else has none."""
    if has_no_nan(corner := result[..., :1, :1]):
        return ALL_SUCCEEDED
    return ~corner.isnan().any((-2, -1), keepdim=True)


def has_numbers(X: Tensor) -> Tensor:
    """Whether any entry is not NaN."""
    return ALL_SUCCEEDED if has_no_nan(X) else ~X.isnan().all((-2, -1), keepdim=True)


def has_clean_row(X: Tensor) -> Tensor:
    """Whether any row is free of NaN, so that a product X Y can hold a number."""
    return (
        ALL_SUCCEEDED if has_no_nan(X) else ~X.isnan().any(-1, keepdim=True).all(-2, keepdim=True)
    )


def exposed(gradient: Tensor, result: Tensor, *cotangents: Tensor | None) -> Tensor:
    """As in torch: NaN for a matrix that failed, if the loss reads it."""
    ok = succeeded(result)
    for cotangent in cotangents:
        if cotangent is not None:
            hidden = ok | (cotangent == 0).all((-2, -1), keepdim=True)
            gradient = gradient + torch.where(hidden, 0, torch.nan).to(gradient.dtype)
    return gradient


def unchecked(wait: bool, results: Any) -> Any:
    """Without `wait`, keeps torch from reading the `info` that these end in."""
    if not wait:
        results[-1]._failures_are_nan = True
    return results
