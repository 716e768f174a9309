"""Finds the compiled kernels and the properties of the device that a tensor lives on."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Gpu(NamedTuple):
    """All that a plan knows about a device."""

    multiprocessors: int
    shared_bytes: int  # The most that one block may use.
    resident_clusters: tuple[int, ...]  # Of 1, 2, ... full blocks; empty without clusters.
    warpgroups: bool = False  # Hopper's asynchronous tensor-core products.


class Target(NamedTuple):
    gpu: Gpu
    kernels: Any
    device_index: int
    current_stream: Callable[[int], int]


# None sends a device to ATen. The tests put the emulator here, under the CPU.
targets: dict[torch.device, Target | None] = {}


def _open(device: torch.device) -> Target:
    try:
        kernels = importlib.import_module("_fastlinalg_cuda")
    except ModuleNotFoundError as error:
        raise RuntimeError(
            "torch_fastlinalg was built without its CUDA kernels. They need Linux; there, "
            "reinstall with `pip install .` and leave build isolation on."
        ) from error
    try:
        multiprocessors, shared_bytes, clusters, warpgroups = kernels.device_properties(
            device.index
        )
    except RuntimeError as error:
        major, minor = torch.cuda.get_device_capability(device)
        raise RuntimeError(
            f"torch_fastlinalg cannot run on {device} (compute capability {major}.{minor}): "
            f"{error}. It needs capability 8.0 or newer and NVIDIA driver 580 or newer. If you "
            f"have both, reinstall with TORCH_CUDA_ARCH_LIST={major}.{minor}."
        ) from error
    gpu = Gpu(multiprocessors, shared_bytes, tuple(clusters), warpgroups)
    return Target(gpu, kernels, device.index, torch._C._cuda_getCurrentRawStream)


def target_of(A: Tensor) -> Target | None:
    device = A.device
    if device not in targets:
        targets[device] = _open(device) if device.type == "cuda" else None
    return targets[device]


def gpu_of(A: Tensor) -> Gpu | None:
    target = target_of(A)
    return target.gpu if target else None


def is_capturing(A: Tensor) -> bool:
    if not A.is_cuda:
        return False
    with torch.cuda.device(A.device):
        return torch.cuda.is_current_stream_capturing()
