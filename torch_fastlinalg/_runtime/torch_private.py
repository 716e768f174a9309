"""Every private part of torch that the library uses. A new release may have moved any of them.

Those that serve only speed are optional: without them, calls go through the dispatcher.
"""

import contextlib
import functools
import operator
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch import DispatchKey, DispatchKeySet, Tensor
from torch.autograd import forward_ad, profiler


def _optional(name: str, otherwise: Any = None) -> Any:
    try:
        return pkgutil.resolve_name(f"torch.{name}")
    except (ImportError, AttributeError):
        return otherwise


def _required(name: str) -> Any:
    if (found := _optional(name)) is None:
        raise ImportError(
            f"torch_fastlinalg needs torch.{name}, which torch {torch.__version__} does not have. "
            "It is tested with torch 2.11 to 2.16."
        )
    return found


LIBRARY = _required("_C.__file__")  # It depends on torch's BLAS and LAPACK.
below_autograd = _required("_C._AutoDispatchBelowAutograd")
KEYS_BELOW_AUTOGRAD = _required("_C._after_autograd_keyset")
is_transformed = _required("_C._are_functorch_transforms_active")
is_legacy_batched = _required("_C._functorch.is_legacy_batchedtensor")
is_wrapper_subclass = _required("utils._python_dispatch.is_traceable_wrapper_subclass")
is_zero_tensor = _required("Tensor._is_zerotensor")
destroy_library = _required("library.Library._destroy")

SingleLevelFunction = _required("autograd.function._SingleLevelFunction")
single_level_functions = _required("_functorch.utils.enable_single_level_autograd_function")
is_forward_grad_enabled = _required("_C._is_fwd_grad_enabled")
set_forward_grad_enabled = _required("autograd.forward_ad._set_fwd_grad_enabled")
unpack_dual = _required("_unpack_dual")

CheckpointFrame = _required("utils.checkpoint._CheckpointFrame")
current_autograd_node = _required("_C._current_autograd_node")
top_saved_tensor_hooks = _required("_C._autograd._top_saved_tensors_default_hooks")
pop_saved_tensor_hooks = _required("_C._autograd._pop_saved_tensors_default_hooks")
push_saved_tensor_hooks = _required("_C._autograd._push_saved_tensors_default_hooks")

_set_excluded = _required("_C._SetExcludeDispatchKeyGuard")
_CONJUGATE, _NEGATIVE = DispatchKey.Conjugate, DispatchKey.Negative
_compiler_settings = _required("compiler.config._config")


def schema_of(op: Any) -> Any:
    return op._schema


def function_of(node: Any) -> type:
    """The `autograd.Function` that made a node."""
    return node._forward_cls


def as_backend(function: Callable[[Any], Any], argument: Any) -> Any:
    """Calls it below autograd. Under a mode or a subclass, lazy views would lose their flags."""
    with below_autograd(), _set_excluded(_CONJUGATE, False), _set_excluded(_NEGATIVE, False):
        return function(argument)


def extend_cache_key(tag: str) -> None:
    torch.compiler.config.cache_key_tag += tag
    # That assignment holds for this thread only. The others start from the default.
    _compiler_settings["cache_key_tag"].env_value_default = torch.compiler.config.cache_key_tag


_eval_frame = _optional("_C._dynamo.eval_frame")


def untraced(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """After a graph break, the compiler would take a dispatcher's kernel for the user's code."""
    with contextlib.suppress(AttributeError):
        skip = _eval_frame._FrameAction.SKIP
        _eval_frame.set_code_exec_strategy(
            kernel.__code__, _eval_frame._FrameExecStrategy(skip, skip)
        )
    return kernel


def _allocator(device: str) -> Callable[..., Tensor]:
    """Inductor's skips the dispatcher, which is half of torch.empty's time."""
    return _optional(
        f"_C._dynamo.guards._empty_strided_{device}",
        lambda shape, strides, dtype: torch.empty_strided(
            shape, strides, dtype=dtype, device=device
        ),
    )


empty_on_cpu, empty_on_cuda = _allocator("cpu"), _allocator("cuda")
current_device = _optional("_C._cuda_getDevice", torch.cuda.current_device)
current_stream = _optional(
    "_C._cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)

_FAST_PATH = (
    _bits := _optional("_C.DispatchKeySet.raw_repr"),
    _keys_of := _optional("_C._dispatch_keys"),
    _included_keys := _optional("_C._dispatch_tls_local_include_set"),
    _is_excluded := _optional("_C._dispatch_tls_is_dispatch_key_excluded"),
    _has_function_mode := _optional("_C._is_torch_function_mode_enabled"),
    _optional("autograd.forward_ad._current_level"),
    _optional("autograd.profiler._is_profiler_enabled"),
)
has_fast_path = all(part is not None for part in _FAST_PATH)


def _bits_of(names: str) -> int:
    keys = (DispatchKeySet(getattr(DispatchKey, name)) for name in names.split())
    return functools.reduce(operator.or_, map(_bits, keys)) if has_fast_path else 0


_BACKEND_KEYS = {_bits_of("CPU"), _bits_of("CUDA")}
_OTHER_KEYS = ~_bits_of(
    "CPU CUDA AutogradCPU AutogradCUDA AutocastCPU AutocastCUDA ADInplaceOrView BackendSelect"
)
_OTHER_KEYS_THAN_CONJUGATE = _OTHER_KEYS & ~_bits_of("Conjugate")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def only_backend_remains(keys: DispatchKeySet) -> bool:
    return has_fast_path and _bits(keys) in _BACKEND_KEYS


def are_plain(keys: DispatchKeySet) -> bool:
    """`is_plain` but for conjugate views, of a call that is in the dispatcher."""
    if not has_fast_path:
        return False
    return not _bits(keys) & _OTHER_KEYS_THAN_CONJUGATE and forward_ad._current_level < 0


def is_plain(tensors: tuple[Any, ...], or_conjugate: bool = False) -> bool:
    """Whether it is known that no subclass, lazy view, mode, transform or tangent is involved."""
    if not has_fast_path:
        return False
    keys = _bits(_included_keys())
    for x in tensors:
        if type(x) in _PLAIN_TYPES:
            keys |= _bits(_keys_of(x))
        elif x is not None:
            return False
    keys &= _OTHER_KEYS_THAN_CONJUGATE if or_conjugate else _OTHER_KEYS
    return not (keys or forward_ad._current_level >= 0 or _has_function_mode())


def is_watched() -> bool:
    """By what has no dispatch key. Only for the fast path, like the next two."""
    return profiler._is_profiler_enabled or forward_ad._current_level >= 0 or _has_function_mode()


def is_below_autograd() -> bool:
    return _is_excluded(DispatchKey.AutogradFunctionality)


_TensorGuards = _optional("_C._dynamo.guards.TensorGuards")


def guard_of(tensors: tuple[Any, ...]) -> Callable[..., bool] | None:
    """Dynamo's test for tensors like these, in layout and in the dispatch keys that are in force.

    Below autograd, those of lazy views may be out of force, and so hidden from it.
    """
    if not _TensorGuards or _is_excluded(_CONJUGATE):
        return None
    check = _TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    if not is_below_autograd():
        return check
    return lambda *given: check(*given) and not _is_excluded(_CONJUGATE)
