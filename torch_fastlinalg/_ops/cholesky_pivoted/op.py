"""cholesky_pivoted. Its derivatives are made of Cholesky's."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import argument_error
from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import MATRIX, NUMBER, VECTOR, CpuKernel, Declaration
from ..._runtime.registry import define
from ..._tensors import Layout, column_major, contiguous, hermitian_part, working_dtype
from ..cholesky.op import cholesky_backward, factor_tangent
from ..matmul.op import matmul
from ..triangular.op import solve_triangular_op
from . import cpu, cuda, reference


class CholeskyPivoted(NamedTuple):
    L: Tensor
    pivots: Tensor
    rank: Tensor
    info: Tensor


def cholesky_pivoted(
    A: Tensor, max_rank: int | None = None, *, tol: float | None = None
) -> CholeskyPivoted:
    """An n×`max_rank` factor with `A ≈ L Lᴴ`, for a semidefinite `A`. Its rows are in `A`'s order.

    It stops at a pivot below `tol` (default n eps) times the largest diagonal entry. From `rank`
    on, the columns of `L` are zero and `pivots` is -1.
    """
    return CholeskyPivoted(*_cholesky_pivoted(A, max_rank, tol))


def _layouts(A: Tensor, max_rank: int | None, tol: float | None) -> tuple[Layout, ...]:
    op = "cholesky_pivoted"
    checks.square(op, "A", A)
    if max_rank is not None and not 0 <= max_rank <= checks.LIMIT:
        raise argument_error(op, f"max_rank must be 0 to {checks.LIMIT}, got {max_rank}")
    if tol is not None and not 0 <= tol < math.inf:
        raise argument_error(op, f"tol must be finite and not negative, got {tol}")
    *batch, n, _ = A.shape
    width = n if max_rank is None else max_rank
    return (
        column_major((*batch, n, width), working_dtype(A)),
        contiguous((*batch, width), torch.int64),
        contiguous(batch, torch.int64),
        contiguous(batch, torch.int32),
    )


def _picked(L: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The columns in use; L, with zeros if it failed; and P and T in A P = L Tᴴ.

    P picks the pivots' columns. T = Pᵀ L is triangular, and continued by the identity.
    """
    used = pivots[..., None, :] >= 0
    rows = torch.ones_like(L[..., :1], dtype=torch.int64).cumsum(-2) - 1
    L, P = L.where(used, 0), (rows == pivots[..., None, :]).to(L.dtype)
    return used, L, P, matmul(P.mT, L) + (pivots < 0).to(L.dtype).diag_embed()


class CholeskyPivotedDerivative(Derivative):
    """With the pivots fixed, T is the Cholesky factor of Pᵀ A P, and L = A P T⁻ᴴ."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        save(ctx, *output[:2])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None]:
        if grad is None:
            return (None,)
        used, L, P, T = _picked(*ctx.saved_tensors)
        columns = solve_triangular_op(T, grad.where(used, 0), False, False, False)
        square = cholesky_backward(T, -matmul(columns.mH, L), False, False)
        return (hermitian_part(matmul(columns + matmul(P, square), P.mT)),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor | None, ...]:
        used, L, P, T = _picked(*saved)
        columns = matmul(dA, P).where(used, 0)
        change = columns - matmul(L, factor_tangent(T, False, matmul(P.mT, columns)).mH)
        return (
            solve_triangular_op(T.mH, change, True, False, False).where(used, 0),
            None,
            None,
            None,
        )


_cholesky_pivoted = define(
    "cholesky_pivoted(Tensor A, int? max_rank=None, float? tol=None)"
    " -> (Tensor L, Tensor pivots, Tensor rank, Tensor info)",
    Declaration(
        layouts=_layouts,
        results=(MATRIX, VECTOR, NUMBER, NUMBER),
        cuda=cuda.cholesky_pivoted,
        cpu=CpuKernel(cpu.cholesky_pivoted),
        reference=reference.cholesky_pivoted,
        derivative=CholeskyPivotedDerivative,
    ),
)
