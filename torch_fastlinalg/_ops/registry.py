"""Registers an op with the dispatcher. torch's private autograd interfaces are used here only.

`torch.library.register_autograd` gives zero tangents under `torch.func.jvp` and raises under
`torch.func.grad`, and so does a plain `autograd.Function`. An op therefore gets its own Autograd
kernel, which records one level of derivative at a time as torch's built-in ops do.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled
from torch.autograd.function import _SingleLevelFunction

_library = torch.library.Library("fastlinalg", "DEF")
defined_ops: list[Any] = []
_BACKEND_KEYS = {
    torch._C.DispatchKeySet(key).raw_repr()
    for key in (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)
}

# Compiled backward graphs are cached on disk under a key that knows an op by its name alone. This
# tag keeps one version of the derivative formulas from being served another's graphs.
_sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
torch.compiler.config.cache_key_tag += f"fastlinalg-{hashlib.sha256(_sources).hexdigest()[:16]}"


class Derivative:
    """An op's derivatives, as in `autograd.Function`, but for its tensor arguments only."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        save(ctx, *(x for x in inputs if isinstance(x, Tensor)))

    backward: Callable[..., tuple[Tensor | None, ...]]
    jvp: Callable[..., Any]


def save(ctx: Any, *tensors: Tensor) -> None:
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def _needs_derivative(tensors: tuple[Tensor, ...]) -> bool:
    for x in tensors:
        if x.requires_grad and torch.is_grad_enabled():
            return True
        # The level is always 0; forward_ad's record of it is wrong under torch.compile.
        if torch._unpack_dual(x, 0).tangent is not None:
            return True
    return False


def _recorder(op: Any, derivative: type[Derivative], tensors: int) -> Callable[..., Any]:
    """A function of (keys, *arguments) that runs the op and records its derivative."""

    def forward(state: tuple[Any, bool, bool], *arguments: Any) -> Any:
        keys, grad, forward_grad = state
        # The outer levels of a nested transform need the modes that `apply` has switched off.
        with (
            torch.set_grad_enabled(grad),
            _set_fwd_grad_enabled(forward_grad),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return op.redispatch(keys, *arguments)

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        derivative.setup_context(ctx, inputs[1:], output)

    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        ctx.wanted = ctx.needs_input_grad[1:]
        return None, *derivative.backward(ctx, *grads), *[None] * (len(ctx.wanted) - tensors)

    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        # Forward mode goes back on for the outer levels, so this level's own tangents must come
        # off the saved tensors.
        with _set_fwd_grad_enabled(True):
            saved = [torch._unpack_dual(x, 0).primal for x in ctx.saved_tensors]
            return derivative.jvp(ctx, saved, *tangents[:tensors])

    steps: list[Callable[..., Any]] = [forward, setup_context, backward, jvp]
    methods = {step.__name__: staticmethod(step) for step in steps}
    function: Any = type(derivative.__name__, (_SingleLevelFunction,), methods)

    def record(keys: Any, *arguments: Any) -> Any:
        state = (keys, torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled())
        with enable_single_level_autograd_function():
            return function.apply(state, *arguments)

    return record


def _vmap_rule(op: Any, tensors: int) -> Callable[..., Any]:
    """Makes the mapped dimension the first batch dimension of every tensor."""

    def rule(_: Any, dims: tuple[int | None, ...], *arguments: Any) -> tuple[Any, Any]:
        moved = [
            x.unsqueeze(0) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(arguments[:tensors], dims, strict=False)
        ]
        if min(x.dim() for x in moved) < 3:
            name = op.name().replace("::", ".")
            raise RuntimeError(f"{name}: each mapped input must have at least 2 dimensions")
        rank = max(x.dim() for x in moved)
        aligned = [x[(slice(None), *[None] * (rank - x.dim()))] for x in moved]
        result = op(*aligned, *arguments[tensors:])
        return result, (0,) * len(result) if isinstance(result, tuple) else 0

    return rule


def define(
    schema: str,
    compute: Callable[..., Any],
    fake: Callable[..., Any],
    derivative: type[Derivative] | Callable[..., Any],
) -> Any:
    """Defines an op whose leading arguments are batches of matrices, and returns it.

    `derivative` may instead be a function that computes the op from other differentiable ops. All
    of the callables receive every argument, defaults included.
    """
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.fastlinalg, name).default
    defaults = tuple(argument.default_value for argument in op._schema.arguments)
    tensors = sum(isinstance(a.type, torch.TensorType) for a in op._schema.arguments)
    record = _recorder(op, derivative, tensors) if isinstance(derivative, type) else None

    def with_defaults(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *given: function(*given, *defaults[len(given) :])

    def backend_kernel(*arguments: Any) -> Any:
        # Under a dispatch mode or a tensor subclass, `.mH` would otherwise lose its conjugation.
        with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Conjugate, False):
            return compute(*arguments)

    def autograd_kernel(keys: Any, *arguments: Any) -> Any:
        arguments += defaults[len(arguments) :]
        keys = keys & torch._C._after_autograd_keyset
        if _needs_derivative(arguments[:tensors]):
            return record(keys, *arguments) if record else derivative(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            # With nothing left between here and the backend, save a trip through the dispatcher.
            if keys.raw_repr() in _BACKEND_KEYS:
                return compute(*arguments)
            return op.redispatch(keys, *arguments)

    _library.impl(name, with_defaults(backend_kernel), "CompositeExplicitAutograd")
    _library.impl(name, autograd_kernel, "Autograd", with_keyset=True)
    torch.library.register_fake(op, with_defaults(fake), lib=_library)
    torch.library.register_vmap(op, _vmap_rule(op, tensors), lib=_library)
    defined_ops.append(op)
    return op
