"""matmul, which TF32 flags and autocast cannot touch. The derivatives of all ops are made of it."""

import math
from typing import Any

from torch import Tensor

from ..._errors import argument_error
from ..._runtime import checks, torch_private
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import CpuKernel, Declaration
from ..._runtime.registry import define
from ..._tensors import Layout, column_major, contiguous, working_dtype
from ..shared.failures import has_clean_row, masked
from . import cpu, cuda, reference


def matmul(A: Tensor, B: Tensor) -> Tensor:
    """The product of matrices at their dtype's full precision. Batch dimensions broadcast."""
    return matmul_op(A, B)


def _shape(op: str, A: Tensor, B: Tensor) -> tuple[int, ...]:
    checks.matrices(op, "A", A)
    checks.matrices(op, "B", B)
    shapes = f"got shapes {tuple(A.shape)} and {tuple(B.shape)}"
    if A.shape[-1] != B.shape[-2]:
        raise argument_error(op, f"B must have as many rows as A has columns, {shapes}")
    if any(isinstance(n, int) and n > checks.LONGEST_SIDE for n in (*A.shape[-2:], B.shape[-1])):
        raise argument_error(
            op, f"no side of A or B may be longer than {checks.LONGEST_SIDE}, {shapes}"
        )
    return (*checks.common_batch(op, "A and B", A, B), A.shape[-2], B.shape[-1])


def product_unless_failed(a: Tensor, b: Tensor, ok: Tensor, shape: tuple[int, ...]) -> Tensor:
    """a b where `ok`, summed to a shape. The summed dimensions become part of one long product."""
    a, b = masked(a, ok), masked(b, ok)
    rank = max(a.dim(), b.dim())
    a, b = (x.expand(*[1] * (rank - x.dim()), *x.shape) for x in (a, b))
    padded = (*[1] * (rank - len(shape)), *shape)
    summed = [d for d in range(rank - 2) if padded[d] == 1 and a.shape[d] == b.shape[d] != 1]
    # A tensor subclass may be sharded along those dimensions, and then cannot merge them.
    if not summed or torch_private.is_wrapper_subclass(a):
        return matmul(a, b).sum_to_size(shape)
    a, b = (x.movedim(summed, [*range(-len(summed) - 1, -1)]) for x in (a, b.mT))
    kept = rank - len(summed) - 1
    a, b = (x.reshape(*x.shape[:kept], math.prod(x.shape[kept:])) for x in (a, b))
    whole = matmul(a, b.mT)
    for d in summed:
        whole = whole.unsqueeze(d)
    return whole.sum_to_size(shape)


def _gradients(
    A: Tensor, B: Tensor, grad: Tensor, for_A: bool, for_B: bool
) -> tuple[Tensor | None, Tensor | None]:
    return (
        product_unless_failed(grad, B.mH, has_clean_row(B.mT), A.shape) if for_A else None,
        product_unless_failed(A.mH, grad, has_clean_row(A), B.shape) if for_B else None,
    )


def _gradient_layouts(
    A: Tensor, B: Tensor, grad: Tensor, for_A: bool, for_B: bool
) -> tuple[Layout | None, ...]:
    return tuple(
        contiguous(x.shape, grad.dtype) if w else None for x, w in ((A, for_A), (B, for_B))
    )


class MatmulDerivative(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        save(ctx, *inputs[:2])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _backward(*ctx.saved_tensors, grad, *ctx.wanted[:2])

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor, dB: Tensor) -> Tensor:
        A, B = saved
        return (matmul(dA, B) + matmul(A, dB)).where(has_clean_row(A) & has_clean_row(B.mT), 0)


matmul_op = define(
    "matmul(Tensor A, Tensor B) -> Tensor",
    Declaration(
        layouts=lambda A, B: (contiguous(_shape("matmul", A, B), working_dtype(A)),),
        cuda=cuda.matmul,
        cpu=CpuKernel(cpu.matmul, cpu.supports),
        lapack=cpu.by_blas,
        reference=reference.matmul,
        derivative=MatmulDerivative,
        example=lambda A: (A, A.mT),
    ),
)
_backward = define(
    "_matmul_backward(Tensor A, Tensor B, Tensor grad, bool for_A, bool for_B)"
    " -> (Tensor?, Tensor?)",
    Declaration(
        layouts=_gradient_layouts,
        cuda=cuda.matmul_backward,
        formula=_gradients,
        fused=True,
    ),
)
# For exported programs. Its result is column-major, and `triangular` is a hint that it may ignore.
define(
    "_matmul(Tensor A, Tensor B, bool triangular=False) -> Tensor",
    Declaration(
        layouts=lambda A, B, **_: (column_major(_shape("_matmul", A, B), working_dtype(A)),),
        cuda=cuda.matmul,
        reference=reference.matmul,
        derivative=MatmulDerivative,
    ),
)
