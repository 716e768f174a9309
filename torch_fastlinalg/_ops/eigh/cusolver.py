"""eigh by cusolverDnXsyevBatched."""

import functools
import threading
from ctypes import CDLL, byref, c_int64, c_size_t, c_void_p, create_string_buffer
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._errors import argument_error
from ..._runtime.plan import Plan
from ..._runtime.target import is_capturing
from ..._tensors import diagonal, working_dtype
from . import reference
from .cuda_plan import workspace_limit

# cusolverDnXsyevBatched waits for the host above this size.
CUSOLVER_CAPTURE_LIMIT = 512
# Some releases fail from about 32,000 matrices, and all index a call's elements with 32 bits.
_MOST_MATRICES = 16384
_MOST_ELEMENTS = 2**31 - 1
DATA_TYPES = {torch.float32: 0, torch.float64: 1, torch.complex64: 4, torch.complex128: 5}
_handles = threading.local()  # An attribute for each device.


@functools.cache
def _library() -> CDLL:
    """The copy that torch ships."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return CDLL(load_nvidia_dynamic_lib("cusolver").abs_path)


def _checked(function: str, *arguments: object) -> None:
    if status := getattr(_library(), function)(*arguments):
        raise RuntimeError(f"torch_fastlinalg: {function} failed with status {status}")


def call(device: torch.device, function: str, *arguments: object) -> None:
    """Calls `function(handle, *arguments)` on the device's current stream."""
    with torch.cuda.device(device):
        handle = vars(_handles).setdefault(str(device), c_void_p())
        if not handle:
            _checked("cusolverDnCreate", byref(handle))
        _checked(
            "cusolverDnSetStream",
            handle,
            c_void_p(torch.cuda.current_stream().cuda_stream),
        )
        _checked(function, handle, *arguments)


def _arguments(A: Tensor, w: Tensor, vectors: bool) -> tuple[object, ...]:
    n, kind = c_int64(A.shape[-1]), DATA_TYPES[A.dtype]
    matrix, values = c_void_p(A.data_ptr()), c_void_p(w.data_ptr())
    default_options, lower = None, 0
    return default_options, vectors, lower, n, kind, matrix, n, DATA_TYPES[w.dtype], values, kind


def _workspace_bytes(A: Tensor, w: Tensor, vectors: bool, count: int) -> tuple[int, int]:
    device, host = c_size_t(), c_size_t()
    arguments = (*_arguments(A, w, vectors), byref(device), byref(host), c_int64(count))
    call(A.device, "cusolverDnXsyevBatched_bufferSize", *arguments)
    return device.value, host.value


def chunk_size(A: Tensor, w: Tensor, vectors: bool, budget: int, copies: int = 0) -> int:
    """How many matrices one call may take, if it and `copies` of its input share `budget` bytes."""
    batch, n, _ = A.shape
    count = max(1, min(batch, _MOST_MATRICES, _MOST_ELEMENTS // (n * n)))
    extra = copies * n * n * A.element_size()
    while count > 1 and _workspace_bytes(A, w, vectors, count)[0] + count * extra > budget:
        count = (count + 1) // 2
    return count


def syev_batched(A: Tensor, w: Tensor, status: Tensor, vectors: bool) -> None:
    """The bare call. A is column-major and is overwritten with the eigenvectors."""
    device_bytes, host_bytes = _workspace_bytes(A, w, vectors, len(A))
    workspace = A.new_empty(device_bytes, dtype=torch.uint8)
    call(
        A.device,
        "cusolverDnXsyevBatched",
        *_arguments(A, w, vectors),
        *(c_void_p(workspace.data_ptr()), c_size_t(device_bytes)),
        *(create_string_buffer(host_bytes), c_size_t(host_bytes)),
        *(c_void_p(status.data_ptr()), c_int64(len(A))),
    )


def is_inaccurate(A: Tensor, w: Tensor, V: Tensor) -> Tensor:
    """Tests Vᴴ V = I and A V = V diag(w) on two fixed vectors, in O(n²).

    cuSOLVER can return non-orthogonal vectors with a clean status.
    """
    batch, n, _ = A.shape
    product = torch.ops.fastlinalg.matmul.default
    steps = torch.arange(1, 2 * n + 1, device=A.device, dtype=torch.float64)
    probes = steps.square().cos().to(A.dtype).view(n, 2).expand(batch, n, 2)
    mapped = product(V, probes)
    orthogonality = torch.linalg.matrix_norm(product(V.mH, mapped) - probes)
    residual = torch.linalg.matrix_norm(product(A, mapped) - product(V, w[..., None] * probes))
    limit = 6 * n * torch.finfo(A.dtype).eps
    return ~((orthogonality <= limit) & (residual <= limit * torch.linalg.matrix_norm(A, 1)))


def _newton_schulz_step(V: Tensor) -> Tensor:
    """Restores the orthogonality that cuSOLVER loses on equal entries."""
    product = torch.ops.fastlinalg.matmul.default
    excess = product(V.mH, V)
    diagonal(excess).sub_(1)
    return V.sub_(product(V, excess), alpha=0.5)


def plan(A: Tensor) -> Plan:
    algorithm = "cusolverDnXsyevBatched on scaled input, in chunks, with a check of its output"
    limit = workspace_limit(working_dtype(A), A.shape[:-2].numel(), A.shape[-1])
    return Plan("cusolver", "", algorithm, limit, A.shape[-1] <= CUSOLVER_CAPTURE_LIMIT)


def _all_pairs(op: str, results: list[Any], A: Tensor) -> None:
    w, V, info = results

    def solver(A: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        vectors = A.mT.clone(memory_format=torch.contiguous_format).mT
        values = w.new_empty(A.shape[:-1])
        status = info.new_zeros(len(A))
        syev_batched(vectors, values, status, V is not None)
        values, order = values.sort(stable=True)  # Nearly equal ones can come out of order.
        if V is None:
            return values, None, status != 0
        vectors = vectors.gather(-1, order[:, None].expand_as(vectors))
        failed = (status != 0) | is_inaccurate(A, values, vectors)
        return values, _newton_schulz_step(vectors), failed

    n = A.shape[-1]
    chosen = plan(A)
    if is_capturing(A) and not chosen.capturable:
        raise argument_error(
            op, f"backend 'cusolver' cannot be captured in a CUDA graph at n = {n}"
        )
    A, w, info = A.reshape(-1, n, n), w.view(-1, n), info.view(-1)
    count = chunk_size(A, w, V is not None, chosen.workspace_bytes, copies=7)
    for first in range(0, len(A), count):
        part = slice(first, first + count)
        vectors = None if V is None else V.view(-1, n, n)[part]
        reference.scaled(solver, A[part], w[part], vectors, info[part])


def eigh(op: str, results: list[Any], **arguments: Any) -> None:
    reference.subset(partial(_all_pairs, op), results, **arguments)
