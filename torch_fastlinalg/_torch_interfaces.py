"""The private parts of torch that the library uses. A new release may have moved any of them."""

import pkgutil

import torch

_EVERYWHERE = """
torch._C.DispatchKeySet.raw_repr
torch._C._AutoDispatchBelowAutograd
torch._C._SetExcludeDispatchKeyGuard
torch._C._after_autograd_keyset
torch._C._are_functorch_transforms_active
torch._C._autograd._pop_saved_tensors_default_hooks
torch._C._autograd._push_saved_tensors_default_hooks
torch._C._autograd._top_saved_tensors_default_hooks
torch._C._current_autograd_node
torch._C._dispatch_keys
torch._C._dispatch_tls_is_dispatch_key_excluded
torch._C._dispatch_tls_local_include_set
torch._C._dynamo.guards._empty_strided_cpu
torch._C._functorch.is_legacy_batchedtensor
torch._C._infer_size
torch._C._is_fwd_grad_enabled
torch._C._is_torch_function_mode_enabled
torch._functorch.utils.enable_single_level_autograd_function
torch._unpack_dual
torch.autograd.forward_ad._current_level
torch.autograd.forward_ad._set_fwd_grad_enabled
torch.autograd.function._SingleLevelFunction
torch.autograd.profiler._is_profiler_enabled
torch.compiler.config._config
torch.library.Library._destroy
torch.utils._python_dispatch.is_traceable_wrapper_subclass
torch.utils._pytree.tree_map_only
torch.utils.checkpoint._CheckpointFrame
"""
_WITH_CUDA = """
torch._C._cuda_getCurrentRawStream
torch._C._cuda_getDevice
torch._C._cuda_isCurrentStreamCapturing
torch._C._dynamo.guards._empty_strided_cuda
"""


def _exists(name: str) -> bool:
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def check() -> None:
    names = (_EVERYWHERE + _WITH_CUDA * torch.backends.cuda.is_built()).split()
    if missing := [name for name in names if not _exists(name)]:
        raise ImportError(
            f"torch_fastlinalg needs {', '.join(missing)}, which torch {torch.__version__} does "
            "not have. It is tested with torch 2.11 to 2.16."
        )


check()
