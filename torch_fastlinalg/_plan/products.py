"""Plans for the products and solves that derivatives are made of."""

import functools

from .._target import Gpu
from .plan import Plan, ceil_div, counter_bytes


def plan_matmul(rows: int, columns: int) -> str:
    """The launcher's name. A 64×64 tile that is mostly padding loses to a thread per entry."""
    return "matmul_entries" if rows * columns <= 16 * 16 else "matmul_tiles"


@functools.lru_cache(maxsize=4096)
def plan_solve(batch: int, n: int, systems: int, gpu: Gpu | None) -> Plan:
    if gpu is None:
        return Plan("aten", "", "BLAS, through ATen", capturable=False)
    if n <= 4:
        return Plan("native", "solve_thread", "in registers, a thread per right-hand side")
    if n <= 32:
        return Plan("native", "solve_warp", "in shared memory, part of a warp per matrix")
    # Each vector reads the triangle for itself.
    if systems <= 3:
        algorithm = "64 unknowns at a time in dependency order, streaming the triangle"
        return Plan("native", "solve_vectors", algorithm, counter_bytes(batch * systems))
    algorithm = "64x64 tiles in dependency order, on tensor cores"
    return Plan("native", "solve_tiles", algorithm, counter_bytes(batch * ceil_div(systems, 64)))
