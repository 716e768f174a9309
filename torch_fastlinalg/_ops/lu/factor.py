"""lu_factor, lu_factor_ex and lu_solve.

For the derivatives see De Hoog, Anderssen and Lukas, "Differentiation of matrix functionals using
triangular factorization", 2011.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import argument_error
from ..._runtime import checks, torch_private
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import (
    MATRIX,
    NUMBER,
    VECTOR,
    CpuKernel,
    Declaration,
    Failure,
    Operand,
    Replacement,
)
from ..._runtime.registry import define
from ..._runtime.target import gpu_of
from ..._tensors import (
    Layout,
    broadcast_shapes,
    column_major,
    contiguous,
    identity_like,
    promoted,
    split_columns,
    working_dtype,
)
from ..matmul.op import matmul
from ..shared.failures import has_numbers, masked, or_identity, unchecked
from ..triangular.cuda_plan import HUGE, loses_to_torch
from ..triangular.op import solve_triangular
from . import cpu, cuda, reference
from .cuda_plan import panel_width

PIVOTS = Operand(1, floating=False)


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


def _permuted(X: Tensor, LU: Tensor, pivots: Tensor, inverse: bool) -> Tensor:
    """P X, or Pᵀ X."""
    order = _row_order(pivots, LU.detach()).long().unsqueeze(-1)
    shape = broadcast_shapes(X.shape, order.shape)
    index = order.clamp(min=0)
    if inverse and torch_private.is_wrapper_subclass(X):  # torch 2.11 replicates for a scatter.
        index, inverse = index.argsort(-2), False
    X, index = X.expand(shape), index.expand(shape)
    moved = torch.zeros_like(X).scatter(-2, index, X) if inverse else X.gather(-2, index)
    return moved.where(order >= 0, torch.nan)


def _solution(LU: Tensor, pivots: Tensor, B: Tensor, left: bool, adjoint: bool) -> Tensor:
    if not left:
        return _solution(LU, pivots, B.mH, True, not adjoint).mH.resolve_conj().contiguous()
    LU, B = promoted(LU), promoted(B)
    if not adjoint:
        Y = solve_triangular(LU, _permuted(B, LU, pivots, False), upper=False, unitriangular=True)
        return solve_triangular(LU, Y, upper=True)
    Y = solve_triangular(LU.mH, B, upper=False)
    X = _permuted(solve_triangular(LU.mH, Y, upper=True, unitriangular=True), LU, pivots, True)
    return X.mT.contiguous().mT


class _Blocks:
    """L and U of the leading square, and the rest of a tall matrix's L or of a wide one's U."""

    def __init__(self, LU: Tensor) -> None:
        self.n, self.tall = min(LU.shape[-2:]), LU.shape[-2] > LU.shape[-1]
        self.ok = has_numbers(LU)
        square, self.rest = self.split(masked(LU, self.ok))
        square = or_identity(square, self.ok)
        self.L, self.U = square.tril(-1) + identity_like(square), square.triu()

    def split(self, X: Tensor) -> tuple[Tensor, Tensor]:
        if not self.tall:
            return split_columns(X, self.n)
        top, bottom = split_columns(X.mT, self.n)
        return top.mT, bottom.mT

    def joined(self, square: Tensor, rest: Tensor) -> Tensor:
        return torch.cat([square, rest], -2 if self.tall else -1)


class LuDerivative(Derivative):
    """With F = L⁻¹ P dA U⁻¹: dL is L times its strict lower triangle, and dU the rest times U."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        save(ctx, *output[:2])
        ctx.extra_outputs = len(output) - 1

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None]:
        LU, pivots = ctx.saved_tensors
        if grad is None or not LU.numel():
            return (grad,)
        f = _Blocks(LU)
        under_L = partial(solve_triangular, f.L.mH, upper=True, unitriangular=True)
        over_U = partial(solve_triangular, f.U.mH, upper=False, left=False)
        square, rest = f.split(masked(grad, f.ok))
        gL = gU = square
        if f.tall:
            rest = over_U(rest)
            gU = gU - matmul(f.rest.mH, rest)
        elif rest.shape[-1]:
            rest = under_L(rest)
            gL = gL - matmul(rest, f.rest.mH)
        F = matmul(f.L.mH, gL.tril(-1)).tril(-1) + matmul(gU.triu(), f.U.mH).triu()
        return (_permuted(f.joined(under_L(over_U(F)), rest), LU, pivots, True),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor | None, ...]:
        LU, pivots = saved
        if not LU.numel():
            return torch.zeros_like(LU), *[None] * ctx.extra_outputs
        f = _Blocks(LU)
        under_L = partial(solve_triangular, f.L, upper=False, unitriangular=True)
        over_U = partial(solve_triangular, f.U, upper=True, left=False)
        square, rest = f.split(_permuted(masked(dA.to(LU.dtype), f.ok), LU, pivots, False))
        F = over_U(under_L(square))
        dL, dU = matmul(f.L, F.tril(-1)), matmul(F.triu(), f.U)
        if f.tall:
            rest = over_U(rest - matmul(f.rest, dU))
        elif rest.shape[-1]:
            rest = under_L(rest - matmul(dL, f.rest))
        return f.joined(dL + dU, rest), *[None] * ctx.extra_outputs


def is_left_to_torch(A: Tensor) -> bool:
    """One column at a time is no match for it, and a huge complex128 LU only ties."""
    if A.dim() < 2 or (rows := A.shape[-2]) <= 1024:
        return False
    gpu, ties = gpu_of(A), rows > HUGE and A.dtype is torch.complex128
    return not gpu or panel_width(A.dtype, rows, gpu) == 1 or ties


def _factor_for_torch(wait: bool, A: Tensor, pivot: bool = True, check_errors: bool = False) -> Any:
    if not pivot or is_left_to_torch(A):
        return None
    return unchecked(wait, _lu_factor_ex(A, check_errors and wait, False))


def _unpacked_layouts(A: Tensor) -> tuple[Layout, ...]:
    rows, columns, count = checks.rectangular("lu", A, checks.LIMIT, False)
    shapes = (rows, rows), (rows, count), (count, columns)
    return tuple(contiguous((*A.shape[:-2], *shape), working_dtype(A)) for shape in shapes)


def _unpacked_for_torch(_: bool, A: Tensor, pivot: bool = True) -> Any:
    return _lu(A) if pivot and A.numel() and not is_left_to_torch(A) else None


def _solve_for_torch(
    _: bool, LU: Tensor, pivots: Tensor, B: Tensor, left: bool = True, adjoint: bool = False
) -> Tensor | None:
    """torch lets no pivots broadcast, and wants them contiguous."""
    usual = pivots.shape == LU.shape[:-1] and pivots.is_contiguous()
    return _lu_solve(LU, pivots, B, left, adjoint) if usual and not loses_to_torch(LU, B) else None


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
        replaces=Replacement("linalg_lu_factor_ex", _factor_for_torch, with_derivative=False),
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
        formula=_solution,
        replaces=Replacement("linalg_lu_solve", _solve_for_torch, with_derivative=False),
        example=lambda LU: (
            LU,
            LU.new_empty(LU.shape[:-1], dtype=torch.int32),
            LU.new_empty(*LU.shape[:-1], 1),
        ),
    ),
)
_lu = define(
    "_lu(Tensor A) -> (Tensor P, Tensor L, Tensor U)",
    Declaration(
        layouts=_unpacked_layouts,
        results=(MATRIX,) * 3,
        cuda=cuda.lu,
        formula=lambda A: torch.lu_unpack(*_lu_factor_ex(A, False, False)[:2]),
        replaces=Replacement("linalg_lu", _unpacked_for_torch, with_derivative=False),
    ),
)
# For as many rows as the second operand has.
_row_order = define(
    "_row_order(Tensor pivots, Tensor like) -> Tensor",
    Declaration(
        layouts=lambda pivots, like: (
            contiguous(
                (*broadcast_shapes(pivots.shape[:-1], like.shape[:-2]), like.shape[-2]), torch.int32
            ),
        ),
        results=(VECTOR,),
        operands={"pivots": PIVOTS},
        cuda=cuda.row_order,
        reference=reference.row_order,
    ),
)
