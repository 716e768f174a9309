"""lu_factor, lu_factor_ex and lu_solve."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import argument_error
from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import (
    MATRIX,
    NUMBER,
    VECTOR,
    CpuKernel,
    Declaration,
    Failure,
    Replacement,
)
from ..._runtime.registry import define
from ..._tensors import (
    Layout,
    broadcast_shapes,
    column_major,
    contiguous,
    promoted,
    working_dtype,
)
from ..matmul.op import matmul
from ..shared.failures import has_numbers, masked, unchecked
from ..triangular.op import solve_triangular
from . import cpu, cuda, reference
from .derivatives import LuDerivative, UnpackedLuDerivative, lu_solve_backward
from .permutation import PIVOTS, permuted


class LuFactor(NamedTuple):
    LU: Tensor
    pivots: Tensor


class LuFactorEx(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


def lu_factor(A: Tensor) -> LuFactor:
    """`P A = L U` with partial pivoting, in LAPACK's layout and with its pivots, counted from 1.

    Waits for the device and raises `torch.linalg.LinAlgError` if a pivot is zero or not finite.
    """
    return LuFactor(*_lu_factor(A))


def lu_factor_ex(A: Tensor, *, check_errors: bool = False) -> LuFactorEx:
    """`lu_factor` that never waits or raises, unless `check_errors` is set.

    `info` is the first pivot that is zero or not finite, counted from 1. The factors are kept.
    """
    return LuFactorEx(*_lu_factor_ex(A, check_errors, True))


def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """The solution of `A X = B`, or of `X A = B` if not `left`, given the factors of `A`.

    `adjoint` takes `Aᴴ` for `A`. Batch dimensions broadcast, and pivots out of range give NaN.
    """
    return _lu_solve(LU, pivots, B, left, adjoint)


def cause(pivot: int) -> str:
    return f"pivot {pivot} is zero, so the input matrix is singular, or it holds NaN or Inf"


def factor_layouts(op: str, A: Tensor, **_: bool) -> tuple[Layout, ...]:
    _rows, _columns, count = checks.rectangular(op, A, checks.LIMIT, False)
    batch = A.shape[:-2]
    integers = contiguous((*batch, count), torch.int32), contiguous(batch, torch.int32)
    return column_major(A.shape, working_dtype(A)), *integers


def solution_layout(shape: tuple[int, ...], dtype: torch.dtype, left: bool) -> Layout:
    return (column_major if left else contiguous)(shape, dtype)


def _solve_layouts(LU: Tensor, pivots: Tensor, B: Tensor, left: bool, **_: bool) -> tuple[Layout]:
    op = "lu_solve"
    *batch, rows, columns = checks.right_hand_sides(op, "LU", LU, B, left)
    if pivots.dtype is not torch.int32 or pivots.device != LU.device:
        raise argument_error(
            op, f"pivots must be int32 on {LU.device}, got {pivots.dtype} on {pivots.device}"
        )
    try:
        if not pivots.dim() or pivots.shape[-1] != LU.shape[-1]:
            raise RuntimeError
        whole = broadcast_shapes(batch, pivots.shape[:-1])
    except RuntimeError:
        shapes = f"got shapes {tuple(pivots.shape)} and {tuple(LU.shape)}"
        raise argument_error(
            op, f"pivots must have an entry for each row of LU, {shapes}"
        ) from None
    return (solution_layout((*whole, rows, columns), working_dtype(B), left),)


def _solution(LU: Tensor, pivots: Tensor, B: Tensor, left: bool, adjoint: bool) -> Tensor:
    if not left:
        return _solution(LU, pivots, B.mH, True, not adjoint).mH.resolve_conj().contiguous()
    LU, B = promoted(LU), promoted(B)
    if not adjoint:
        Y = solve_triangular(LU, permuted(B, LU, pivots, False), upper=False, unitriangular=True)
        return solve_triangular(LU, Y, upper=True)
    Y = solve_triangular(LU.mH, B, upper=False)
    X = permuted(solve_triangular(LU.mH, Y, upper=True, unitriangular=True), LU, pivots, True)
    return X.mT.contiguous().mT


class LuSolveDerivative(Derivative):
    covers = staticmethod(lambda LU, pivots, **_: pivots.shape == LU.shape[:-1])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.options = inputs[3:]
        save(ctx, *inputs[:2], output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor]:
        options = *ctx.options, ctx.wanted[0], ctx.as_torch
        gLU, gB = lu_solve_backward(*ctx.saved_tensors, grad, *options)
        return gLU, None, gB

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dLU: Tensor, _: None, dB: Tensor) -> Tensor:
        (LU, pivots, X), (left, adjoint) = saved, ctx.options
        change = dLU.triu() + matmul(LU.tril(-1), dLU.triu()) + matmul(dLU.tril(-1), LU.triu())
        dA = permuted(change, LU, pivots, True)
        dA, ok = dA.mH if adjoint else dA, has_numbers(X)
        change = dB - (matmul(dA, X) if left else matmul(X, dA))
        return masked(_lu_solve(LU, pivots, change, left, adjoint), ok)


def _factor_for_torch(wait: bool, A: Tensor, pivot: bool = True, check_errors: bool = False) -> Any:
    if not pivot:
        return None
    return unchecked(wait, _lu_factor_ex(A, check_errors and wait, False))


def _unpacked_layouts(A: Tensor) -> tuple[Layout, ...]:
    rows, columns, count = checks.rectangular("lu", A, checks.LIMIT, False)
    shapes = (rows, rows), (rows, count), (count, columns)
    factors = (contiguous((*A.shape[:-2], *shape), working_dtype(A)) for shape in shapes)
    return *factors, contiguous((*A.shape[:-2], count), torch.int32)


def _unpacked(A: Tensor) -> tuple[Tensor, ...]:
    LU, pivots, _ = _lu_factor_ex(A, False, False)
    return *torch.lu_unpack(LU, pivots), pivots


def _unpacked_for_torch(_: bool, A: Tensor, pivot: bool = True) -> Any:
    return _lu(A)[:3] if pivot and A.numel() else None


def _solve_for_torch(
    _: bool, LU: Tensor, pivots: Tensor, B: Tensor, left: bool = True, adjoint: bool = False
) -> Tensor | None:
    """torch lets no pivots broadcast, and wants them contiguous."""
    usual = pivots.shape == LU.shape[:-1] and pivots.is_contiguous()
    return _lu_solve(LU, pivots, B, left, adjoint) if usual else None


_factor = partial(
    Declaration,
    cuda=cuda.lu_factor,
    cpu=CpuKernel(cpu.lu_factor),
    reference=reference.lu_factor,
    derivative=LuDerivative,
)
_lu_factor = define(
    "lu_factor(Tensor A) -> (Tensor LU, Tensor pivots)",
    _factor(
        layouts=partial(factor_layouts, "lu_factor"),
        results=(MATRIX, VECTOR),
        failure=Failure(cause),
    ),
)
# Without `strict`, only a zero pivot counts, as in torch.
_lu_factor_ex = define(
    "lu_factor_ex(Tensor A, bool check_errors=False, bool strict=True)"
    " -> (Tensor LU, Tensor pivots, Tensor info)",
    _factor(
        layouts=partial(factor_layouts, "lu_factor_ex"),
        results=(MATRIX, VECTOR, NUMBER),
        failure=Failure(cause, lambda check_errors, **_: check_errors),
        replaces=Replacement("linalg_lu_factor_ex", _factor_for_torch),
    ),
)
_lu_solve = define(
    "lu_solve(Tensor LU, Tensor pivots, Tensor B, bool left=True, bool adjoint=False) -> Tensor",
    Declaration(
        layouts=_solve_layouts,
        operands={"pivots": PIVOTS},
        cuda=cuda.lu_solve,
        cpu=CpuKernel(cpu.lu_solve, cpu.supports_lu_solve),
        reference=reference.lu_solve,
        derivative=LuSolveDerivative,
        formula=_solution,
        replaces=Replacement("linalg_lu_solve", _solve_for_torch),
        example=lambda LU: (
            LU,
            LU.new_empty(LU.shape[:-1], dtype=torch.int32),
            LU.new_empty(*LU.shape[:-1], 1),
        ),
    ),
)
# Only for the override, whose tracers and tangents see torch's op.
_lu = define(
    "_lu(Tensor A) -> (Tensor P, Tensor L, Tensor U, Tensor pivots)",
    Declaration(
        layouts=_unpacked_layouts,
        results=(MATRIX, MATRIX, MATRIX, VECTOR),
        cuda=cuda.lu,
        derivative=UnpackedLuDerivative,
        formula=_unpacked,
        replaces=Replacement("linalg_lu", _unpacked_for_torch),
    ),
)
