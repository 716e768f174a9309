"""The vmap rule, from the ranks of an op's operands and results."""

from typing import Any

from .declaration import Op


def vmap_rule(overload: Any, op: Op, _: Any, dims: tuple[int | None, ...], *arguments: Any) -> Any:
    """Makes the mapped dimension the first batch dimension of every tensor."""
    aligned, batch_ranks = list(arguments), {}
    for i, (x, operand) in enumerate(zip(arguments, op.operands, strict=False)):
        if x is not None:
            aligned[i] = x.unsqueeze(0) if dims[i] is None else x.movedim(dims[i], 0)
            batch_ranks[i] = aligned[i].dim() - operand.rank
            if batch_ranks[i] < 1:
                cause = f"each mapped input must have at least {operand.rank} dimensions"
                raise RuntimeError(f"fastlinalg.{op.name}: {cause}")
    padding = {i: max(batch_ranks.values()) - rank for i, rank in batch_ranks.items()}
    for i, count in padding.items():
        aligned[i] = aligned[i][(slice(None), *[None] * count)]
    found = overload(*aligned)
    results, result_dims = [], list[int | None]()
    for x, result in zip(found if op.returns > 1 else [found], op.declaration.results, strict=True):
        mapped = result.present(**op.named(arguments))
        if result.batch_of:
            i = op.names.index(result.batch_of)
            mapped = dims[i] is not None
            x = x[(slice(None) if mapped else 0, *[0] * padding[i])]
        results.append(x)
        result_dims.append(0 if mapped else None)
    return op.returned(results), op.returned(result_dims)
