"""Finds the compiled kernels and the properties of the device that a tensor lives on."""

import dataclasses
import functools
import importlib.util
import os
import platform
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import Unsupported, argument_error
from . import torch_private


class Gpu(NamedTuple):
    """All that a plan knows about a device."""

    multiprocessors: int
    shared_bytes: int  # The most that one block may use.
    warpgroups: bool  # Hopper's asynchronous tensor-core products.
    capability: int  # Such as 90.

    @property
    def is_consumer(self) -> bool:
        """Whether float64 has a small fraction of float32's rate, and TF32 little more than it."""
        return self.capability not in (80, 90, 100)

    @property
    def has_clusters(self) -> bool:
        """Of 16 blocks, for which a part of a GPU may have no room."""
        return self.warpgroups and self.multiprocessors >= 112


@dataclass(frozen=True)
class Target:
    """A module of kernels, and what it takes to run them."""

    kernels: Any
    device_index: int
    current_device: Callable[[], int]
    current_stream: Callable[[int], int]
    allocate: Callable[..., Tensor]  # From a shape, strides and a dtype, on the current device.


@dataclass(frozen=True)
class CudaTarget(Target):
    gpu: Gpu


@dataclass(frozen=True)
class CpuTarget(Target):
    vector_bytes: int


# None sends a device to ATen. The tests put the emulator here, under the CPU.
targets: dict[torch.device, CudaTarget | None] = {}
# Why an accelerator has no target.
unsupported_reasons: dict[torch.device, str] = {}
_warned: set[torch.device] = set()


def _open(device: torch.device) -> CudaTarget:
    if device.type != "cuda" or torch.version.hip:
        raise Unsupported("the kernels are for NVIDIA GPUs")
    try:
        kernels = importlib.import_module("_fastlinalg_cuda")
    except ModuleNotFoundError as error:
        raise Unsupported(
            "torch_fastlinalg was built without its CUDA kernels. They need Linux; there, "
            "reinstall with `pip install .` and leave build isolation on, or set CUDACXX."
        ) from error
    try:
        gpu = Gpu(*kernels.device_properties(device.index, 0))
    except RuntimeError as error:
        major, minor = torch.cuda.get_device_capability(device)
        raise Unsupported(
            f"torch_fastlinalg cannot run on {device} (compute capability {major}.{minor}): "
            f"{error}. It needs capability 8.0 or newer. If you have that, reinstall with "
            f"TORCH_CUDA_ARCH_LIST={major}.{minor}, and for a driver before 580 with CUDACXX set "
            "to the nvcc of CUDA 12."
        ) from error
    current = torch_private.current_device, torch_private.current_stream
    return CudaTarget(kernels, device.index, *current, torch_private.empty_on_cuda, gpu)


@functools.cache
def cpu_target() -> CpuTarget | None:
    """None on x86 without AVX2, without the kernels, and for a torch that hides its LAPACK."""
    widths = {"AVX512": 64, "AVX2": 32}
    narrowest = 0 if platform.machine() in ("x86_64", "AMD64") else 16
    width = widths.get(torch.backends.cpu.get_cpu_capability(), narrowest)
    if not width or not importlib.util.find_spec("_fastlinalg_cpu"):
        return None
    kernels = importlib.import_module("_fastlinalg_cpu")
    if not kernels.find_lapack(torch_private.LIBRARY):
        return None
    return CpuTarget(
        kernels, 0, lambda: 0, lambda _: torch.get_num_threads(), torch_private.empty_on_cpu, width
    )


def is_plain_cpu(device: torch.device) -> bool:
    """The tests let the CPU stand in for an accelerator that has no kernels."""
    return device.type == "cpu" and device not in unsupported_reasons


def target_of(A: Tensor) -> CudaTarget | None:
    device = A.device
    if device not in targets:
        try:
            targets[device] = None if device.type in ("cpu", "meta") else _open(device)
        except Unsupported as error:
            unsupported_reasons[device], targets[device] = str(error), None
    return targets[device]


def report_unsupported(op: str, device: torch.device, insists: bool) -> None:
    """Says why an op is about to go through ATen on an accelerator: once, unless it may not."""
    if device not in unsupported_reasons:
        return
    if insists:
        raise argument_error(
            op, f"backend 'native' cannot serve {device}: {unsupported_reasons[device]}"
        )
    if device not in _warned:
        _warned.add(device)
        message = f"fastlinalg goes through ATen on {device}, with no gain in speed"
        warnings.warn(f"{message}: {unsupported_reasons[device]}", RuntimeWarning, stacklevel=2)


def usable_multiprocessors(target: CudaTarget) -> int:
    """Those of the current stream, less the ones that the user keeps free for other work."""
    index = target.device_index
    owned = target.kernels.stream_multiprocessors(index, target.current_stream(index))
    reserved = os.environ.get("FASTLINALG_RESERVED_SMS", "0")
    if not reserved.isdecimal():
        raise ValueError(f"FASTLINALG_RESERVED_SMS must be a whole number, got {reserved!r}")
    return max(1, owned - int(reserved))


def narrowed(target: CudaTarget) -> CudaTarget:
    """The target as kernels see it that need all of their blocks to run at once."""
    count = min(usable_multiprocessors(target), target.gpu.multiprocessors)
    return dataclasses.replace(target, gpu=target.gpu._replace(multiprocessors=count))


def gpu_of(A: Tensor) -> Gpu | None:
    target = target_of(A)
    return target.gpu if target else None


def is_capturing(A: Tensor) -> bool:
    if not A.is_cuda:
        return False
    if A.get_device() == torch_private.current_device():
        return torch.cuda.is_current_stream_capturing()
    with torch.cuda.device(A.device):
        return torch.cuda.is_current_stream_capturing()
