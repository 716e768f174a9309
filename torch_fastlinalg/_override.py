"""Replaces torch's kernels in the dispatcher, for the ops that declare a replacement."""

import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._backends.aten import wants_stock_kernels
from ._errors import Unsupported
from ._ops.checks import any_failed
from ._ops.declaration import Replacement
from ._ops.eager import are_plain
from ._ops.registry import runners
from ._plan.plan import DTYPE_CODES
from ._target import target_of

_DISPATCH_KEY = "CUDA"
_lock = threading.Lock()
_active: dict["Override", torch.library.Library] = {}  # All share one library.
_wait = True  # As the latest of them says.


def _served(ours: Replacement, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Our results, or None for a call that torch refuses, serves alone or serves faster."""
    tensors = arguments[: ours.tensors]
    if wants_stock_kernels.get() or any(x.dtype not in DTYPE_CODES for x in tensors):
        return None
    if not target_of(tensors[0]):
        return None
    try:
        return ours.function(_wait, *arguments, **options)
    except Unsupported:
        return None


def _backend_kernel(ours: Replacement, stock: Any, out_names: list[str]) -> Callable[..., Any]:
    def kernel(keys: Any, *arguments: Any, **options: Any) -> Any:
        results = _served(ours, arguments, {k: v for k, v in options.items() if k not in out_names})
        if results is not None and not out_names:
            return results
        if results is not None:
            outs = [options[name] for name in out_names]
            pairs = list(zip(outs, results if len(outs) > 1 else [results], strict=True))
            if all((out.dtype, out.device) == (x.dtype, x.device) for out, x in pairs):
                for out, x in pairs:
                    if out.shape != x.shape:
                        out.resize_(x.shape).as_strided_(x.shape, x.stride())
                    out.copy_(x)
                return tuple(outs) if len(outs) > 1 else outs[0]
        return stock.call_boxed(keys, *arguments, **options)

    return kernel


def _autograd_kernel(ours: Replacement, stock: Any) -> Callable[..., Any]:
    """Plain calls get our derivative. Tracers and subclasses must still see torch's op."""

    def kernel(keys: Any, *arguments: Any, **options: Any) -> Any:
        results = _served(ours, arguments, options) if are_plain(keys) else None
        return stock.call_boxed(keys, *arguments, **options) if results is None else results

    return kernel


def _check_errors_kernel(stock: Any) -> Callable[..., None]:
    """`torch.linalg.cholesky` waits here, after `cholesky_ex`."""

    def kernel(keys: Any, info: Tensor, name: str, **options: Any) -> None:
        if (_wait or not getattr(info, "_failures_are_nan", False)) and any_failed(info):
            stock.call_boxed(keys, info, name, **options)

    return kernel


def _install(library: torch.library.Library) -> None:
    def replace(name: str, key: str, make: Callable[[Any], Callable[..., Any]]) -> None:
        library.impl(
            name, make(torch.library.get_kernel(f"aten::{name}", key)), key, with_keyset=True
        )

    if _DISPATCH_KEY == "CUDA" and not torch.backends.cuda.is_built():
        return
    replace("_linalg_check_errors", _DISPATCH_KEY, _check_errors_kernel)
    for runner in runners.values():
        if not (ours := runner.declaration.replaces):
            continue
        if ours.with_derivative:
            replace(ours.name, f"Autograd{_DISPATCH_KEY}", partial(_autograd_kernel, ours))
        packet = getattr(torch.ops.aten, ours.name)
        for schema in (getattr(packet, overload)._schema for overload in packet.overloads()):
            name = f"{ours.name}.{schema.overload_name}".rstrip(".")
            outs = [argument.name for argument in schema.arguments if argument.is_out]
            replace(name, _DISPATCH_KEY, partial(_backend_kernel, ours, out_names=outs))


class Override:
    """Lasts until `remove`, or the end of its `with` block. torch is restored when none is left."""

    def __init__(self, wait: bool = True) -> None:
        global _wait
        with _lock:
            library = next(iter(_active.values()), None)
            if library is None:
                library = torch.library.Library("aten", "IMPL")
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered")
                    _install(library)
            _active[self] = library
            _wait = self._wait = wait

    def remove(self) -> None:
        global _wait
        with _lock:
            library = _active.pop(self, None)
            if _active:
                _wait = next(reversed(_active))._wait
            elif library:
                library._destroy()

    def __enter__(self) -> "Override":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def override_torch(*, wait: bool = True) -> Override:
    """Sends torch's eigh, QR, SVD, Cholesky and the solves by its factor to our kernels, on CUDA.

    It applies to the whole process: to every thread, to other libraries and to compiled code.
    Without `wait`, the calls that would raise for a failed matrix leave NaN in it instead.
    """
    return Override(wait)
