"""Replaces torch's kernels in the dispatcher, for the ops that declare a replacement."""

import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._errors import Unsupported
from ._recomputation import regions
from ._runtime import torch_private
from ._runtime.autograd import standing_in
from ._runtime.checks import any_failed
from ._runtime.declaration import Replacement
from ._runtime.registry import runners
from ._runtime.replay import wants_stock_kernels
from ._runtime.target import target_of

_DISPATCH_KEY = "CUDA"
_HALF_PRECISION = torch.float16, torch.bfloat16  # We would serve these, where torch raises.
_lock = threading.Lock()
_libraries: dict[str, torch.library.Library] = {}  # By dispatch key.
_active: list["Override"] = []
_wait: bool | None = None  # As the latest of them says, and None if there is none.
# The `wait` of each checkpointed region whose forward pass got our vectors.
_served_regions: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


def _wait_for_vectors() -> bool | None:
    """A recomputation must get the signs that its forward pass got, whatever is active by then."""
    first, again = regions()
    wait = _wait
    if again:
        wait = next((_served_regions[x] for x in again if x in _served_regions), None)
    for region in first:
        if wait is None:
            _served_regions.pop(region, None)
        else:
            _served_regions[region] = wait
    return wait


def _stock_throughout(call: Callable[[], Any]) -> Any:
    token = wants_stock_kernels.set(True)
    try:
        return call()
    finally:
        wants_stock_kernels.reset(token)


def _served(
    ours: Replacement,
    arguments: tuple[Any, ...],
    options: dict[str, Any],
    on_failure: Callable[[], Any] = lambda: None,
) -> Any:
    """Our results, or None for a call that torch refuses or serves alone.

    A call that fails goes to torch too, which then raises its own error, or none.
    """
    wait = _wait_for_vectors() if ours.picks_signs else _wait
    if wait is None or wants_stock_kernels.get() or not target_of(arguments[0]):
        return None
    for x in arguments:
        if isinstance(x, Tensor) and x.dtype in _HALF_PRECISION:
            return None
    token = standing_in.set(wait)
    try:
        return ours.function(wait, *arguments, **options)
    except Unsupported:
        return None
    except torch.linalg.LinAlgError:
        pass  # Out here, so that torch's error does not show ours as its context.
    finally:
        standing_in.reset(token)
    return _stock_throughout(on_failure)


def _backend_kernel(ours: Replacement, stock: Any) -> Callable[..., Any]:
    def kernel(keys: Any, *arguments: Any, **options: Any) -> Any:
        results = _served(ours, arguments, options)
        return stock.call_boxed(keys, *arguments, **options) if results is None else results

    return kernel


def _takes(out: Tensor, x: Tensor) -> bool:
    """Whether torch would fill `out` with neither a warning nor a cast."""
    fits = out.shape == x.shape or not out.numel()
    return fits and (out.dtype, out.device) == (x.dtype, x.device)


def _out_kernel(ours: Replacement, stock: Any, names: list[str]) -> Callable[..., Any]:
    def kernel(keys: Any, *arguments: Any, **options: Any) -> Any:
        results = _served(ours, arguments, {k: v for k, v in options.items() if k not in names})
        outs, values = [options[name] for name in names], results if names[1:] else [results]
        if results is None or not all(map(_takes, outs, values)):
            return stock.call_boxed(keys, *arguments, **options)
        for out, x in zip(outs, values, strict=True):
            if out.shape != x.shape:
                out.resize_(x.shape)
                out.as_strided_(x.shape, (x if ours.strides_out else out).stride())
            out.copy_(x)
            out.__dict__.update(x.__dict__)
        return tuple(outs) if names[1:] else outs[0]

    return kernel


def _autograd_kernel(ours: Replacement, stock: Any) -> Callable[..., Any]:
    """Plain calls get our backward pass. Tracers, subclasses and tangents must see torch's op."""
    covers = ours.covers

    def kernel(keys: Any, *arguments: Any, **options: Any) -> Any:
        by_torch = partial(stock.call_boxed, keys, *arguments, **options)
        plain = torch_private.are_plain(keys) and (not covers or covers(*arguments, **options))
        results = _served(ours, arguments, options, by_torch) if plain else None
        return by_torch() if results is None else results

    return kernel


def _check_errors_kernel(stock: Any) -> Callable[..., None]:
    """`torch.linalg.cholesky` waits here, after `cholesky_ex`."""

    def kernel(keys: Any, info: Tensor, name: str, **options: Any) -> None:
        if _wait is False and getattr(info, "_failures_are_nan", False):
            return
        if _wait is None or any_failed(info):
            stock.call_boxed(keys, info, name, **options)

    return kernel


def _installed() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")

    def replace(name: str, key: str, make: Callable[[Any], Callable[..., Any]]) -> None:
        kernel = make(torch.library.get_kernel(f"aten::{name}", key))
        library.impl(name, torch_private.untraced(kernel), key, with_keyset=True)

    if _DISPATCH_KEY == "CUDA" and not torch.backends.cuda.is_built():
        return library
    replace("_linalg_check_errors", _DISPATCH_KEY, _check_errors_kernel)
    for runner in runners.values():
        if not (ours := runner.op.declaration.replaces):
            continue
        if ours.with_derivative:
            replace(ours.name, f"Autograd{_DISPATCH_KEY}", partial(_autograd_kernel, ours))
        if ours.composite:
            continue
        name, *overloads = ours.name.split(".")
        packet = getattr(torch.ops.aten, name)
        for overload in overloads or packet.overloads():
            schema = torch_private.schema_of(getattr(packet, overload))
            outs = [argument.name for argument in schema.arguments if argument.is_out]
            make = (
                partial(_out_kernel, ours, names=outs) if outs else partial(_backend_kernel, ours)
            )
            replace(f"{name}.{schema.overload_name}".rstrip("."), _DISPATCH_KEY, make)
    return library


class Override:
    """Lasts until `remove`, or the end of its `with` block. torch is restored when none is left."""

    def __init__(self, wait: bool = True) -> None:
        global _wait
        with _lock:
            if _DISPATCH_KEY not in _libraries:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered")
                    _libraries[_DISPATCH_KEY] = _installed()
            _active.append(self)
            _wait = self._wait = bool(wait)

    def remove(self) -> None:
        global _wait
        with _lock:
            if self in _active:
                _active.remove(self)
            _wait = _active[-1]._wait if _active else None
            # The dispatcher has no lock for its readers, so while another thread could be in it,
            # our kernels stay and pass every call on.
            if not (_active or _served_regions or len(sys._current_frames()) > 1):
                while _libraries:
                    torch_private.destroy_library(_libraries.popitem()[1])

    def __enter__(self) -> "Override":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def override_torch(*, wait: bool = True) -> Override:
    """Sends torch's dense factorisations, solves and matrix exponentials to our kernels, on CUDA.

    It applies to the whole process: to every thread, to other libraries and to compiled code.
    Without `wait`, the calls that would raise for a failed matrix leave NaN in it instead.
    """
    return Override(wait)
