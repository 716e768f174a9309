"""cholesky, cholesky_ex and cholesky_jittered."""

import math
from typing import Any

import torch
from torch import Tensor

from .._backends import aten, native
from .._backends.jitter import NO_JITTER, Jitter
from .._plan import plan_cholesky
from .._target import target_of
from .._tensors import column_major, diagonal, identity_like, per_matrix, promoted
from . import checks
from .matmul import matmul
from .registry import Derivative, define, save
from .solve import solve_triangular

_DEFAULT_JITTER = {torch.float32: 1e-6, torch.float64: 1e-8}
# Each retry is queued work whether or not it is needed, and 64 decades span float32's range.
_MOST_TRIES = 64


def _allocate(op: str, A: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    checks.square(op, "A", A)
    checks.backend(op, backend, A)
    shape = A.shape
    return column_major(A, shape), A.new_empty(shape[:-2], dtype=torch.int32)


def _factor(A: Tensor, upper: bool, backend: str, L: Tensor, info: Tensor, jitter: Jitter) -> None:
    if A.numel() == 0:
        info.zero_()
        return
    A, target = promoted(A), target_of(A)
    plan = plan_cholesky(A.dtype, info.numel(), A.shape[-1], target and target.gpu, backend)
    if target and plan.backend == "native":
        native.cholesky(target, plan, A, upper, L, info, jitter)
    else:
        aten.cholesky(A.mH if upper else A, L.mH if upper else L, info, jitter)


def _cause(order: int) -> str:
    return f"the leading minor of order {order} is not positive definite, or holds NaN or Inf"


def _cholesky(A: Tensor, upper: bool, backend: str) -> Tensor:
    L, info = _allocate("cholesky", A, backend)
    _factor(A, upper, backend, L, info, NO_JITTER)
    checks.raise_if_failed("cholesky", info, _cause)
    return L


def _cholesky_ex(A: Tensor, upper: bool, check_errors: bool, backend: str) -> tuple[Tensor, Tensor]:
    L, info = _allocate("cholesky_ex", A, backend)
    _factor(A, upper, backend, L, info, NO_JITTER)
    if check_errors:
        checks.raise_if_failed("cholesky_ex", info, _cause)
    return L, info


def _allocate_jittered(
    A: Tensor, jitter: float | None, max_tries: int, *_: bool
) -> tuple[Tensor, Tensor, Tensor]:
    op = "cholesky_jittered"
    if jitter is not None and not 0 < jitter < math.inf:
        raise RuntimeError(f"fastlinalg.{op}: jitter must be positive and finite, got {jitter}")
    if not 0 <= max_tries <= _MOST_TRIES:
        raise RuntimeError(
            f"fastlinalg.{op}: max_tries must be 0 to {_MOST_TRIES}, got {max_tries}"
        )
    L, info = _allocate(op, A, "auto")
    return L, A.new_empty(info.shape, dtype=L.dtype.to_real()), info


def _cholesky_jittered(
    A: Tensor, jitter: float | None, max_tries: int, relative: bool, upper: bool
) -> tuple[Tensor, Tensor, Tensor]:
    L, amounts, info = _allocate_jittered(A, jitter, max_tries)
    retry = Jitter(amounts, jitter or _DEFAULT_JITTER[amounts.dtype], max_tries, relative)
    _factor(A, upper, "auto", L, info, retry)
    return L, amounts if A.numel() else amounts.zero_(), info


def _lower_without_failures(L: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
    """Which matrices succeeded, and the lower factor, with ones in place of the others."""
    solved = ~L[..., :1, :1].isnan()
    return solved, (L.mH if upper else L).where(solved, 1)


def _backward(factor: Tensor, upper: bool, grad: Tensor) -> Tensor:
    """gA = L⁻ᴴ S L⁻¹, where S is half of the lower triangle of Lᴴ gL, mirrored."""
    solved, L = _lower_without_failures(factor, upper)
    S = matmul(L.mH, (grad.mH if upper else grad).where(solved, 0).tril(), True).tril()
    S = 0.5 * (S + S.tril(-1).mH)
    return solve_triangular(L, solve_triangular(L.mH, S, True), False, False)


def _jvp(factor: Tensor, upper: bool, dA: Tensor) -> Tensor:
    """dL = L Φ(L⁻¹ dA L⁻ᴴ), where Φ keeps the lower triangle and halves the diagonal."""
    solved, L = _lower_without_failures(factor, upper)
    P = solve_triangular(L.mH, solve_triangular(L, dA.where(solved, 0), False), True, False)
    dL = matmul(L, P.tril() - 0.5 * diagonal(P).diag_embed())
    return dL.mH.clone() if upper else dL


class Cholesky(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.upper, ctx.has_info = inputs[1], isinstance(output, tuple)
        save(ctx, output[0] if ctx.has_info else output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor]:
        return (_backward(ctx.saved_tensors[0], ctx.upper, grad),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> Any:
        dL = _jvp(saved[0], ctx.upper, dA)
        return (dL, None) if ctx.has_info else dL


class CholeskyJittered(Derivative):
    """L is the factor of A + j I. A relative j is a constant times the trace of A."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        A, _, _, ctx.relative, ctx.upper = inputs
        save(ctx, A, *output)

    @staticmethod
    def _slope(ctx: Any, A: Tensor, amounts: Tensor, info: Tensor) -> Tensor:
        """dj / d trace(A)."""
        if not ctx.relative:
            return torch.zeros_like(amounts)
        used = (amounts != 0) & (info == 0)
        trace = diagonal(promoted(A)).real.sum(-1)
        return (amounts.where(used, 0) / trace.where(used, 1)).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_amounts: Tensor, _: Tensor) -> tuple[Tensor]:
        A, L, amounts, info = ctx.saved_tensors
        gA = _backward(L, ctx.upper, grad)
        total = diagonal(gA).real.sum(-1) + grad_amounts.where(info == 0, 0)
        slope = CholeskyJittered._slope(ctx, A, amounts, info)
        return (gA + per_matrix(slope * total) * identity_like(gA),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor, Tensor, None]:
        A, L, amounts, info = saved
        dj = CholeskyJittered._slope(ctx, A, amounts, info) * diagonal(dA).real.sum(-1)
        return _jvp(L, ctx.upper, dA + per_matrix(dj) * identity_like(L)), dj, None


cholesky = define(
    'cholesky(Tensor A, bool upper=False, str backend="auto") -> Tensor',
    _cholesky,
    lambda A, upper, backend: _allocate("cholesky", A, backend)[0],
    Cholesky,
)
cholesky_ex = define(
    'cholesky_ex(Tensor A, bool upper=False, bool check_errors=False, str backend="auto")'
    " -> (Tensor L, Tensor info)",
    _cholesky_ex,
    lambda A, upper, check_errors, backend: _allocate("cholesky_ex", A, backend),
    Cholesky,
)
cholesky_jittered = define(
    "cholesky_jittered(Tensor A, float? jitter=None, int max_tries=6, bool relative=True,"
    " bool upper=False) -> (Tensor L, Tensor jitter, Tensor info)",
    _cholesky_jittered,
    _allocate_jittered,
    CholeskyJittered,
)
