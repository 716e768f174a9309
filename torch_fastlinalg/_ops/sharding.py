"""DTensor rules: every op works on a batch where it lies, if it is sharded along the batch."""

from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from .registry import runners
from .running import Runner

_Strategy = tuple[list[Placement], list[Placement | None]]


def _strategies(runner: Runner, *arguments: Any) -> list[_Strategy]:
    """Tensor arguments are specs with a shape. One that broadcasts is replicated."""
    batches = [x.shape[:-2] if hasattr(x, "placements") else None for x in arguments]
    rank = max(len(batch) for batch in batches if batch is not None)

    def along(dim: int) -> _Strategy:
        def placement(batch: tuple[int, ...]) -> Placement:
            varies = len(batch) >= -dim and batch[dim] > 1
            return Shard(len(batch) + dim) if varies else Replicate()

        inputs = [None if batch is None else placement(batch) for batch in batches]
        whole = Shard(rank + dim) if any(isinstance(p, Shard) for p in inputs) else Replicate()
        first, own = placement(batches[0] or ()), runner.declaration.unbroadcast
        outputs = [first if i in own else whole for i in range(runner.returns)]
        for i in runner.declaration.placeholders(*arguments):
            outputs[i] = Replicate()
        return outputs, inputs

    # No tensor has the first of these dimensions, so that strategy replicates all.
    return [along(dim) for dim in range(-rank - 1, 0)]


for _name, _runner in runners.items():
    if not _runner.declaration.fused:
        register_sharding(getattr(torch.ops.fastlinalg, _name).default)(
            partial(_strategies, _runner)
        )
