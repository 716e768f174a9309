"""Plans for eigh and eigvalsh."""

import functools
from typing import Any

import torch

from .._target import Gpu, Target
from .plan import DTYPE_CODES, MIB, SMALL, Plan, ceil_div, workspace_query
from .reduction import plan_reduction

# cusolverDnXsyevBatched waits for the host above this size.
CUSOLVER_CAPTURE_LIMIT = 512


def workspace_limit(dtype: torch.dtype, batch: int, n: int) -> int:
    return 4 * batch * n * n * dtype.itemsize + 64 * MIB


def fills(gpu: Gpu | None, input_bytes: int) -> bool:
    """Whether a batch keeps every multiprocessor busy through the reduction."""
    return gpu is None or input_bytes > 2 * gpu.multiprocessors * gpu.shared_bytes


def _joins_panels(dtype: torch.dtype, batch: int, n: int, gpu: Gpu) -> bool:
    tiles = batch * ceil_div(n, 128) ** 2
    return dtype is torch.float32 and gpu.warpgroups and n >= 512 and tiles >= gpu.multiprocessors


def _back_transform(dtype: torch.dtype, batch: int, n: int, gpu: Gpu) -> dict[str, int]:
    wide = _joins_panels(dtype, batch, n, gpu)
    blocks = batch * ceil_div(n, 128 if wide else 64)
    splits = (1 if wide else 2) * gpu.multiprocessors // blocks
    return {"wide": wide, "splits": splits, "least_share": 192}


def _plan_chunk(dtype: torch.dtype, chunk: int, n: int, target: Target, vectors: bool) -> Plan:
    stages = plan_reduction(dtype, chunk, n, target)
    steps = [f"from {n} in global memory"] * (stages[0].size < n) + list(map(str, stages))
    solver = "divide and conquer; blocked back-transformation" if vectors else "bisection"
    algorithm = f"Householder reduction {', '.join(steps)}; {solver}"
    # A thread per secular root does the least work, but few roots then leave the GPU idle.
    root_lanes = 32 if chunk * n <= 192 * target.gpu.multiprocessors else 1
    settings: dict[str, Any] = {
        "stages": [stage._asdict() for stage in stages],
        "root_lanes": root_lanes,
    }
    settings["back"] = _back_transform(dtype, chunk, n, target.gpu)
    problem = {"dtype": DTYPE_CODES[dtype], "batch": chunk, "n": n, "vectors": int(vectors)}
    size = workspace_query(target, "eigh_large", **problem, **settings)
    return Plan("native", "eigh_large", algorithm, size, chunk=chunk, settings=settings)


def _plan_large(dtype: torch.dtype, batch: int, n: int, target: Target, vectors: bool) -> Plan:
    limit = workspace_limit(dtype, batch, n) - 2 * MIB
    plan = _plan_chunk(dtype, batch, n, target, vectors)
    # Chunks of 4 GiB or 32 matrices fill the GPU, so larger ones would only cost memory.
    budget = min(limit, max(4096 * MIB, 32 * plan.workspace_bytes // batch))
    while plan.workspace_bytes > budget and plan.chunk > 1:
        chunks = ceil_div(batch, max(1, plan.chunk * budget // plan.workspace_bytes))
        plan = _plan_chunk(dtype, ceil_div(batch, chunks), n, target, vectors)
    return plan


def plan_cusolver_eigh(dtype: torch.dtype, batch: int, n: int) -> Plan:
    algorithm = "cusolverDnXsyevBatched on scaled input, in chunks, with a check of its output"
    limit = workspace_limit(dtype, batch, n)
    return Plan("cusolver", "", algorithm, limit, n <= CUSOLVER_CAPTURE_LIMIT)


@functools.lru_cache(maxsize=4096)
def plan_eigh(dtype: torch.dtype, batch: int, n: int, target: Target, vectors: bool) -> Plan:
    if n <= 4:
        return Plan("native", "eigh_thread_jacobi", "Jacobi in registers, a thread per matrix")
    if n > SMALL:
        return _plan_large(dtype, batch, n, target, vectors)
    # Jacobi takes 49 µs for 20×32×32 and QL 120, but QL takes little more for 1056 of them.
    if batch * max(n, 8) <= 72 * target.gpu.multiprocessors:
        return Plan("native", "eigh_block_jacobi", "parallel Jacobi, a block per matrix")
    return Plan("native", "eigh_warp_ql", "Householder and implicit QL, a row per lane")
