"""`detach` for gradients and tangents, which `is_grads_batched` may have batched."""

import torch
from torch import Tensor

from .._tensors import contiguous
from .registry import define

_copy = define(
    "_constant(Tensor x) -> Tensor",
    lambda x: (contiguous(x.shape, x.dtype),),
    None,
    formula=lambda x: x.detach().clone(memory_format=torch.contiguous_format),
)


def constant(x: Tensor) -> Tensor:
    """That older batching has no rule for `detach`, but loops over any op that copies."""
    return _copy(x) if torch._C._functorch.is_legacy_batchedtensor(x) else x.detach()
