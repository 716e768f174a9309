"""Plans for the triangular solves."""

import torch

from ..._runtime.plan import SMALL, Plan
from ..._runtime.target import Gpu
from ..matmul.cuda_plan import has_sm90_gemm

TILES = Plan("native", "solve_tiles", "64x64 tiles in dependency order")


def _suits_groups(dtype: torch.dtype, batch: int, n: int, nrhs: int) -> bool:
    """Their chain is a third of the tiles', but they have no tensor cores. One always wins.

    In float64 they gain 1.2 times at 1x4096 with 256 vectors, and lose as much at 8x512.
    """
    most = 2.5e6 if dtype is torch.float32 else 1.25e6
    return nrhs <= min(8, 64 // dtype.itemsize) or batch * nrhs * (n + 512) <= most


def plan_solve(dtype: torch.dtype, batch: int, n: int, nrhs: int) -> Plan:
    if n <= 4:
        return Plan("native", "solve_thread", "in registers, a thread per right-hand side")
    if n <= SMALL:
        return Plan("native", "solve_warp", "in shared memory, part of a warp per matrix")
    # Each vector reads the triangle for itself, but has half the latency of a tile.
    algorithm = "64 unknowns at a time in dependency order, streaming the triangle"
    if nrhs <= 3 or batch * nrhs <= 16:
        return Plan("native", "solve_vectors", algorithm)
    if _suits_groups(dtype, batch, n, nrhs):
        return Plan("native", "solve_vector_groups", f"{algorithm} for groups of vectors")
    return TILES


def leaf_rows(dtype: torch.dtype, batch: int, n: int, nrhs: int, gpu: Gpu) -> int:
    """The most that one launch solves. A larger triangle is halved, with a GEMM between.

    In complex128, leaves of 256 are 15 to 30% quicker than those of 1024 with 1,024 vectors, and
    as much slower with 4,096.
    """
    if dtype.to_real() is torch.float32 or not has_sm90_gemm(dtype, gpu):
        return n
    if plan_solve(dtype, batch, n, nrhs) is not TILES or nrhs < 128:
        return n
    if not dtype.is_complex:
        return 2048
    if batch * nrhs >= (2048 if n > 512 else 4096):
        return 1024
    return 256 if batch * nrhs > 512 else 512


def is_worth_gathering(n: int, nrhs: int) -> bool:
    """Whether right-hand sides that share a triangle should be copied side by side first."""
    return n > SMALL and nrhs < 32


def is_thin(n: int, nrhs: int) -> bool:
    """Whether a factor's gradient is cheaper from products with the solution than with itself."""
    return n > SMALL and 2 * nrhs < n
