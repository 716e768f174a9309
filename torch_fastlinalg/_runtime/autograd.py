"""Records an op's derivative.

`torch.library.register_autograd` gives zero tangents under `torch.func.jvp` and raises under
`torch.func.grad`, and so does a plain `autograd.Function`. An op therefore gets its own Autograd
kernel, which records one level of derivative at a time as torch's built-in ops do.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from . import torch_private

# While an op runs in place of torch's: whether it may wait for the device.
standing_in = ContextVar[bool | None]("standing_in", default=None)


class Derivative:
    """An op's derivatives, as in `autograd.Function`, but for its tensor arguments only.

    `backward` may return a gradient in the broadcast shape, which autograd then sums. An op of
    several results gets None for an unused one's gradient, and for a constant input's tangent.
    With `ctx.as_torch` the op stands in for torch's, and its gradient must hide no failure.
    """

    # For other arguments, the op's formula gives the derivatives.
    covers: Callable[..., bool] = staticmethod(lambda **_: True)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        save(ctx, *(x for x in inputs if x is None or isinstance(x, Tensor)))

    backward: Callable[..., tuple[Tensor | None, ...]]
    jvp: Callable[..., Any]


def save(ctx: Any, *tensors: Tensor | None) -> None:
    ctx.to_save = ctx.saved_for_forward = tensors


def needs_derivative(tensors: tuple[Tensor | None, ...]) -> bool:
    for x in tensors:
        if x is None:
            continue
        if x.requires_grad and torch.is_grad_enabled():
            return True
        # The level is always 0; forward_ad's record of it is wrong under torch.compile.
        if x.layout is torch.strided and torch_private.unpack_dual(x, 0).tangent is not None:
            return True
    return False


def recorder(derivative: type[Derivative], tensors: int) -> Callable[..., Any]:
    """A function of (run, *arguments) that returns run(*arguments) and records its derivative."""

    def forward(ctx: Any, run: Callable[..., Any], *arguments: Any) -> Any:
        output = run(*arguments)
        if type(output) is tuple:
            ctx.materialize_grads = False
        ctx.waits = waits = standing_in.get()
        ctx.as_torch = waits is not None
        derivative.setup_context(ctx, arguments, output)
        return output

    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        ctx.wanted = wanted = ctx.needs_input_grad[1:]
        given = derivative.backward(ctx, *grads)
        return None, *given, *[None] * (len(wanted) - len(given))

    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        # Forward mode goes back on for the outer levels, so this level's own tangents must come
        # off the saved tensors.
        with torch_private.set_forward_grad_enabled(True):
            saved = [
                x if x is None else torch_private.unpack_dual(x, 0).primal
                for x in ctx.saved_tensors
            ]
            return derivative.jvp(ctx, saved, *tangents[:tensors])

    steps: list[Callable[..., Any]] = [forward, backward, jvp]
    methods = {step.__name__: staticmethod(step) for step in steps}
    function: Any = type(
        derivative.__name__.removesuffix("Derivative"),
        (torch_private.SingleLevelFunction,),
        methods,
    )
    return function.apply


def record_below(record: Callable[..., Any], op: Any, keys: Any, *arguments: Any) -> Any:
    """For the Autograd kernel: records this level, and leaves the run to the dispatcher."""
    grad, forward_grad = torch.is_grad_enabled(), torch_private.is_forward_grad_enabled()

    def run(*arguments: Any) -> Any:
        # The outer levels of a nested transform need the modes that `apply` has switched off.
        with (
            torch.set_grad_enabled(grad),
            torch_private.set_forward_grad_enabled(forward_grad),
            torch_private.below_autograd(),
        ):
            return op.redispatch(keys, *arguments)

    with torch_private.single_level_functions():
        return record(run, *arguments)
