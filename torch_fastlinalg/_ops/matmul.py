"""The private product that derivatives use, which TF32 flags and autocast cannot touch.

`triangular` says that A is upper triangular and that only the lower triangle of the result is read.
"""

from typing import Any

from torch import Tensor

from .._backends import aten, native
from .._target import target_of
from .._tensors import column_major, promoted
from . import checks
from .registry import Derivative, define


def _allocate(A: Tensor, B: Tensor, *_: bool) -> Tensor:
    batch = checks.common_batch("_matmul", "A and B", A, B)
    if A.shape[-1] != B.shape[-2]:
        raise RuntimeError(f"fastlinalg._matmul: cannot multiply {A.shape} by {B.shape}")
    return column_major(A, (*batch, A.shape[-2], B.shape[-1]))


def _compute(A: Tensor, B: Tensor, triangular: bool) -> Tensor:
    out = _allocate(A, B)
    if out.numel() == 0:
        return out
    A, B = (promoted(X).expand(*out.shape[:-2], -1, -1) for X in (A, B))
    if target := target_of(A):
        native.matmul(target, A, B, triangular, out)
    else:
        aten.matmul(A, B, out)
    return out


class Matmul(Derivative):
    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        A, B = ctx.saved_tensors
        return (
            matmul(grad, B.mH).sum_to_size(A.shape) if ctx.wanted[0] else None,
            matmul(A.mH, grad).sum_to_size(B.shape) if ctx.wanted[1] else None,
        )

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor, dB: Tensor) -> Tensor:
        A, B = saved
        return matmul(dA, B) + matmul(A, dB)


matmul = define(
    "_matmul(Tensor A, Tensor B, bool triangular=False) -> Tensor", _compute, _allocate, Matmul
)
