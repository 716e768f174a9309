"""Plans for the triangular solves."""

import torch
from torch import Tensor

from ..._runtime.plan import SMALL, Plan

TILES = Plan("native", "solve_tiles", "64x64 tiles in dependency order")
HUGE = 6144  # Beyond, cuBLAS's double-precision products make up for its slower steps.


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


def is_worth_gathering(n: int, nrhs: int) -> bool:
    """Whether right-hand sides that share a triangle should be copied side by side first."""
    return n > SMALL and nrhs < 32


def is_thin(n: int, nrhs: int) -> bool:
    """Whether a factor's gradient is cheaper from products with the solution than with itself."""
    return n > SMALL and 2 * nrhs < n


def loses_to_torch(T: Tensor, B: Tensor) -> bool:
    """Tiles reach 0.94 of its speed in float64 at n = 8192. In complex128 they can fall to 0.78."""
    n = T.shape[-1] if T.dim() else 0
    if n <= 128 or T.dtype not in (torch.float64, torch.complex128) or not T.numel():
        return False
    nrhs = B.numel() * n // T.numel()
    if n > HUGE:
        return nrhs > (512 if T.is_complex() else 2048)
    lone = T.is_complex() and T.numel() == n * n
    return lone and nrhs < 8192 and plan_solve(T.dtype, 1, n, nrhs) is TILES
