"""Argument checks and failure reports. Every message begins with the op's name."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._target import is_capturing, target_of
from .._tensors import WORKING_DTYPES, working_dtype

EIGH_LIMIT = 32768
LIMIT = 65536


def one_of(op: str, name: str, value: str, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        choices = ", ".join(map(repr, allowed))
        raise RuntimeError(f"fastlinalg.{op}: {name} must be one of {choices}, got {value!r}")


def matrices(op: str, name: str, A: Tensor) -> None:
    if A.dim() < 2:
        raise RuntimeError(
            f"fastlinalg.{op}: {name} must have at least 2 dimensions, got shape {tuple(A.shape)}"
        )
    if A.dtype not in WORKING_DTYPES:
        raise RuntimeError(
            f"fastlinalg.{op}: {name} must be float16, bfloat16, float32, float64, complex64 or "
            f"complex128, got {A.dtype}"
        )
    if A.layout is not torch.strided:
        raise RuntimeError(f"fastlinalg.{op}: {name} must be dense, got layout {A.layout}")


def square(op: str, name: str, A: Tensor, limit: int = LIMIT) -> None:
    matrices(op, name, A)
    shape = A.shape
    n = shape[-1]
    if shape[-2] != n:
        raise RuntimeError(
            f"fastlinalg.{op}: {name} must be a batch of square matrices, got shape {tuple(shape)}"
        )
    # Comparing a symbolic size would narrow its range; the real call checks it.
    if isinstance(n, int) and n > limit:
        raise RuntimeError(f"fastlinalg.{op}: {name} is {n}x{n}, above the limit of n = {limit}")


def backend(op: str, choice: str, A: Tensor) -> None:
    if choice == "auto":
        return
    one_of(op, "backend", choice, ("auto", "native", "cusolver"))
    if not A.is_cuda and (choice == "cusolver" or target_of(A) is None):
        raise RuntimeError(
            f"fastlinalg.{op}: backend {choice!r} needs a CUDA tensor, but A is on {A.device}"
        )


def common_batch(op: str, names: str, A: Tensor, B: Tensor) -> tuple[int, ...]:
    """The broadcast batch shape of two operands, which must agree in device and dtype."""
    if A.device != B.device:
        raise RuntimeError(
            f"fastlinalg.{op}: {names} must be on one device, got {A.device} and {B.device}"
        )
    if working_dtype(A) != working_dtype(B):
        raise RuntimeError(
            f"fastlinalg.{op}: {names} must have one dtype, got {A.dtype} and {B.dtype}"
        )
    if A.shape[:-2] == B.shape[:-2]:
        return A.shape[:-2]
    try:
        return torch.broadcast_shapes(A.shape[:-2], B.shape[:-2])
    except RuntimeError:
        raise RuntimeError(
            f"fastlinalg.{op}: the batch dimensions of {names} do not broadcast, got shapes "
            f"{tuple(A.shape)} and {tuple(B.shape)}"
        ) from None


def raise_if_failed(op: str, info: Tensor, cause: Callable[[int], str]) -> None:
    """Waits for the device, except during graph capture, where nothing can be read back."""
    if is_capturing(info) or not info.any():
        return
    index = tuple(info.nonzero()[0].tolist())
    where = f"batch element {index[0] if len(index) == 1 else index}: " if index else ""
    raise torch.linalg.LinAlgError(f"fastlinalg.{op}: {where}{cause(int(info[index]))}")
