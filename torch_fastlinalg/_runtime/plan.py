"""How an op will run: a pure function of dtype, batch, size and device, never of values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .target import CudaTarget

MIB = 2**20
DTYPE_CODES = {torch.float32: 0, torch.float64: 1, torch.complex64: 2, torch.complex128: 3}
# Up to this size, a thread or part of a warp holds a whole matrix.
SMALL = 32


@dataclass(frozen=True)
class Plan:
    """How an op runs. `explain` returns one."""

    backend: str  # "native", "cusolver" or "aten"
    kernel: str  # For the native backend, the launcher's name in the binding.
    algorithm: str
    workspace_bytes: int = 0
    capturable: bool = True
    chunk: int = 0  # The most matrices that the workspace serves at once.
    settings: dict[str, Any] = field(default_factory=dict, hash=False)  # For the launcher.
    cooperative: bool = False  # Whether a launch needs several multiprocessors at the same time.

    def __str__(self) -> str:
        return (
            f"backend:    {self.backend}\n"
            f"algorithm:  {self.algorithm}\n"
            f"workspace:  {self.workspace_bytes} bytes\n"
            f"capturable: {'yes' if self.capturable else 'no'}"
        )


def is_roomy(shape: Sequence[int], dtype: torch.dtype) -> bool:
    """Whether a few lanes can hold four such matrices: see csrc/core/lane_group.cuh."""
    return max(shape[-2:]) <= (SMALL if dtype is torch.float32 else SMALL // 2)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def workspace_query(target: CudaTarget, kernel: str, **fields: Any) -> int:
    """The bytes that a launcher would take. It says so itself, in a workspace query."""
    return getattr(target.kernels.Program(target.device_index), kernel)(0, fields)
