"""Finds the checkpointed regions around a call, whose backward pass will run it again.

A region is a checkpoint's record, or the node of an `autograd.Function`: that covers reentrant
checkpoints, those of other libraries, and compiled graphs.
"""

import contextlib
import inspect
import sys
import weakref
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from ._runtime import torch_private


@contextlib.contextmanager
def lifted_hooks() -> Iterator[list[Any]]:
    """Suspends this thread's saved-tensor hooks, and gives their pairs, the innermost first."""
    hooks = []
    while top := torch_private.top_saved_tensor_hooks(True):
        hooks.append(top)
        torch_private.pop_saved_tensor_hooks()
    try:
        yield hooks
    finally:
        for pair in reversed(hooks):
            torch_private.push_saved_tensor_hooks(*pair)


def _held_by_hooks() -> list[Any]:
    if not torch_private.top_saved_tensor_hooks(True):
        return []
    with lifted_hooks() as hooks:
        packs = [inspect.unwrap(pack) for pack, _ in hooks]
    ours = (
        pack
        for pack in packs
        if getattr(pack, "__module__", "") == torch_private.CheckpointFrame.__module__
    )
    return [cell.cell_contents for pack in ours for cell in pack.__closure__ or ()]


def _functions_with(code: CodeType, base: Any = torch.autograd.Function) -> Iterator[type]:
    for function in base.__subclasses__():
        if getattr(inspect.unwrap(function.forward), "__code__", None) is code:
            yield function
        yield from _functions_with(code, function)


def _running_functions() -> Iterator[Any]:
    """The node of each, or its class if its `forward` is not given the node.

    From torch 2.14, `apply` leaves no frame to find them by.
    """
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        code = frame.f_code
        if "forward" not in code.co_name:
            continue
        given = inspect.getargvalues(frame)
        first = [given.locals.get(name) for name in given.args[:1]]
        first = first or given.locals.get(given.varargs or "", ())[:1]
        if first and isinstance(first[0], BackwardCFunction):
            yield first[0]
        elif not (first and isinstance(first[0], torch.nn.Module)):
            yield from _functions_with(code)


def regions() -> tuple[list[Any], list[Any]]:
    """Those in their forward pass, and those that are being run again."""
    held = _held_by_hooks()
    first = [x for x in held if isinstance(x, torch_private.CheckpointFrame)]
    again = [x() for x in held if isinstance(x, weakref.ref)]
    if not torch_private.is_forward_grad_enabled():  # As inside every `autograd.Function`.
        first += _running_functions()
    if isinstance(node := torch_private.current_autograd_node(), BackwardCFunction):
        again += [node, torch_private.function_of(node)]
    return first, again
