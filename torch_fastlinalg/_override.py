"""Replaces torch's eigh and Cholesky kernels in the dispatcher, below autograd and compilers."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._backends.aten import wants_stock_kernels
from ._ops import checks
from ._tensors import WORKING_DTYPES

_Outputs = tuple[Tensor, Tensor]


def _eigh(A: Tensor, UPLO: str = "L", compute_v: bool = True) -> _Outputs:
    if compute_v:
        return torch.ops.fastlinalg.eigh.default(A, UPLO)
    return torch.ops.fastlinalg.eigvalsh.default(A, UPLO), A.new_empty(0)


def _cholesky_ex(A: Tensor, upper: bool = False, check_errors: bool = False) -> _Outputs:
    return torch.ops.fastlinalg.cholesky_ex.default(A, upper, check_errors)


def _kernel(
    ours: Callable[..., _Outputs], limit: int, stock: Any, out_names: tuple[str, ...]
) -> Callable[..., _Outputs]:
    """Calls that torch refuses, or that only torch can serve, keep torch's behaviour."""

    def kernel(keys: Any, A: Tensor, *arguments: Any, **options: Any) -> _Outputs:
        served = (
            WORKING_DTYPES.get(A.dtype) is A.dtype
            and A.dim() >= 2
            and A.shape[-2] == A.shape[-1] <= limit
        )
        if served and not wants_stock_kernels.get():
            results = ours(
                A, *arguments, **{k: v for k, v in options.items() if k not in out_names}
            )
            if not out_names:
                return results
            pairs = [(options[name], x) for name, x in zip(out_names, results, strict=True)]
            if all((out.dtype, out.device) == (x.dtype, x.device) for out, x in pairs):
                for out, x in pairs:
                    if out.shape != x.shape:
                        out.resize_(x.shape).as_strided_(x.shape, x.stride())
                    out.copy_(x)
                return pairs[0][0], pairs[1][0]
        return stock.call_boxed(keys, A, *arguments, **options)

    return kernel


_REPLACED: dict[str, tuple[Callable[..., _Outputs], int, tuple[str, ...]]] = {
    "_linalg_eigh": (_eigh, checks.EIGH_LIMIT, ()),
    "_linalg_eigh.eigenvalues": (_eigh, checks.EIGH_LIMIT, ("eigenvalues", "eigenvectors")),
    "linalg_cholesky_ex": (_cholesky_ex, checks.LIMIT, ()),
    "linalg_cholesky_ex.L": (_cholesky_ex, checks.LIMIT, ("L", "info")),
}

_DISPATCH_KEY = "CUDA"
_lock = threading.Lock()
_active: dict["Override", torch.library.Library] = {}  # All share one library.


def _install() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, (ours, limit, out_names) in _REPLACED.items():
            if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", _DISPATCH_KEY):
                continue  # A build of torch without CUDA.
            stock = torch.library.get_kernel(f"aten::{name}", _DISPATCH_KEY)
            library.impl(
                name, _kernel(ours, limit, stock, out_names), _DISPATCH_KEY, with_keyset=True
            )
    return library


class Override:
    """Lasts until `remove`, or the end of its `with` block. torch is restored when none is left."""

    def __init__(self) -> None:
        with _lock:
            _active[self] = next(iter(_active.values())) if _active else _install()

    def remove(self) -> None:
        with _lock:
            library = _active.pop(self, None)
            if library and not _active:
                library._destroy()

    def __enter__(self) -> "Override":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def override_torch() -> Override:
    """Sends `torch.linalg.eigh`, `eigvalsh`, `cholesky` and `cholesky_ex` on CUDA to our kernels.

    It applies to the whole process: to every thread, to other libraries and to compiled code.
    """
    return Override()
