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
from torch.utils.checkpoint import _CheckpointFrame

_APPLY = torch.autograd.Function.apply.__code__


@contextlib.contextmanager
def lifted_hooks() -> Iterator[list[Any]]:
    """Suspends this thread's saved-tensor hooks, and gives their pairs, the innermost first."""
    autograd, hooks = torch._C._autograd, []
    while top := autograd._top_saved_tensors_default_hooks(True):
        hooks.append(top)
        autograd._pop_saved_tensors_default_hooks()
    try:
        yield hooks
    finally:
        for pair in reversed(hooks):
            autograd._push_saved_tensors_default_hooks(*pair)


def _held_by_hooks() -> list[Any]:
    if not torch._C._autograd._top_saved_tensors_default_hooks(True):
        return []
    with lifted_hooks() as hooks:
        packs = [inspect.unwrap(pack) for pack, _ in hooks]
    ours = (
        pack for pack in packs if getattr(pack, "__module__", "") == _CheckpointFrame.__module__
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
    first = [x for x in held if isinstance(x, _CheckpointFrame)]
    again = [x() for x in held if isinstance(x, weakref.ref)]
    if not torch._C._is_fwd_grad_enabled():  # As inside every `autograd.Function`.
        first += _running_functions()
    if isinstance(node := torch._C._current_autograd_node(), BackwardCFunction):
        again += [node, node._forward_cls]
    return first, again
