"""The vmap rule of an op whose tensors are batches of matrices."""

from typing import Any

from .running import Runner


def vmap_rule(
    op: Any, runner: Runner, _: Any, dims: tuple[int | None, ...], *arguments: Any
) -> Any:
    """Makes the mapped dimension the first batch dimension of every tensor."""
    moved = {
        i: x.unsqueeze(0) if dims[i] is None else x.movedim(dims[i], 0)
        for i, x in enumerate(arguments[: runner.tensors])
        if x is not None
    }
    if min(x.dim() for x in moved.values()) < 3:
        name = runner.declaration.name
        raise RuntimeError(f"fastlinalg.{name}: each mapped input must have at least 2 dimensions")
    rank = max(x.dim() for x in moved.values())
    aligned = {i: x[(slice(None), *[None] * (rank - x.dim()))] for i, x in moved.items()}
    result = op(*(aligned.get(i, x) for i, x in enumerate(arguments)))
    if not isinstance(result, tuple):
        return result, 0
    results, result_dims = list(result), list[int | None]([0] * len(result))
    for i in runner.declaration.placeholders(*arguments):
        result_dims[i] = None
    for i in runner.declaration.unbroadcast:
        if i < len(results):
            mapped = 0 if dims[0] is None else slice(None)
            results[i] = results[i][(mapped, *[0] * (rank - moved[0].dim()))]
            result_dims[i] = None if dims[0] is None else 0
    return tuple(results), tuple(result_dims)
