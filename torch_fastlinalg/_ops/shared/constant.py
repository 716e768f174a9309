"""`detach` for gradients and tangents, which `is_grads_batched` may have batched."""

import torch
from torch import Tensor

from ..._runtime import torch_private
from ..._runtime.declaration import Declaration
from ..._runtime.registry import define
from ..._tensors import contiguous

_copy = define(
    "_constant(Tensor x) -> Tensor",
    Declaration(
        layouts=lambda x: (contiguous(x.shape, x.dtype),),
        formula=lambda x: x.detach().clone(memory_format=torch.contiguous_format),
    ),
)


def constant(x: Tensor) -> Tensor:
    """That older batching has no rule for `detach`, but loops over any op that copies."""
    return _copy(x) if torch_private.is_legacy_batched(x) else x.detach()
