"""Calls an op without the dispatcher when nothing there would act on the call but autograd.

Each trip through a Python kernel costs about as much as a small factorisation.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .replay import Runner
from .torch_private import is_below_autograd, is_plain, is_profiled


def _records(tensors: tuple[Tensor | None, ...]) -> bool:
    for x in tensors:
        if x is not None and x.requires_grad:
            return torch.is_grad_enabled() and not is_below_autograd()
    return False


def caller(
    runner: Runner, record: Callable[..., Any] | None, dispatch: Callable[..., Any]
) -> Callable[..., Any]:
    """A function of all of the op's arguments.

    The first call with each combination of types goes through the dispatcher, which checks them.
    """
    runs, signature = runner.runs, runner.signature
    count, formula = runner.op.tensors, runner.op.declaration.formula
    accepted: set[tuple[type, ...]] = set()

    def call(*arguments: Any) -> Any:
        tensors = arguments[:count]
        if is_dynamo_compiling() or not is_plain(tensors) or is_profiled():
            return dispatch(*arguments)
        records = _records(tensors)
        if records and not record and formula:
            return formula(*arguments)
        types = (*map(type, arguments),)
        if types not in accepted:
            results = dispatch(*arguments)
            accepted.add(types)
            return results
        run = runs.get(signature(arguments, count)) or runner
        return record(run, *arguments) if records and record else run(*arguments)

    return call
