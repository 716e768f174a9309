"""Plans for the products and solves that derivatives are made of."""

from .plan import ceil_div, counter_bytes


def plan_matmul(rows: int, columns: int) -> str:
    """The launcher's name. A 64×64 tile that is mostly padding loses to a thread per entry."""
    return "matmul_entries" if rows * columns <= 16 * 16 else "matmul_tiles"


def plan_solve(batch: int, n: int, systems: int) -> tuple[str, int]:
    """The launcher's name and its workspace in bytes."""
    if n <= 32:
        return "solve_thread" if n <= 4 else "solve_warp", 0
    # Each vector reads the triangle for itself.
    if systems <= 3:
        return "solve_vectors", counter_bytes(batch * systems)
    return "solve_tiles", counter_bytes(batch * ceil_div(systems, 64))
