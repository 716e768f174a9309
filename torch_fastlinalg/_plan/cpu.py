"""Plans for the CPU's own kernels."""

from torch import Tensor

from .._target import Target, cpu_target, unsupported_reasons
from .plan import Plan, round_up

# Each kernel's method, and its time for a matrix in units of that of Cholesky.
_IN_LANES = {
    "cholesky": ("left-looking", 1),
    "eigh": ("Householder and implicit QL", 20),
    "qr": ("Householder", 5),
    "svd": ("one-sided Jacobi", 50),
    "polar": ("one-sided Jacobi", 50),
    "solve": ("substitution", 2),
    "congruence": ("two substitutions", 4),
    "gemm": ("sums of products", 3),
}
_BY_COLUMNS = {"update": "rotations", "pivoted": "left-looking"}
# About 100 µs of work, which is several times a thread's start.
_CHUNK_WORK = 2_000_000


def cpu_kernels_for(longest: int, A: Tensor, *others: Tensor) -> Target | None:
    if not longest or not A.is_cpu or A.device in unsupported_reasons:
        return None
    return cpu_target() if all(max(x.shape[-2:]) <= longest for x in (A, *others)) else None


def _plan(kernel: str, algorithm: str, chunk: int, target: Target) -> Plan:
    settings = {"vector_bytes": target.vector_bytes, "chunk": chunk}
    algorithm = f"{algorithm} {8 * target.vector_bytes}-bit vectors"
    return Plan("native", kernel, algorithm, capturable=False, settings=settings)


def plan_lanes(name: str, rows: int, columns: int, target: Target) -> Plan:
    method, cost = _IN_LANES[name]
    work = cost * rows * columns * (min(rows, columns) + 16)
    chunk = round_up(_CHUNK_WORK // work + 1, 16)
    return _plan(f"{name}_in_lanes", f"{method}, a matrix in each lane of", chunk, target)


def plan_columns(name: str, n: int, columns: int, passes: int, target: Target) -> Plan:
    """For a kernel that writes so many columns, each after so many passes over n entries."""
    chunk = _CHUNK_WORK // ((n + 32) * (columns + 1) * (passes + 32)) + 1
    return _plan(f"{name}_by_columns", f"{_BY_COLUMNS[name]}, down the columns in", chunk, target)


def plan_signs(n: int, target: Target) -> Plan:
    return _plan("fix_signs", "a pass in", 2**18 // n**2 + 1, target)
