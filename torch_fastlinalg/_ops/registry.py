"""Makes an op of a declaration: its kernels in the dispatcher, and its eager entry."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .autograd import needs_derivative, record_below, recorder
from .batching import vmap_rule
from .declaration import Declaration
from .eager import caller
from .running import Runner, resolved

_library = torch.library.Library("fastlinalg", "DEF")
runners: dict[str, Runner] = {}
_BACKEND_KEYS = {
    torch._C.DispatchKeySet(key).raw_repr()
    for key in (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)
}

# Compiled backward graphs are cached on disk under a key that knows an op by its name alone. This
# tag keeps one version of the derivative formulas from being served another's graphs.
_sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
torch.compiler.config.cache_key_tag += f"fastlinalg-{hashlib.sha256(_sources).hexdigest()[:16]}"
# That assignment holds for this thread only. The others start from the default.
_tag = torch.compiler.config._config["cache_key_tag"]  # type: ignore[attr-defined]
_tag.env_value_default = torch.compiler.config.cache_key_tag


def forget_plans() -> None:
    for runner in runners.values():
        runner.runs.clear()


def _is_wrapped(x: Any) -> bool:
    batched = isinstance(x, torch.Tensor) and torch._C._functorch.is_legacy_batchedtensor(x)
    return batched or is_traceable_wrapper_subclass(x)


def _fused_or_formula(op: Any, formula: Callable[..., Any], *arguments: Any) -> Any:
    transformed = torch._C._are_functorch_transforms_active()
    if transformed or any(map(_is_wrapped, arguments)):
        return formula(*arguments)
    return op(*arguments)


def _formula_or_record(chooses: Any, formula: Any, record: Any, run: Any, *arguments: Any) -> Any:
    return formula(*arguments) if chooses(*arguments) else record(run, *arguments)


def define(schema: str, *members: Any, **named_members: Any) -> Callable[..., Any]:
    """Defines `torch.ops.fastlinalg.<name>` from the members of a `Declaration`.

    Returns a faster way to call it, which needs every argument, positionally.
    """
    declaration = Declaration(schema, *members, **named_members)
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.fastlinalg, name).default
    runner = runners[name] = Runner(declaration, op._schema)
    defaults = tuple(argument.default_value for argument in op._schema.arguments)
    record = declaration.derivative and recorder(declaration.derivative, runner.tensors)
    formula = declaration.formula
    if record and formula and declaration.by_formula:
        record = functools.partial(_formula_or_record, declaration.by_formula, formula, record)

    def fake(*arguments: Any) -> Any:
        layouts = declaration.results(*arguments, *defaults[len(arguments) :])
        return runner.returned([x and x.new(arguments[0]) for x in layouts[: runner.returns]])

    def run(arguments: tuple[Any, ...]) -> Any:
        return runner(*map(resolved, arguments[: runner.tensors]), *arguments[runner.tensors :])

    def backend_kernel(*arguments: Any) -> Any:
        arguments += defaults[len(arguments) :]
        if any(x is not None and x.layout != torch.strided for x in arguments[: runner.tensors]):
            declaration.results(*arguments)  # Says what is wrong, where a signature could not.
        return run(arguments)

    def autograd_kernel(keys: Any, *arguments: Any) -> Any:
        arguments += defaults[len(arguments) :]
        keys = keys & torch._C._after_autograd_keyset
        if needs_derivative(arguments[: runner.tensors]):
            if record:
                return record_below(record, op, keys, *arguments)
            assert formula
            return formula(*arguments)
        # With nothing left between here and the backend, save a trip through the dispatcher.
        if keys.raw_repr() in _BACKEND_KEYS:
            return run(arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return op.redispatch(keys, *arguments)

    _library.impl(name, backend_kernel, "CompositeExplicitAutograd")
    _library.impl(name, autograd_kernel, "Autograd", with_keyset=True)
    torch.library.register_fake(op, fake, lib=_library)
    if declaration.check_info:  # Compilers must keep a call that is there only to raise.
        torch.fx.node.has_side_effect(op)
    if declaration.fused and formula:
        return caller(runner, record, functools.partial(_fused_or_formula, op, formula))
    torch.library.register_vmap(op, functools.partial(vmap_rule, op, runner), lib=_library)
    return caller(runner, record, op)
