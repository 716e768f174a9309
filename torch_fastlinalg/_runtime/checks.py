"""Argument checks and failure reports. Every message begins with the op's name."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._errors import argument_error
from .._tensors import WORKING_DTYPES, broadcast_shapes, working_dtype
from .target import is_capturing, target_of

LIMIT = 65536
# Keeps the strides of a result within what the kernels address.
LONGEST_SIDE = 2**26
LONGEST_FACTORED = 2**24


def one_of(op: str, name: str, value: str, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        choices = ", ".join(map(repr, allowed))
        raise argument_error(op, f"{name} must be one of {choices}, got {value!r}")


def matrices(op: str, name: str, A: Tensor) -> None:
    if A.dim() < 2:
        raise argument_error(
            op, f"{name} must have at least 2 dimensions, got shape {tuple(A.shape)}"
        )
    if A.dtype not in WORKING_DTYPES:
        raise argument_error(
            op,
            f"{name} must be float16, bfloat16, float32, float64, complex64 or "
            f"complex128, got {A.dtype}",
        )
    if A.layout is not torch.strided:
        raise argument_error(op, f"{name} must be dense, got layout {A.layout}")


def square(op: str, name: str, A: Tensor, limit: int = LIMIT) -> None:
    matrices(op, name, A)
    shape = A.shape
    n = shape[-1]
    if shape[-2] != n:
        raise argument_error(
            op, f"{name} must be a batch of square matrices, got shape {tuple(shape)}"
        )
    # Comparing a symbolic size would narrow its range; the real call checks it.
    if isinstance(n, int) and n > limit:
        raise argument_error(op, f"{name} is {n}x{n}, above the limit of n = {limit}")


def rectangular(op: str, A: Tensor, limit: int, complete: bool) -> tuple[int, int, int]:
    """The rows, the columns and the fewer of them. `complete` asks for a square basis of either."""
    matrices(op, "A", A)
    rows, columns = A.shape[-2:]
    if isinstance(rows, int) and isinstance(columns, int):
        size = f"A is {rows}x{columns}"
        if min(rows, columns) > limit or max(rows, columns) > LONGEST_FACTORED:
            sides = f"{limit} on its shorter side and {LONGEST_FACTORED} on its longer"
            raise argument_error(op, f"{size}, above the limits of {sides}")
        if complete and max(rows, columns) > LIMIT:
            raise argument_error(op, f"{size}, above the limit of {LIMIT} for a complete basis")
    return rows, columns, rows if rows < columns else columns


def backend(op: str, choice: str, A: Tensor) -> None:
    if choice == "auto":
        return
    one_of(op, "backend", choice, ("auto", "native", "cusolver"))
    if not A.is_cuda and (choice == "cusolver" or target_of(A) is None):
        raise argument_error(op, f"backend {choice!r} needs a CUDA tensor, but A is on {A.device}")


def right_hand_sides(
    op: str, name: str, T: Tensor, B: Tensor, left: bool = True
) -> tuple[int, ...]:
    """The shape of the solution, for a square matrix T."""
    square(op, name, T)
    matrices(op, "B", B)
    if B.shape[-2 if left else -1] != T.shape[-1]:
        raise argument_error(
            op,
            f"B must have as many {'rows' if left else 'columns'} as {name}, got "
            f"shapes {tuple(B.shape)} and {tuple(T.shape)}",
        )
    column_count(op, B.shape[-1 if left else -2])
    return (*common_batch(op, f"{name} and B", T, B), *B.shape[-2:])


def column_count(op: str, nrhs: int) -> None:
    if isinstance(nrhs, int) and nrhs > LONGEST_SIDE:
        raise argument_error(
            op, f"B has {nrhs} right-hand sides, above the limit of {LONGEST_SIDE}"
        )


def common_batch(op: str, names: str, A: Tensor, B: Tensor) -> tuple[int, ...]:
    """The broadcast batch shape of two operands, which must agree in device and dtype."""
    if A.device != B.device:
        raise argument_error(op, f"{names} must be on one device, got {A.device} and {B.device}")
    if working_dtype(A) != working_dtype(B):
        raise argument_error(op, f"{names} must have one dtype, got {A.dtype} and {B.dtype}")
    if A.shape[:-2] == B.shape[:-2]:
        return A.shape[:-2]
    try:
        return broadcast_shapes(A.shape[:-2], B.shape[:-2])
    except RuntimeError:
        raise argument_error(
            op,
            f"the batch dimensions of {names} do not broadcast, got shapes "
            f"{tuple(A.shape)} and {tuple(B.shape)}",
        ) from None


def any_failed(info: Tensor) -> bool:
    """Copying a short `info` spares the launch of a reduction."""
    count = info.numel()
    return bool(info if count == 1 else (info.cpu() if count <= 4096 else info).count_nonzero())


def check_info(op: str, info: Tensor, cause: Callable[[int], str]) -> None:
    """Waits for the device, except during graph capture, where nothing can be read back."""
    if is_capturing(info) or not any_failed(info):
        return
    index = tuple(info.nonzero()[0].tolist())
    where = f"batch element {index[0] if len(index) == 1 else index}: " if index else ""
    raise torch.linalg.LinAlgError(f"fastlinalg.{op}: {where}{cause(int(info[index]))}")
