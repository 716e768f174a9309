"""DTensor rules: every op works on a batch where it lies, if it is sharded along the batch."""

from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from .declaration import Op, Result
from .registry import runners

_Strategy = tuple[list[Placement], list[Placement | None]]


def _strategies(op: Op, *arguments: Any) -> list[_Strategy]:
    """Tensor arguments are specs with a shape. One that broadcasts is replicated."""
    batches = {
        name: x.shape[: len(x.shape) - operand.rank]
        for name, x, operand in zip(op.names, arguments, op.operands, strict=False)
        if x is not None
    }
    rank = max(map(len, batches.values()))

    def along(dim: int) -> _Strategy:
        def of_operand(batch: tuple[int, ...]) -> Placement:
            varies = len(batch) >= -dim and batch[dim] > 1
            return Shard(len(batch) + dim) if varies else Replicate()

        inputs = {name: of_operand(batch) for name, batch in batches.items()}
        sharded = any(isinstance(placement, Shard) for placement in inputs.values())

        def of_result(result: Result) -> Placement:
            if not (sharded and result.present(**op.named(arguments))):
                return Replicate()
            return inputs[result.batch_of] if result.batch_of else Shard(rank + dim)

        outputs = list(map(of_result, op.declaration.results))
        return outputs, [inputs.get(name) for name in op.names[: len(arguments)]]

    # No tensor has the first of these dimensions, so that strategy replicates all.
    return [along(dim) for dim in range(-rank - 1, 0)]


for _name, _runner in runners.items():
    if not _runner.op.declaration.fused:
        register_sharding(getattr(torch.ops.fastlinalg, _name).default)(
            partial(_strategies, _runner.op)
        )
