"""Calls into the copies of cuSOLVER and cuBLAS that torch ships, loaded at first use."""

import ctypes
import functools

import torch

DATA_TYPES = {
    torch.float32: 0,
    torch.float64: 1,
    torch.float16: 2,
    torch.complex64: 4,
    torch.complex128: 5,
}


@functools.cache
def _load(name: str) -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)


def call(library: str, function: str, *arguments: object) -> None:
    if status := getattr(_load(library), function)(*arguments):
        raise RuntimeError(f"torch_fastlinalg: {function} failed with status {status}")
