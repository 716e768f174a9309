"""Plans for the CPU's own kernels."""

from torch import Tensor

from .._target import Target, cpu_target, obstacles
from .plan import SMALL, Plan, round_up


def lanes_for(A: Tensor) -> Target | None:
    return cpu_target() if A.is_cpu and A.shape[-1] <= SMALL and A.device not in obstacles else None


def plan_lanes(kernel: str, n: int, target: Target) -> Plan:
    """A chunk is about 100 µs of work, which is several times a thread's start."""
    work = n * n * (n + 16) * (20 if kernel == "eigh_in_lanes" else 1)
    settings = {"vector_bytes": target.vector_bytes, "chunk": round_up(2_000_000 // work + 1, 16)}
    method = "Householder and implicit QL" if kernel == "eigh_in_lanes" else "left-looking"
    algorithm = f"{method}, a matrix in each lane of {8 * target.vector_bytes}-bit vectors"
    return Plan("native", kernel, algorithm, capturable=False, settings=settings)


def plan_signs(n: int, target: Target) -> Plan:
    settings = {"vector_bytes": target.vector_bytes, "chunk": 2**18 // n**2 + 1}
    return Plan("native", "fix_signs", "a pass over the vectors", settings=settings)
