"""Plans for the triangular solves."""

import torch
from torch import Tensor

from ..._runtime.plan import SMALL, Plan

TILES = Plan("native", "solve_tiles", "64x64 tiles in dependency order")
FEW_VECTORS = 16


def plan_solve(batch: int, n: int, nrhs: int) -> Plan:
    if n <= 4:
        return Plan("native", "solve_thread", "in registers, a thread per right-hand side")
    if n <= SMALL:
        return Plan("native", "solve_warp", "in shared memory, part of a warp per matrix")
    # Each vector reads the triangle for itself, but has half the latency of a tile.
    if nrhs <= 3 or batch * nrhs <= FEW_VECTORS:
        algorithm = "64 unknowns at a time in dependency order, streaming the triangle"
        return Plan("native", "solve_vectors", algorithm)
    return TILES


def is_worth_gathering(n: int, nrhs: int) -> bool:
    """Whether right-hand sides that share a triangle should be copied side by side first."""
    return n > SMALL and nrhs < 32


def is_thin(n: int, nrhs: int) -> bool:
    """Whether a factor's gradient is cheaper from products with the solution than with itself."""
    return n > SMALL and 2 * nrhs < n


def loses_to_torch(T: Tensor, B: Tensor) -> bool:
    """One matrix's narrow chain of tiles reaches 0.4 to 0.9 times its speed. complex128 ties."""
    n = T.shape[-1] if T.dim() else 0
    if n <= 128 or T.numel() != n * n:
        return False
    return FEW_VECTORS < B.numel() // n <= (8192 if T.dtype is torch.complex128 else 64)
