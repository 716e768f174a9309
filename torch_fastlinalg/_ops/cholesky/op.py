"""cholesky, cholesky_ex and cholesky_jittered."""

import math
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
    CpuKernel,
    Cusolver,
    Declaration,
    Failure,
    Replacement,
)
from ..._runtime.registry import define
from ..._tensors import (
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
from ..matmul.op import matmul
from ..shared.failures import exposed, masked, or_identity, succeeded, unchecked
from ..triangular.op import solve_triangular_op
from . import cpu, cuda, reference

# Each retry is queued work whether or not it is needed, and 64 decades span float32's range.
_MOST_TRIES = 64


class CholeskyEx(NamedTuple):
    L: Tensor
    info: Tensor


class CholeskyJittered(NamedTuple):
    L: Tensor
    jitter: Tensor
    info: Tensor


def cholesky(A: Tensor, *, upper: bool = False, backend: str = "auto") -> Tensor:
    """The factor of `A = L Lᴴ`, or with `upper` of `A = Uᴴ U`, read from that triangle of `A`.

    Waits for the device and raises `torch.linalg.LinAlgError` if a matrix fails.
    """
    return _cholesky(A, upper, backend)


def cholesky_ex(
    A: Tensor, *, upper: bool = False, check_errors: bool = False, backend: str = "auto"
) -> CholeskyEx:
    """`cholesky` that never waits or raises, unless `check_errors` is set.

    A failed matrix gets a NaN factor, and `info` is the order of its first leading minor that is
    not positive definite.
    """
    return CholeskyEx(*_cholesky_ex(A, upper, check_errors, backend))


def cholesky_jittered(
    A: Tensor,
    *,
    jitter: float | None = None,
    max_tries: int = 4,
    relative: bool = True,
    upper: bool = False,
) -> CholeskyJittered:
    """`cholesky_ex` that retries each failed matrix, on the device, with a larger diagonal.

    The `max_tries` retries add `jitter`, ten times that, and so on, scaled by the matrix's mean
    diagonal if `relative`. The default is 1e-6 in single and 1e-8 in double precision. Returns the
    absolute amount added to each matrix.
    """
    return CholeskyJittered(*_cholesky_jittered(A, jitter, max_tries, relative, upper))


def factor_layouts(op: str, A: Tensor, backend: str = "auto", **_: bool) -> tuple[Layout, Layout]:
    checks.square(op, "A", A)
    checks.backend(op, backend, A)
    return column_major(A.shape, working_dtype(A)), contiguous(A.shape[:-2], torch.int32)


def _is_amount(jitter: float) -> bool:
    return 0 < jitter < math.inf


def _jittered_layouts(
    A: Tensor, jitter: float | None, max_tries: int, **_: bool
) -> tuple[Layout, ...]:
    op = "cholesky_jittered"
    if jitter is not None and not _is_amount(jitter):
        raise argument_error(op, f"jitter must be positive and finite, got {jitter}")
    if not 0 <= max_tries <= _MOST_TRIES:
        raise argument_error(op, f"max_tries must be 0 to {_MOST_TRIES}, got {max_tries}")
    L, info = factor_layouts(op, A)
    return L, contiguous(info.shape, L.dtype.to_real()), info


def _cause(order: int) -> str:
    return (
        f"the leading minor of order {order} is not positive definite, or holds NaN or Inf "
        "(the input is not positive-definite)"
    )


def _lower_without_failures(L: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
    """Which matrices succeeded, and the lower factor, with the identity in place of the others."""
    solved = succeeded(L)
    return solved, or_identity(L.mH if upper else L, solved)


def _congruent(L: Tensor, S: Tensor, upper: bool) -> Tensor:
    """T⁻¹ S T⁻ᴴ, where T is L, or Lᴴ if `upper`."""
    T = L.mH if upper else L
    return solve_triangular_op(
        T.mH, solve_triangular_op(T, S, upper, True, False), not upper, False, False
    )


def _gradient(factor: Tensor, grad: Tensor, upper: bool, as_torch: bool) -> Tensor:
    """gA = L⁻ᴴ S L⁻¹, where S is half of the lower triangle of Lᴴ gL, mirrored.

    See Murray, "Differentiation of the Cholesky decomposition", 2016.
    """
    solved, L = _lower_without_failures(factor, upper)
    S = matmul(L.mH, masked(grad.mH if upper else grad, solved).tril()).tril()
    gA = _congruent(L, 0.5 * (S + S.tril(-1).mH), True)
    # As in torch, a complex S keeps its diagonal, which adds a skew part that no Hermitian A sees.
    gA = gA if gA.is_complex() else hermitian_part(gA)
    return exposed(gA, factor, grad) if as_torch else gA


def factor_tangent(factor: Tensor, upper: bool, dA: Tensor) -> Tensor:
    """dL = L Φ(L⁻¹ dA L⁻ᴴ), where Φ keeps the lower triangle and halves the diagonal."""
    solved, L = _lower_without_failures(factor, upper)
    P = _congruent(L, masked(dA, solved), False)
    dL = matmul(L, P.tril() - 0.5 * diagonal(P).diag_embed())
    return dL.mH.clone() if upper else dL


class CholeskyDerivative(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.upper, ctx.has_info = inputs[1], isinstance(output, tuple)
        save(ctx, output[0] if ctx.has_info else output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None]:
        return (
            None
            if grad is None
            else cholesky_backward(*ctx.saved_tensors, grad, ctx.upper, ctx.as_torch),
        )

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> Any:
        dL = factor_tangent(saved[0], ctx.upper, dA)
        return (dL, None) if ctx.has_info else dL


def _jitter_derivative(A: Tensor, amounts: Tensor, info: Tensor) -> Tensor:
    """d amount / d trace(A), for a relative amount."""
    trace = diagonal(promoted(A)).real.sum(-1)
    used = (amounts != 0) & (info == 0) & (trace > 0)
    return (amounts.where(used, 0) / trace.where(used, 1)).detach()


class CholeskyJitteredDerivative(Derivative):
    """L is the factor of A + j I. A relative j is a constant times the trace of A."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        A, _, _, ctx.relative, ctx.upper = inputs
        save(ctx, A, *output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, g_amounts: Tensor | None, _: None) -> tuple[Tensor]:
        A, L, amounts, info = ctx.saved_tensors
        gA = torch.zeros_like(L) if grad is None else cholesky_backward(L, grad, ctx.upper, False)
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
        return factor_tangent(L, ctx.upper, dA + per_matrix(dj) * identity_like(L)), dj, None


def _for_torch(wait: bool, A: Tensor, upper: bool = False, check_errors: bool = False) -> Any:
    return unchecked(wait, _cholesky_ex(A, upper, check_errors and wait, "auto"))


def _raising_for_torch(wait: bool, A: Tensor, upper: bool = False) -> Tensor:
    """A failure goes to torch, which lets NaN pass if `upper`, and may round another way."""
    return _cholesky(A, upper, "auto") if wait else _cholesky_ex(A, upper, False, "auto")[0]


_plain = partial(
    Declaration,
    cuda=cuda.cholesky,
    cpu=CpuKernel(cpu.cholesky),
    reference=reference.cholesky,
    cusolver=Cusolver(reference.cholesky, reference.plan_cusolver),
    derivative=CholeskyDerivative,
)
_cholesky = define(
    'cholesky(Tensor A, bool upper=False, str backend="auto") -> Tensor',
    _plain(
        layouts=partial(factor_layouts, "cholesky"),
        failure=Failure(_cause),
        replaces=Replacement("linalg_cholesky", _raising_for_torch, composite=True),
    ),
)
_cholesky_ex = define(
    'cholesky_ex(Tensor A, bool upper=False, bool check_errors=False, str backend="auto")'
    " -> (Tensor L, Tensor info)",
    _plain(
        layouts=partial(factor_layouts, "cholesky_ex"),
        results=(MATRIX, NUMBER),
        failure=Failure(_cause, lambda check_errors, **_: check_errors),
        replaces=Replacement("linalg_cholesky_ex", _for_torch),
    ),
)
# Exported programs rely on this default of `max_tries`. The public function has its own.
_cholesky_jittered = define(
    "cholesky_jittered(Tensor A, float? jitter=None, int max_tries=6, bool relative=True,"
    " bool upper=False) -> (Tensor L, Tensor jitter, Tensor info)",
    Declaration(
        layouts=_jittered_layouts,
        results=(MATRIX, NUMBER, NUMBER),
        varying={"jitter": _is_amount},
        cuda=cuda.cholesky_jittered,
        cpu=CpuKernel(cpu.cholesky_jittered),
        reference=reference.cholesky_jittered,
        derivative=CholeskyJitteredDerivative,
    ),
)
cholesky_backward = define(
    "_cholesky_backward(Tensor L, Tensor grad, bool upper, bool as_torch) -> Tensor",
    Declaration(
        layouts=lambda L, **_: (hermitian_gradient(L.shape, L.dtype),),
        cuda=cuda.cholesky_backward,
        cpu=CpuKernel(cpu.cholesky_backward, cpu.supports_backward),
        formula=_gradient,
        fused=True,
    ),
)
