"""What a planner returns."""

from dataclasses import dataclass
from typing import Any

MIB = 2**20


@dataclass(frozen=True)
class Plan:
    backend: str  # "native", "cusolver" or "aten"
    kernel: str  # For the native backend, the launcher's name in the binding.
    algorithm: str
    workspace_bytes: int = 0
    capturable: bool = True
    chunk: int = 0  # The most matrices that the workspace serves at once.
    settings: tuple[Any, ...] = ()  # For the launcher: its EighPlan or Tiling.

    def __str__(self) -> str:
        return (
            f"backend:    {self.backend}\n"
            f"algorithm:  {self.algorithm}\n"
            f"workspace:  {self.workspace_bytes} bytes\n"
            f"capturable: {'yes' if self.capturable else 'no'}"
        )


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def counter_bytes(count: int) -> int:
    """The workspace of a launch whose blocks draw tickets and signal through `count` counters."""
    return 4 * count + 512
