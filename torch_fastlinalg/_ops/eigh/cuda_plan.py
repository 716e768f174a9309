"""Plans for eigh and eigvalsh."""

import functools
import math
from typing import Any

import torch

from ..._runtime.plan import DTYPE_CODES, MIB, SMALL, Plan, ceil_div, round_up, workspace_query
from ..._runtime.target import CudaTarget, Gpu
from ..matmul.cuda_plan import has_sm90_gemm
from ..qr.cuda_plan import plan_gram_panels
from ..shared.cuda_reflectors import plan_reflecting
from .cuda_reduction import plan_reduction


def workspace_limit(dtype: torch.dtype, batch: int, n: int) -> int:
    return 4 * batch * n * n * dtype.itemsize + 64 * MIB


def _streaming(gpu: Gpu) -> dict[str, int]:
    return {"blocks": gpu.multiprocessors, "shared_bytes": gpu.shared_bytes}


def _merging(dtype: torch.dtype, batch: int, n: int, gpu: Gpu) -> dict[str, int]:
    # A thread per secular root does the least work, but few roots then leave the GPU idle.
    root_lanes = 32 if batch * n <= 192 * gpu.multiprocessors else 1
    # A sm90 GEMM takes a launch for each half, and pays once that fills the GPU.
    sm90_from = max(128, round(128 * math.sqrt(gpu.multiprocessors / 2 / batch)))
    sm90_from *= has_sm90_gemm(dtype.to_real(), gpu)
    # Leaves of 64 gain 1 to 3% on all but the sizes that one leaf of 128 finishes.
    leaves = {"leaf": 128 if n <= 128 else 64, "root_lanes": root_lanes}
    # Halves of 1024 are no faster without their stored vectors than by sm90 GEMMs.
    products = {"unstored_to": 0 if gpu.is_consumer else 512, "sm90_from": sm90_from}
    return leaves | products | {"blocks": gpu.multiprocessors}


def _bisection_lanes(batch: int, n: int, gpu: Gpu) -> int:
    """As many as leave each multiprocessor 256 threads, which barely slow each other."""
    return min(32, 1 << max(0, (256 * gpu.multiprocessors // (batch * n)).bit_length() - 1))


def _jacobi_blocks(dtype: torch.dtype, n: int, gpu: Gpu) -> int:
    """Where torch runs Jacobi's method. Elsewhere it reduces too, and Jacobi would be slower."""
    return 2 * gpu.multiprocessors if dtype is torch.float32 and n <= 512 else 0


def _chasing_blocks(dtype: torch.dtype, n: int, gpu: Gpu) -> int:
    """0 where two stages cannot run. Each 64 rows of a matrix need a block."""
    blocks = (3 if dtype is torch.float32 else 2) * gpu.multiprocessors
    return blocks if has_sm90_gemm(dtype, gpu) and not dtype.is_complex and n <= 64 * blocks else 0


def _prefers_two_stages(dtype: torch.dtype, batch: int, n: int, columns: int) -> bool:
    """They spare passes over memory, but each vector meets twice as many reflectors.

    In float32 they tie at 8x2048 for values alone. With all vectors they lose 10% there, gain 8% at
    16x2048, and tie at 1x5120. In float64 they gain 4% at 1x4096. On equal entries their blocks of
    64 reflectors cost up to 60 eps, too much below n = 200.
    """
    row, share = n * dtype.itemsize, columns / n
    least_row = 6000 + (2000 if dtype is torch.float32 else 10_000) * share
    alone = n >= (5120 if dtype is torch.float32 else 4096)
    return alone or (row >= least_row and batch * n * row >= (120 + 100 * share) * 1e6)


def _plan_chunk(
    dtype: torch.dtype,
    chunk: int,
    n: int,
    target: CudaTarget,
    vectors: bool,
    wanted: range,
    seldom: bool,
) -> Plan:
    blocks = _chasing_blocks(dtype, n, target.gpu)
    if blocks and not seldom and _prefers_two_stages(dtype, chunk, n, vectors * len(wanted)):
        panels = plan_gram_panels(dtype, chunk, round_up(n, 64), target.gpu)
        reduction: dict[str, Any] = {"two_stages": {"blocks": blocks, "panels": panels}}
        steps, cooperative = ["to a band", "by bulge chasing"], True
    else:
        stages = plan_reduction(dtype, chunk, n, target)
        reduction = {"streaming": _streaming(target.gpu), "stages": [s._asdict() for s in stages]}
        steps = [f"from {n} in global memory"] * (stages[0].size < n) + list(map(str, stages))
        cooperative = stages[0].size < n or any(stage.side > 1 for stage in stages)
    back = plan_reflecting(dtype, chunk, n, len(wanted), target.gpu)
    solver = f"divide and conquer; back-transformation by {back}" if vectors else "bisection"
    algorithm = f"Householder reduction {', '.join(steps)}; {solver}"
    settings: dict[str, Any] = {
        "wanted": {"first": wanted.start, "width": len(wanted)},
        **reduction,
        "bisection_lanes": _bisection_lanes(chunk, n, target.gpu),
        "merging": _merging(dtype, chunk, n, target.gpu),
        "back": back._asdict(),
        "jacobi_blocks": _jacobi_blocks(dtype, n, target.gpu),
    }
    problem = {"dtype": DTYPE_CODES[dtype], "batch": chunk, "n": n, "vectors": int(vectors)}
    size = workspace_query(target, "eigh_large", **problem, **settings)
    return Plan("native", "eigh_large", algorithm, size, True, chunk, settings, cooperative)


def _plan_large(
    dtype: torch.dtype,
    batch: int,
    n: int,
    target: CudaTarget,
    vectors: bool,
    wanted: range,
    seldom: bool,
) -> Plan:
    limit = workspace_limit(dtype, batch, n) - 2 * MIB
    plan = _plan_chunk(dtype, batch, n, target, vectors, wanted, seldom)
    # Chunks of 4 GiB or 32 matrices fill the GPU, so larger ones would only cost memory.
    budget = min(limit, max(4096 * MIB, 32 * plan.workspace_bytes // batch))
    while plan.workspace_bytes > budget and plan.chunk > 1:
        chunks = ceil_div(batch, max(1, plan.chunk * budget // plan.workspace_bytes))
        plan = _plan_chunk(dtype, ceil_div(batch, chunks), n, target, vectors, wanted, seldom)
    return plan


def _suits_a_thread(dtype: torch.dtype, batch: int, n: int, gpu: Gpu) -> bool:
    """At n = 8 it has twice a block's latency. It gains 1.1 times on QL there, and 2 at n = 6."""
    crowd = (6 if n <= 6 else 12) * gpu.multiprocessors
    return n <= 4 or (n <= 8 and not dtype.is_complex and batch > crowd)


def _plan_small(dtype: torch.dtype, batch: int, n: int, gpu: Gpu) -> Plan:
    if _suits_a_thread(dtype, batch, n, gpu):
        return Plan("native", "eigh_thread_jacobi", "Jacobi in registers, a thread per matrix")
    # Jacobi has a third of the latency of QL, but blocks that share an SM slow each other.
    sharing = 7 if dtype is torch.float32 else 72 / max(n, 8)
    if batch <= sharing * gpu.multiprocessors:
        return Plan("native", "eigh_block_jacobi", "parallel Jacobi, a block per matrix")
    return Plan("native", "eigh_lanes_ql", "Householder and implicit QL in a few lanes' registers")


@functools.lru_cache(maxsize=4096)
def plan_eigh(
    dtype: torch.dtype,
    batch: int,
    n: int,
    target: CudaTarget,
    vectors: bool,
    wanted: range,
    seldom: bool,
) -> Plan:
    """Only `eigh_large` leaves out the eigenpairs that are not wanted.

    Where there is `seldom` anything to do, one stage spends less on its idle launches than two.
    """
    if n <= SMALL:
        return _plan_small(dtype, batch, n, target.gpu)
    return _plan_large(dtype, batch, n, target, vectors, wanted, seldom)
