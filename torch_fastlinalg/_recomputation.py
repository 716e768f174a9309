"""Finds the checkpointed regions around a call, whose backward pass will run it again.

A region is a checkpoint's record, or the node of an `autograd.Function`: that covers reentrant
checkpoints, those of other libraries, and compiled graphs.
"""

import contextlib
import inspect
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from ._runtime import torch_private

_APPLY = torch.autograd.Function.apply.__code__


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


def _running_functions() -> Iterator[Any]:
    """The node of each, or its class if its `forward` is not given the node."""
    frame: FrameType = sys._getframe()
    while caller := frame.f_back:
        if caller.f_code is _APPLY:
            given = inspect.getargvalues(frame)
            first = [given.locals.get(name) for name in given.args[:1]]
            first = first or given.locals.get(given.varargs or "", ())[:1]
            yield (
                first[0]
                if first and isinstance(first[0], BackwardCFunction)
                else caller.f_locals["cls"]
            )
        frame = caller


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
