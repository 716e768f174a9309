"""Plans for eigh and eigvalsh."""

import functools

import torch

from .._target import Gpu
from .plan import MIB, Plan, ceil_div, round_up
from .reduction import STREAMED_PANEL, plan_reduction

# cusolverDnXsyevBatched waits for the host above this size.
CUSOLVER_CAPTURE_LIMIT = 512

# Each of the workspace's arrays is padded to 256 bytes.
_PADDING = 32 * 256


def workspace_limit(dtype: torch.dtype, batch: int, n: int) -> int:
    return 4 * batch * n * n * dtype.itemsize + 64 * MIB


def fills(gpu: Gpu | None, input_bytes: int) -> bool:
    """Whether a batch keeps every multiprocessor busy through the reduction."""
    return gpu is None or input_bytes > 2 * gpu.multiprocessors * gpu.shared_bytes


def _bytes_per_matrix(dtype: torch.dtype, n: int, gpu: Gpu, vectors: bool) -> int:
    """The reduction's arrays, and the largest of the phases that take turns with the rest."""
    scalar, real, pitch = dtype.itemsize, dtype.to_real().itemsize, round_up(n, 4)
    phases = [
        (3 * STREAMED_PANEL + 3 + ceil_div(n, 128)) * pitch * scalar,
        4 * (n + gpu.multiprocessors) * scalar,
    ]
    if vectors:
        levels = (ceil_div(n, 32) - 1).bit_length()
        widest = round_up(ceil_div(n, 2**levels), 4) * 2 ** (levels - 1)
        phases.append(pitch * ((n + widest * 3 // 2 + 14) * real + 8))
        phases.append((pitch + min(64, pitch)) * n * scalar)
    return pitch * ((n + 1) * scalar + 3 * real) + 132 + max(phases)


def _plan_large(dtype: torch.dtype, batch: int, n: int, gpu: Gpu, vectors: bool) -> Plan:
    each = _bytes_per_matrix(dtype, n, gpu, vectors)
    # Chunks of 4 GiB or 32 matrices fill the GPU, so larger ones would only cost memory.
    budget = min(workspace_limit(dtype, batch, n) - 2 * MIB, max(4096 * MIB, 32 * each))
    chunks = ceil_div(batch, budget // each)
    chunk = ceil_div(batch, chunks) if batch else 1
    stages = plan_reduction(dtype, chunk, n, gpu)
    steps = [f"from {n} in global memory"] * (stages[0].size < n) + list(map(str, stages))
    solver = "divide and conquer; blocked back-transformation" if vectors else "bisection"
    algorithm = f"Householder reduction {', '.join(steps)}; {solver}"
    # A thread per secular root does the least work, but few roots then leave the GPU idle.
    root_lanes = 32 if chunk * n <= 192 * gpu.multiprocessors else 1
    return Plan(
        "native",
        "eigh_large",
        algorithm,
        chunk * each + _PADDING,
        chunk=chunk,
        settings=(stages, root_lanes),
    )


@functools.lru_cache(maxsize=4096)
def plan_eigh(
    dtype: torch.dtype, batch: int, n: int, gpu: Gpu | None, backend: str, vectors: bool
) -> Plan:
    if gpu is None:
        return Plan("aten", "", "LAPACK in double precision, through ATen", capturable=False)
    if backend == "cusolver":
        algorithm = "cusolverDnXsyevBatched on scaled input, in chunks, with a check of its output"
        limit = workspace_limit(dtype, batch, n)
        return Plan("cusolver", "", algorithm, limit, n <= CUSOLVER_CAPTURE_LIMIT)
    if n <= 4:
        return Plan("native", "eigh_thread_jacobi", "Jacobi in registers, a thread per matrix")
    if n > 32:
        return _plan_large(dtype, batch, n, gpu, vectors)
    # Jacobi takes 49 µs for 20×32×32 and QL 120, but QL takes little more for 1056 of them.
    if batch * max(n, 8) <= 72 * gpu.multiprocessors:
        return Plan("native", "eigh_block_jacobi", "parallel Jacobi, a block per matrix")
    return Plan("native", "eigh_warp_ql", "Householder and implicit QL, a row per lane")
