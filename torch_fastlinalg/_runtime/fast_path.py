"""Calls an op without the dispatcher when nothing there would act on the call but autograd.

Each trip through a Python kernel costs about as much as a small factorisation.
"""

from collections.abc import Callable
from types import NoneType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .replay import Run, Runner, is_freed, resolved
from .torch_private import guard_of, is_below_autograd, is_plain, is_watched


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
    A signature that comes twice in a row gets a guard, which knows it again in a fifth of the time.
    """
    runs, repeated, signature = runner.runs, runner.repeated, runner.signature
    count, formula = runner.op.tensors, runner.op.declaration.formula
    accepted: set[tuple[type, ...]] = set()
    previous: Run | None = None

    def call(*arguments: Any) -> Any:
        nonlocal previous
        if is_dynamo_compiling():
            return dispatch(*arguments)
        tensors, types, guarded = arguments[:count], (*map(type, arguments),), None
        if known := repeated.get(types):
            guard, options, guarded, tracked = known
            same = guard(*tensors) and arguments[count:] == options
            if same and not (is_watched() or any(map(is_freed, tensors))):
                if not (tracked and _records(tensors)):
                    return guarded(*arguments)
                if record:
                    return record(guarded, *arguments)
        if not is_plain(tensors) or is_watched():
            if not is_plain(tensors, or_conjugate=True) or is_watched() or _records(tensors):
                return dispatch(*arguments)
            # Conjugate views, as torch's gradients pass them.
            return call(*map(resolved, tensors), *arguments[count:])
        records = _records(tensors)
        if records and not record and formula:
            return formula(*arguments)
        if types not in accepted:
            results = dispatch(*arguments)
            accepted.add(types)
            return results
        if not (run := runs.get(signature(arguments, count))):
            run = runner
        elif run is not previous or run is guarded:
            previous = run
        elif NoneType not in types[:count] and (new := guard_of(tensors)):
            repeated[types] = new, arguments[count:], run, any(x.requires_grad for x in tensors)
        return record(run, *arguments) if records and record else run(*arguments)

    return call
