"""Makes an op of a declaration: its kernels in the dispatcher, and its eager entry."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from . import torch_private
from .autograd import needs_derivative, record_below, recorder
from .batching import vmap_rule
from .declaration import Declaration, Op
from .fast_path import caller
from .replay import Runner, resolved

_library = torch.library.Library("fastlinalg", "DEF")
runners: dict[str, Runner] = {}


def forget_plans() -> None:
    for runner in runners.values():
        runner.runs.clear()
        runner.repeated.clear()


def _is_wrapped(x: Any) -> bool:
    batched = isinstance(x, torch.Tensor) and torch_private.is_legacy_batched(x)
    return batched or torch_private.is_wrapper_subclass(x)


def _fused_or_formula(overload: Any, formula: Callable[..., Any], *arguments: Any) -> Any:
    if torch_private.is_transformed() or any(map(_is_wrapped, arguments)):
        return formula(*arguments)
    return overload(*arguments)


def _recording(op: Op) -> Callable[..., Any] | None:
    """A function of (run, *arguments) that gives the results with their derivatives."""
    derivative, formula = op.declaration.derivative, op.declaration.formula
    if not derivative:
        return None
    record = recorder(derivative, op.tensors)
    if not formula:
        return record
    return lambda run, *arguments: (
        record(run, *arguments) if derivative.covers(**op.named(arguments)) else formula(*arguments)
    )


def define(schema: str, declaration: Declaration) -> Callable[..., Any]:
    """Defines `torch.ops.fastlinalg.<name>`.

    Returns a faster way to call it, which needs every argument, positionally.
    """
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    overload = getattr(torch.ops.fastlinalg, name).default
    op = Op(name, torch_private.schema_of(overload), declaration)
    runner = runners[name] = Runner(op)
    record, formula, count = _recording(op), declaration.formula, op.tensors

    def fake(*arguments: Any) -> Any:
        layouts = op.layouts(arguments)[: op.returns]
        return op.returned([layout and layout.new(arguments[0]) for layout in layouts])

    def run(arguments: tuple[Any, ...]) -> Any:
        return runner(*map(resolved, arguments[:count]), *arguments[count:])

    @torch_private.untraced
    def backend_kernel(*arguments: Any) -> Any:
        if any(x is not None and x.layout != torch.strided for x in arguments[:count]):
            op.layouts(arguments)  # Says what is wrong, where a signature could not.
        return run(op.completed(arguments))

    @torch_private.untraced
    def autograd_kernel(keys: Any, *arguments: Any) -> Any:
        arguments, keys = op.completed(arguments), keys & torch_private.KEYS_BELOW_AUTOGRAD
        if needs_derivative(arguments[:count]):
            if record:
                return record_below(record, overload, keys, *arguments)
            assert formula
            return formula(*arguments)
        if torch_private.only_backend_remains(keys):  # Saves a trip through the dispatcher.
            return run(arguments)
        with torch_private.below_autograd():
            return overload.redispatch(keys, *arguments)

    _library.impl(name, backend_kernel, "CompositeExplicitAutograd")
    _library.impl(name, autograd_kernel, "Autograd", with_keyset=True)
    torch.library.register_fake(overload, fake, lib=_library)
    if declaration.failure:  # Compilers must keep a call that is there only to raise.
        torch.fx.node.has_side_effect(overload)
    if declaration.fused and formula:
        return caller(runner, record, functools.partial(_fused_or_formula, overload, formula))
    torch.library.register_vmap(overload, functools.partial(vmap_rule, overload, op), lib=_library)
    return caller(runner, record, overload)
