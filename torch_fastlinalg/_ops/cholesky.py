"""cholesky, cholesky_ex and cholesky_jittered."""

import math
from typing import Any

import torch
from torch import Tensor

from .._backends import aten
from .._backends.native import cholesky as native
from .._errors import argument_error
from .._plan import SMALL
from .._tensors import (
    Layout,
    column_major,
    contiguous,
    diagonal,
    hermitian_gradient,
    hermitian_part,
    identity_like,
    per_matrix,
    promoted,
    working_dtype,
)
from . import checks
from .autograd import Derivative, save
from .declaration import Replacement
from .failures import exposed, succeeded
from .matmul import matmul
from .registry import define
from .solve import solve_triangular

# Each retry is queued work whether or not it is needed, and 64 decades span float32's range.
_MOST_TRIES = 64


def factor_layouts(op: str, A: Tensor, backend: str = "auto") -> tuple[Layout, Layout]:
    checks.square(op, "A", A)
    checks.backend(op, backend, A)
    return column_major(A.shape, working_dtype(A)), contiguous(A.shape[:-2], torch.int32)


def _jittered_layouts(A: Tensor, jitter: float | None, tries: int, *_: bool) -> tuple[Layout, ...]:
    op = "cholesky_jittered"
    if jitter is not None and not 0 < jitter < math.inf:
        raise argument_error(op, f"jitter must be positive and finite, got {jitter}")
    if not 0 <= tries <= _MOST_TRIES:
        raise argument_error(op, f"max_tries must be 0 to {_MOST_TRIES}, got {tries}")
    L, info = factor_layouts(op, A)
    return L, contiguous(info.shape, L.dtype.to_real()), info


def _cause(order: int) -> str:
    return (
        f"the leading minor of order {order} is not positive definite, or holds NaN or Inf "
        "(the input is not positive-definite)"
    )


def _check_info_if_asked(
    results: list[Tensor], A: Tensor, upper: bool, asked: bool, _: str
) -> None:
    if asked:
        checks.raise_if_failed("cholesky_ex", results[1], _cause)


def _lower_without_failures(L: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
    """Which matrices succeeded, and the lower factor, with the identity in place of the others."""
    solved = succeeded(L)
    return solved, (L.mH if upper else L).where(solved, identity_like(L))


def _congruent(L: Tensor, S: Tensor, upper: bool) -> Tensor:
    """T⁻¹ S T⁻ᴴ, where T is L, or Lᴴ if `upper`."""
    T = L.mH if upper else L
    return solve_triangular(
        T.mH, solve_triangular(T, S, upper, True, False), not upper, False, False
    )


def _gradient(factor: Tensor, grad: Tensor, upper: bool, as_torch: bool) -> Tensor:
    """gA = L⁻ᴴ S L⁻¹, where S is half of the lower triangle of Lᴴ gL, mirrored.

    See Murray, "Differentiation of the Cholesky decomposition", 2016.
    """
    solved, L = _lower_without_failures(factor, upper)
    S = matmul(L.mH, (grad.mH if upper else grad).where(solved, 0).tril()).tril()
    gA = _congruent(L, 0.5 * (S + S.tril(-1).mH), True)
    # As in torch, a complex S keeps its diagonal, which adds a skew part that no Hermitian A sees.
    gA = gA if gA.is_complex() else hermitian_part(gA)
    return exposed(gA, factor, grad) if as_torch else gA


def tangent(factor: Tensor, upper: bool, dA: Tensor) -> Tensor:
    """dL = L Φ(L⁻¹ dA L⁻ᴴ), where Φ keeps the lower triangle and halves the diagonal."""
    solved, L = _lower_without_failures(factor, upper)
    P = _congruent(L, dA.where(solved, 0), False)
    dL = matmul(L, P.tril() - 0.5 * diagonal(P).diag_embed())
    return dL.mH.clone() if upper else dL


class Cholesky(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.upper, ctx.has_info = inputs[1], isinstance(output, tuple)
        save(ctx, output[0] if ctx.has_info else output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None]:
        return (
            None if grad is None else backward(*ctx.saved_tensors, grad, ctx.upper, ctx.as_torch),
        )

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> Any:
        dL = tangent(saved[0], ctx.upper, dA)
        return (dL, None) if ctx.has_info else dL


def _jitter_derivative(A: Tensor, amounts: Tensor, info: Tensor) -> Tensor:
    """d amount / d trace(A), for a relative amount."""
    trace = diagonal(promoted(A)).real.sum(-1)
    used = (amounts != 0) & (info == 0) & (trace > 0)
    return (amounts.where(used, 0) / trace.where(used, 1)).detach()


class CholeskyJittered(Derivative):
    """L is the factor of A + j I. A relative j is a constant times the trace of A."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        A, _, _, ctx.relative, ctx.upper = inputs
        save(ctx, A, *output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, g_amounts: Tensor | None, _: None) -> tuple[Tensor]:
        A, L, amounts, info = ctx.saved_tensors
        gA = torch.zeros_like(L) if grad is None else backward(L, grad, ctx.upper, False)
        if ctx.relative:
            total = diagonal(gA).real.sum(-1)
            if g_amounts is not None:
                total = total + g_amounts.where(info == 0, 0)
            shift = (_jitter_derivative(A, amounts, info) * total)[..., None]
            gA = gA + shift.expand(gA.shape[:-1]).diag_embed()
        return (gA,)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor, Tensor, None]:
        A, L, amounts, info = saved
        dj = ctx.relative * _jitter_derivative(A, amounts, info) * diagonal(dA).real.sum(-1)
        return tangent(L, ctx.upper, dA + per_matrix(dj) * identity_like(L)), dj, None


def _for_torch(wait: bool, A: Tensor, upper: bool = False, check_errors: bool = False) -> Any:
    L, info = cholesky_ex(A, upper, check_errors and wait, "auto")
    if not wait:
        info._failures_are_nan = True
    return L, info


cholesky = define(
    'cholesky(Tensor A, bool upper=False, str backend="auto") -> Tensor',
    lambda A, upper, backend: factor_layouts("cholesky", A, backend),
    native.cholesky,
    aten.cholesky,
    Cholesky,
    cpu_limit=SMALL,
    check_info=lambda results, *_: checks.raise_if_failed("cholesky", results[1], _cause),
)
cholesky_ex = define(
    'cholesky_ex(Tensor A, bool upper=False, bool check_errors=False, str backend="auto")'
    " -> (Tensor L, Tensor info)",
    lambda A, upper, check_errors, backend: factor_layouts("cholesky_ex", A, backend),
    native.cholesky,
    aten.cholesky,
    Cholesky,
    cpu_limit=SMALL,
    check_info=_check_info_if_asked,
    replaces=Replacement("linalg_cholesky_ex", _for_torch),
)
# Exported programs rely on this default of `max_tries`. The public function has its own.
cholesky_jittered = define(
    "cholesky_jittered(Tensor A, float? jitter=None, int max_tries=6, bool relative=True,"
    " bool upper=False) -> (Tensor L, Tensor jitter, Tensor info)",
    _jittered_layouts,
    native.cholesky_jittered,
    aten.cholesky_jittered,
    CholeskyJittered,
    cpu_limit=SMALL,
)
backward = define(
    "_cholesky_backward(Tensor L, Tensor grad, bool upper, bool as_torch) -> Tensor",
    lambda L, *_: (hermitian_gradient(L.shape, L.dtype),),
    native.cholesky_backward,
    formula=_gradient,
    fused=True,
    cpu_limit=SMALL,
)
