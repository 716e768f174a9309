"""DTensor rules: every op works on a batch where it lies, if it is sharded along the batch."""

from functools import partial
from typing import Any

from torch.distributed.tensor import Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from .registry import defined_ops

_Strategy = tuple[list[Placement], list[Placement | None]]


def _strategies(outputs: int, *arguments: Any) -> list[_Strategy]:
    """Tensor arguments come first, as specs with a shape. One that broadcasts is replicated."""
    batches = [x.shape[:-2] for x in arguments if hasattr(x, "placements")]
    others = [None] * (len(arguments) - len(batches))
    rank = max(map(len, batches))
    strategies: list[_Strategy] = [
        ([Replicate()] * outputs, [*(Replicate() for _ in batches), *others])
    ]
    for dim in range(-rank, 0):
        varies = [len(batch) >= -dim and batch[dim] > 1 for batch in batches]
        if any(varies):
            inputs = [
                Shard(len(b) + dim) if v else Replicate()
                for b, v in zip(batches, varies, strict=True)
            ]
            strategies.append(([Shard(rank + dim)] * outputs, [*inputs, *others]))
    return strategies


for _op in defined_ops:
    register_sharding(_op)(partial(_strategies, len(_op._schema.returns)))
