"""Plans for the triangular solves and the inverse."""

from .plan import SMALL, Plan, ceil_div, round_up

TILES = Plan("native", "solve_tiles", "64x64 tiles in dependency order")
SMALL_CONGRUENCE = Plan("native", "congruence_by_factor", "two substitutions in registers")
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


def inverse_leaf(batch: int, n: int) -> int:
    """The diagonal blocks that are inverted by substitution. Products join them, in pairs.

    That takes 1x11008 from 17.8 ms to 10.3, but 4x2048 from 0.63 to 1.0: matrices go one by one.
    """
    if n < 1024 * batch**2:
        return n
    return round_up(ceil_div(n, 1 << (ceil_div(n, 256) - 1).bit_length()), 64)


def is_worth_gathering(n: int, nrhs: int) -> bool:
    """Whether right-hand sides that share a triangle should be copied side by side first."""
    return n > SMALL and nrhs < 32


def is_thin(n: int, nrhs: int) -> bool:
    """Whether a factor's gradient is cheaper from products with the solution than with itself."""
    return n > SMALL and 2 * nrhs < n
