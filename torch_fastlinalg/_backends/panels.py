"""Huge float32 Cholesky: our kernels factor each panel, and cuBLAS subtracts it from the rest.

csrc/cholesky/panels.cu explains the float16 halves that keep those products at float32 accuracy.
"""

from collections.abc import Callable
from ctypes import byref, c_float, c_int64, c_void_p

import torch
from torch import Tensor

from .._plan.cholesky import PANEL_WIDTH, UPDATE_WIDTH, halves_shape
from .nvidia import DATA_TYPES, call

_PLAIN, _TRANSPOSED, _COMPUTE_FLOAT32, _DEFAULT_ALGORITHM = 0, 1, 68, -1


def subtract_product(C: Tensor, A: Tensor, B: Tensor) -> None:
    """C -= A Bᵀ, for batches of column-major matrices, summed in float32."""

    def operand(X: Tensor) -> tuple[object, ...]:
        return c_void_p(X.data_ptr()), DATA_TYPES[X.dtype], X.stride(2), c_int64(X.stride(0))

    batch, rows, columns = C.shape
    with torch.cuda.device(C.device):
        call(
            "cublas",
            "cublasGemmStridedBatchedEx",
            c_void_p(torch.cuda.current_blas_handle()),
            *(_PLAIN, _TRANSPOSED, rows, columns, A.shape[2]),
            *(byref(c_float(-1)), *operand(A), *operand(B), byref(c_float(1)), *operand(C)),
            *(batch, _COMPUTE_FLOAT32, _DEFAULT_ALGORITHM),
        )


def factor(L: Tensor, upper: bool, factor_panel: Callable[[int, int, Tensor], None]) -> None:
    """L holds the scaled triangle. `factor_panel(first, width, halves)` finishes those columns."""
    batch, n, _ = L.shape
    halves = L.new_empty(halves_shape(batch, n), dtype=torch.float16).mT
    left, right = halves[:, :n, PANEL_WIDTH:], halves[:, :n, :-PANEL_WIDTH]
    for first in range(0, n, PANEL_WIDTH):
        factor_panel(first, min(PANEL_WIDTH, n - first), halves)
        for start in range(first + PANEL_WIDTH, n, UPDATE_WIDTH):
            strip, rest = slice(start, start + UPDATE_WIDTH), slice(start, n)
            rows, columns = (strip, rest) if upper else (rest, strip)
            subtract_product(L[:, rows, columns], left[:, rows], right[:, columns])
