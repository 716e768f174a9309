"""Launches the library's own kernels on torch's current stream."""

import math

import torch
from torch import Tensor

from .._plan import Plan, plan_matmul, plan_solve
from .._target import Target
from .jitter import Jitter

_DTYPE_CODES = {torch.float32: 0, torch.float64: 1, torch.complex64: 2, torch.complex128: 3}

_STRIDE_LIMIT = 2**31  # In bytes, between neighbours in a matrix.

Matrices = tuple[int, int, int, int, bool]


def _flat(A: Tensor) -> Tensor:
    """A with one batch dimension: a view where its strides allow, and else a copy."""
    if A.dim() != 3:
        A = A.reshape(math.prod(A.shape[:-2]), *A.shape[-2:])
    _, row, column = A.stride()
    return A if max(row, column) * A.itemsize < _STRIDE_LIMIT else A.contiguous()


def _matrices(flat: Tensor, adjoint: bool = False) -> Matrices:
    """The caller keeps `flat` alive until the launch is queued."""
    batch, row, column = flat.stride()
    if adjoint:
        return flat.data_ptr(), batch, column, row, not flat.is_conj()
    return flat.data_ptr(), batch, row, column, flat.is_conj()


def _address(x: Tensor | None, offset: int = 0) -> int:
    return 0 if x is None else x.data_ptr() + offset * x.element_size()


def _arena(workspace: Tensor) -> tuple[int, int]:
    return workspace.data_ptr(), workspace.numel()


def _launch(target: Target, kernel: str, *arguments: object) -> None:
    index = target.device_index
    getattr(target.kernels, kernel)(index, target.current_stream(index), *arguments)


def eigh(
    target: Target, plan: Plan, A: Tensor, upper: bool, w: Tensor, V: Tensor | None, info: Tensor
) -> None:
    A = _flat(A)
    batch, n, _ = A.shape
    code = _DTYPE_CODES[A.dtype]
    if not plan.workspace_bytes:
        outputs = (w.data_ptr(), _address(V), info.data_ptr())
        return _launch(target, plan.kernel, (code, batch, n, _matrices(A, upper), *outputs))
    workspace = A.new_empty(plan.workspace_bytes, dtype=torch.uint8)
    for first in range(0, batch, plan.chunk):
        part = A[first : first + plan.chunk]
        outputs = (_address(w, first * n), _address(V, first * n * n), _address(info, first))
        problem = (code, len(part), n, _matrices(part, upper), *outputs)
        _launch(target, plan.kernel, problem, _arena(workspace), plan.settings)


def cholesky(
    target: Target, plan: Plan, A: Tensor, upper: bool, L: Tensor, info: Tensor, jitter: Jitter
) -> None:
    A = _flat(A)
    batch, n, _ = A.shape
    factor = (L.data_ptr(), n * n, n, 1, True) if upper else (L.data_ptr(), n * n, 1, n, False)
    retry = (_address(jitter.amounts), jitter.first, jitter.retries, jitter.relative)
    problem = (_DTYPE_CODES[A.dtype], batch, n, _matrices(A, upper), factor, info.data_ptr(), retry)
    if not plan.workspace_bytes:
        return _launch(target, plan.kernel, problem)
    workspace = A.new_empty(plan.workspace_bytes, dtype=torch.uint8)
    _launch(target, plan.kernel, problem, _arena(workspace), plan.settings)


def solve(
    target: Target, T: Tensor, B: Tensor, upper: bool, unit: bool, twice: bool, X: Tensor
) -> None:
    T, B, X = _flat(T), _flat(B), _flat(X)
    batch, n, systems = X.shape
    operands = (_matrices(T), _matrices(B), _matrices(X))
    problem = (_DTYPE_CODES[X.dtype], batch, n, systems, *operands, upper, unit, twice)
    plan = plan_solve(batch, n, systems, target.gpu)
    if not plan.workspace_bytes:
        return _launch(target, plan.kernel, problem)
    workspace = X.new_empty(plan.workspace_bytes, dtype=torch.uint8)
    _launch(target, plan.kernel, problem, _arena(workspace))


def matmul(target: Target, A: Tensor, B: Tensor, triangular: bool, out: Tensor) -> None:
    A, B, out = _flat(A), _flat(B), _flat(out)
    batch, rows, columns = out.shape
    operands = (_matrices(A), _matrices(B), _matrices(out))
    problem = (_DTYPE_CODES[A.dtype], batch, rows, columns, A.shape[2], *operands, triangular)
    _launch(target, plan_matmul(rows, columns), problem)
