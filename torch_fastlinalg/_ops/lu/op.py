"""solve and inv, which fail where a pivot is zero or not finite."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import renamed
from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import (
    MATRIX,
    NUMBER,
    CpuKernel,
    Declaration,
    Failure,
    Operand,
    Replacement,
    Result,
)
from ..._runtime.registry import define
from ..._tensors import (
    Layout,
    are_vectors,
    column_major,
    contiguous,
    promoted,
    working_dtype,
)
from ..matmul.op import matmul, product_unless_failed
from ..shared.failures import ALL_SUCCEEDED, has_numbers, masked, unchecked, usable
from . import cpu, cuda, cuda_backward, reference
from .factor import (
    cause,
    factor_layouts,
    lu_solve,
    solution_layout,
)
from .permutation import PIVOTS


class SolveEx(NamedTuple):
    result: Tensor
    info: Tensor


class InvEx(NamedTuple):
    inverse: Tensor
    info: Tensor


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The solution of `A X = B`, or of `X A = B` if not `left`. Batch dimensions broadcast.

    `B` holds vectors if it has one dimension, or the shape of `A` without the last. Waits for the
    device and raises `torch.linalg.LinAlgError` if a matrix is singular or not finite.
    """
    if left and are_vectors(A, B):
        return _solve(A, B.unsqueeze(-1), left).squeeze(-1)
    return _solve(A, B, left)


def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolveEx:
    """`solve` that never waits or raises, unless `check_errors` is set.

    A failed matrix gets NaN solutions. `info` is as in `lu_factor_ex`, with the batch shape of `A`.
    """
    return SolveEx(*_of_matrices_or_vectors(A, B, left, check_errors, True))


def _of_matrices_or_vectors(A: Tensor, B: Tensor, left: bool, *options: bool) -> Any:
    if left and are_vectors(A, B):
        X, info = _solve_ex(A, B.unsqueeze(-1), left, *options)
        return X.squeeze(-1), info
    return _solve_ex(A, B, left, *options)


def inv(A: Tensor) -> Tensor:
    """The inverse. Waits for the device and raises as `solve` does."""
    return _inv(A)


def inv_ex(A: Tensor, *, check_errors: bool = False) -> InvEx:
    """`inv` that waits and raises only with `check_errors`. Failure is as in `solve_ex`."""
    return InvEx(*_inv_ex(A, check_errors, True))


def _solve_layouts(op: str, A: Tensor, B: Tensor, left: bool, **_: bool) -> tuple[Layout, ...]:
    """X, the factors, the pivots and `info`."""
    shape = checks.right_hand_sides(op, "A", A, B, left)
    return solution_layout(shape, working_dtype(A), left), *factor_layouts(op, A)


def _inverse_layouts(op: str, A: Tensor, **_: Any) -> tuple[Layout, Layout]:
    checks.square(op, "A", A)
    return column_major(A.shape, working_dtype(A)), contiguous(A.shape[:-2], torch.int32)


def _gradients_from(gB: Tensor, A: Tensor, X: Tensor, ok: Tensor, left: bool, for_A: bool) -> Any:
    a, b = (gB, X.mH) if left else (X.mH, gB)
    return -product_unless_failed(a, b, ok, A.shape) if for_A else None, masked(gB, ok)


def _solve_gradients(
    A: Tensor,
    LU: Tensor,
    pivots: Tensor,
    X: Tensor,
    grad: Tensor,
    left: bool,
    for_A: bool,
    as_torch: bool,
) -> Any:
    """The factors are constants, so a derivative of these has to factor again."""
    ok = ALL_SUCCEEDED if as_torch else has_numbers(X)
    gB = _solve_ex(usable(promoted(A), ok).mH, masked(grad, ok), left, False, True)[0]
    return _gradients_from(gB, A, X, ok, left, for_A)


def _by_factors(
    results: list[Tensor | None],
    A: Tensor,
    LU: Tensor,
    pivots: Tensor,
    X: Tensor,
    grad: Tensor,
    left: bool,
    for_A: bool,
    as_torch: bool,
) -> None:
    gB = lu_solve(LU, pivots, grad, left=left, adjoint=True)
    ok = ALL_SUCCEEDED if as_torch else has_numbers(X)
    for result, value in zip(results, _gradients_from(gB, A, X, ok, left, for_A), strict=True):
        if result is not None:
            result.copy_(value)


class SolveDerivative(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.left = inputs[2]
        ctx.mark_non_differentiable(*output[1:])
        save(ctx, inputs[0], *output[1:3], output[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, Tensor | None]:
        if grad is None:
            return None, None
        return _solve_backward(*ctx.saved_tensors, grad, ctx.left, ctx.wanted[0], ctx.as_torch)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor | None, dB: Tensor | None) -> Any:
        A, _, _, X = saved
        ok = has_numbers(X)
        change = torch.zeros_like(X) if dB is None else dB
        if dA is not None:
            change = change - (matmul(dA, X) if ctx.left else matmul(X, dA))
        dX = _solve_ex(usable(promoted(A), ok), masked(change, ok), ctx.left, False, True)[0]
        return dX, None, None, None


class InverseDerivative(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.has_info = isinstance(output, tuple)
        save(ctx, output[0] if ctx.has_info else output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None]:
        return (None if grad is None else _sandwiched(ctx.saved_tensors[0].mH, grad),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> Any:
        dX = _sandwiched(saved[0], dA)
        return (dX, None) if ctx.has_info else dX


def _sandwiched(X: Tensor, E: Tensor) -> Tensor:
    ok = has_numbers(X)
    X = masked(X, ok)
    return -matmul(X, matmul(masked(E, ok), X))


def _with_factors(op: str, A: Tensor, B: Tensor, left: bool, raises: bool, strict: bool) -> Any:
    with renamed("_solve_with_factors", op):
        return _solve_with_factors(A, B, left, raises, strict)[::3]


def _solve_for_torch(
    wait: bool, A: Tensor, B: Tensor, left: bool = True, check_errors: bool = False
) -> Any:
    if not left and are_vectors(A, B):
        return None
    X, info = _of_matrices_or_vectors(A, B, left, check_errors and wait, not wait)
    if X.dim() > 1 and are_vectors(A, B):  # torch lays those out as if they were matrices.
        X = X.mT.contiguous().mT
    return unchecked(wait, (X, info))


def _inv_for_torch(wait: bool, A: Tensor, check_errors: bool = False) -> Any:
    return unchecked(wait, _inv_ex(A, check_errors and wait, not wait))


_ASKED = Failure(cause, lambda check_errors, **_: check_errors)
_OWN_INFO = Result(0, batch_of="A")
_solver = partial(
    Declaration,
    operands={"B": Operand(may_be_empty=True)},
    cuda=cuda.solve,
    cpu=CpuKernel(cpu.solve, cpu.supports_solve),
    reference=reference.solve,
    example=lambda A: (A, A.new_empty(*A.shape[:-1], 1)),
)
_solve = define(
    "solve(Tensor A, Tensor B, bool left=True) -> Tensor",
    _solver(
        layouts=lambda **arguments: _solve_layouts("solve", **arguments)[::3],
        failure=Failure(cause),
        formula=lambda A, B, left: _with_factors("solve", A, B, left, True, True)[0],
    ),
)
# Without `strict`, only a zero pivot counts and nothing is replaced by NaN, as in torch.
_OPTIONS = "bool check_errors=False, bool strict=True"
_solve_ex = define(
    f"solve_ex(Tensor A, Tensor B, bool left=True, {_OPTIONS}) -> (Tensor result, Tensor info)",
    _solver(
        layouts=lambda **arguments: _solve_layouts("solve_ex", **arguments)[::3],
        results=(MATRIX, _OWN_INFO),
        failure=_ASKED,
        formula=partial(_with_factors, "solve_ex"),
        replaces=Replacement("linalg_solve_ex", _solve_for_torch, composite=True),
    ),
)
_solve_with_factors = define(
    f"_solve_with_factors(Tensor A, Tensor B, bool left=True, {_OPTIONS})"
    " -> (Tensor result, Tensor LU, Tensor pivots, Tensor info)",
    _solver(
        layouts=partial(_solve_layouts, "_solve_with_factors"),
        results=(MATRIX, Result(2, batch_of="A"), Result(1, batch_of="A"), _OWN_INFO),
        failure=_ASKED,
        derivative=SolveDerivative,
    ),
)
_solve_backward = define(
    "_solve_backward(Tensor A, Tensor LU, Tensor pivots, Tensor X, Tensor grad, bool left,"
    " bool for_A, bool as_torch) -> (Tensor?, Tensor)",
    Declaration(
        layouts=lambda LU, X, for_A, **_: (
            column_major(LU.shape, LU.dtype) if for_A else None,
            column_major(X.shape, X.dtype),
        ),
        operands={"pivots": PIVOTS},
        cuda=cuda_backward.solve_backward,
        reference=_by_factors,
        formula=_solve_gradients,
        fused=True,
    ),
)
_inverter = partial(
    Declaration,
    cuda=cuda.inv,
    cpu=CpuKernel(cpu.inv),
    reference=reference.inv,
    derivative=InverseDerivative,
)
_inv = define(
    "inv(Tensor A) -> Tensor",
    _inverter(layouts=partial(_inverse_layouts, "inv"), failure=Failure(cause)),
)
_inv_ex = define(
    f"inv_ex(Tensor A, {_OPTIONS}) -> (Tensor inverse, Tensor info)",
    _inverter(
        layouts=partial(_inverse_layouts, "inv_ex"),
        results=(MATRIX, NUMBER),
        failure=_ASKED,
        replaces=Replacement("linalg_inv_ex", _inv_for_torch, with_derivative=False),
    ),
)
