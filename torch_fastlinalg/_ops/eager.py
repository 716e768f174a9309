"""Calls an op without the dispatcher when nothing there would act on the call but autograd.

Each trip through a Python kernel costs about as much as a small factorisation.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, _dispatch_keys, _dispatch_tls_local_include_set
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling

from .running import Runner, signature

_HARMLESS = (
    "CPU CUDA AutogradCPU AutogradCUDA AutocastCPU AutocastCUDA ADInplaceOrView BackendSelect"
)
_OTHER_KEYS = ~functools.reduce(
    operator.or_, (DispatchKeySet(getattr(DispatchKey, k)).raw_repr() for k in _HARMLESS.split())
)
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def are_plain(keys: DispatchKeySet) -> bool:
    return not keys.raw_repr() & _OTHER_KEYS


def is_plain(tensors: tuple[Any, ...]) -> bool:
    """No subclass, lazy view, mode, transform, tracer or tangent is involved."""
    keys = _dispatch_tls_local_include_set().raw_repr()
    for x in tensors:
        if type(x) in _PLAIN_TYPES:
            keys |= _dispatch_keys(x).raw_repr()
        elif x is not None:
            return False
    return not (
        keys & _OTHER_KEYS
        or forward_ad._current_level >= 0
        or torch._C._is_torch_function_mode_enabled()
    )


def _records(tensors: tuple[Tensor | None, ...]) -> bool:
    for x in tensors:
        if x is not None and x.requires_grad:
            below = torch._C._dispatch_tls_is_dispatch_key_excluded(
                DispatchKey.AutogradFunctionality
            )
            return torch.is_grad_enabled() and not below
    return False


def caller(
    runner: Runner, record: Callable[..., Any] | None, dispatch: Callable[..., Any]
) -> Callable[..., Any]:
    """A function of all of the op's arguments.

    The first call of each signature goes through the dispatcher, which checks the types. Those
    that it has accepted are remembered apart, because 2 and 2.0 make the same signature.
    """
    runs, count, formula = runner.runs, runner.tensors, runner.declaration.formula
    accepted: set[tuple[type, ...]] = set()

    def call(*arguments: Any) -> Any:
        tensors = arguments[:count]
        if is_dynamo_compiling() or profiler._is_profiler_enabled or not is_plain(tensors):
            return dispatch(*arguments)
        records = _records(tensors)
        if records and not record and formula:
            return formula(*arguments)
        types = (*map(type, arguments[count:]),)
        if types not in accepted or not (run := runs.get(signature(arguments, count))):
            results = dispatch(*arguments)
            accepted.add(types)
            return results
        return record(run, *arguments) if records and record else run(*arguments)

    return call
