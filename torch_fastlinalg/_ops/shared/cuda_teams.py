"""Plans for the kernels that keep a matrix in shared memory: see csrc/core/team.cuh."""

from ..._runtime.plan import Plan
from ..._runtime.target import Gpu


def fits_thread(matrix_bytes: int) -> bool:
    """Up to this size, shared memory leaves room for eight warps of them on an H100's SM."""
    return matrix_bytes <= 256


def plan_teams(
    kernel: str, method: str, teams: int, matrix_bytes: int, gpu: Gpu, **settings: int
) -> Plan:
    """A warp finishes sooner than a thread, so it serves while all of them can run at once."""
    alone = fits_thread(matrix_bytes) and teams > 32 * gpu.multiprocessors
    algorithm = f"{method} in shared memory, a {'thread' if alone else 'warp'} per matrix"
    return Plan("native", kernel, algorithm, settings={"lanes": 1 if alone else 32, **settings})
