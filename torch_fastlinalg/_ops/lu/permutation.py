"""The row swaps that pivots stand for, in differentiable ops."""

import torch
from torch import Tensor

from ..._runtime import torch_private
from ..._runtime.declaration import VECTOR, Declaration, Operand
from ..._runtime.registry import define
from ..._tensors import broadcast_shapes, contiguous
from . import cuda, reference

PIVOTS = Operand(1, floating=False)


def permuted(X: Tensor, LU: Tensor, pivots: Tensor, inverse: bool) -> Tensor:
    """P X, or Pᵀ X."""
    order = _row_order(pivots, LU.detach()).long().unsqueeze(-1)
    shape = broadcast_shapes(X.shape, order.shape)
    index = order.clamp(min=0)
    if inverse and torch_private.is_wrapper_subclass(X):  # torch 2.11 replicates for a scatter.
        index, inverse = index.argsort(-2), False
    X, index = X.expand(shape), index.expand(shape)
    moved = torch.zeros_like(X).scatter(-2, index, X) if inverse else X.gather(-2, index)
    return moved.where(order >= 0, torch.nan)


# For as many rows as the second operand has.
_row_order = define(
    "_row_order(Tensor pivots, Tensor like) -> Tensor",
    Declaration(
        layouts=lambda pivots, like: (
            contiguous(
                (*broadcast_shapes(pivots.shape[:-1], like.shape[:-2]), like.shape[-2]), torch.int32
            ),
        ),
        results=(VECTOR,),
        operands={"pivots": PIVOTS},
        cuda=cuda.row_order,
        reference=reference.row_order,
    ),
)
