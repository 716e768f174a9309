"""The product on the CPU: our own kernels up to 32×32, and BLAS above."""

import math
from typing import Any

import torch
from torch import Tensor
from torch import matmul as _matmul

from ..._runtime.folding import distinct
from ..._runtime.plan import SMALL
from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from . import reference

_MKLDNN: Any = torch.backends.mkldnn


def _suits_lanes(rows: int, columns: int, size_k: int) -> bool:
    """At 16×16×16 they have 0.9 of batched BLAS's speed, and at 32×32×32 under half."""
    return max(rows, columns, size_k) <= SMALL and rows * columns * size_k <= 16**3


def supports(A: Tensor, B: Tensor) -> bool:
    """ATen has batched BLAS, and multiplies once by an operand that a batch shares."""
    count, sizes = math.prod(A.shape[:-2]), A.shape[-2] * A.shape[-1] * B.shape[-1]
    few = count == math.prod(B.shape[:-2]) == 1 or (
        A.shape[:-2] == B.shape[:-2] and count * sizes <= 2**21
    )
    return (few and A.shape[-1] < 2**31) or _suits_lanes(A.shape[-2], B.shape[-1], A.shape[-1])


def matmul(r: CpuRecorder, results: list[View], A: View, B: View) -> None:
    a, b, out = (r.flat(distinct(x).over(results[0].batch)) for x in (B.mT, A.mT, results[0].mT))
    batch, *sides = *out.shape, a.shape[-1]
    problem = {**out.as_problem(), "size_k": sides[2], "a": a, "b": b, "out": out.address}
    real_and_small = not out.dtype.is_complex and max(sides) <= SMALL
    if real_and_small and (4 * batch) ** 3 <= math.prod(sides):  # Most lanes would be idle.
        r.by_columns("gemm", "sums of products", sides[:2], sides[2], **problem)
    elif real_and_small or _suits_lanes(*sides):
        r.in_lanes("gemm", "sums of products", 3, sides[:2], **problem)
    else:
        r.by_lapack("gemm", "gemm", sides[:2], **problem)


def _gemm(A: Tensor, B: Tensor) -> Tensor:
    """Autocast leaves a call with `out` alone."""
    return _matmul(A, B, out=A.new_empty(0))


def _is_lowered(A: Tensor) -> bool:
    """Whether torch's products would have fewer bits. No single call can opt out of that."""
    return A.dtype is torch.float32 and _MKLDNN.matmul.fp32_precision in ("bf16", "tf32")


def by_blas(results: list[Tensor], A: Tensor, B: Tensor) -> None:
    if _is_lowered(A):
        return reference.matmul(results, A, B)
    if A.shape[:-2] == B.shape[:-2]:
        _matmul(A.detach(), B.detach(), out=results[0])
    else:
        reference.with_sharing(_gemm, A.detach(), B.detach(), *results)
