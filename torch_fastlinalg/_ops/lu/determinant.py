"""det and slogdet."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import (
    MATRIX,
    NUMBER,
    VECTOR,
    CpuKernel,
    Declaration,
    Operand,
    Replacement,
    Result,
)
from ..._runtime.plan import SMALL
from ..._runtime.registry import define
from ..._tensors import (
    Layout,
    column_major,
    contiguous,
    diagonal,
    identity_like,
    per_matrix,
    promoted,
    working_dtype,
)
from ..matmul.op import matmul
from ..shared.constant import constant
from ..shared.failures import has_numbers, is_on_host, masked, or_identity
from ..shared.ties import kink
from . import cpu, cuda, reference
from .factor import (
    LuFactorEx,
    factor_layouts,
    lu_factor_ex,
    lu_solve,
)
from .op import inv_ex
from .permutation import PIVOTS
from .product import permutation_sign, scaled_product, times_power_of_two


class Slogdet(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def det(A: Tensor) -> Tensor:
    """The determinant. Its gradient is the cofactor matrix, at any rank."""
    return _det(A)


def slogdet(A: Tensor) -> Slogdet:
    """The determinant's sign and the logarithm of its size, which are 0 and -inf if it is 0."""
    return Slogdet(*_slogdet(A))


def _determinant_layouts(op: str, A: Tensor) -> tuple[Layout, Layout]:
    checks.square(op, "A", A)
    dtype = working_dtype(A)
    return contiguous(A.shape[:-2], dtype), contiguous(A.shape[:-2], dtype.to_real())


def _inverse_times(A: Tensor, LU: Tensor, pivots: Tensor, scale: Tensor) -> Tensor:
    """scale A⁻¹, which is zero where the scale is, even if A is singular."""
    scale, (X, info) = per_matrix(scale), inv_ex(A)
    unread = per_matrix(info != 0) & (scale == 0)
    return X.where(~unread, 0) * scale + kink(scale, unread)


def _unit(x: Tensor) -> Tensor:
    """A row or a column at unit length, or zeros."""
    x = (x / x.abs().amax((-2, -1), keepdim=True)).where(x != 0, 0)
    return x / x.abs().square().sum((-2, -1), keepdim=True).clamp(min=1).sqrt()


def _completion(A: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """A column and a row whose product makes a matrix of rank n - 1 well conditioned.

    They are its null vectors, which a solve finds after a product without a pattern is added.
    """
    angles = torch.ones_like(sizes).cumsum(-2).remainder(997).square()
    u, v = ((x.sin() + 2 * x.cos().sign()).to(A.dtype) for x in (angles, angles + 1))
    X = inv_ex(A / sizes + u * v.mT / 8).inverse
    X = X.where(X.isfinite(), 0)
    return _unit(matmul(v.mT, X)).mH * sizes, _unit(matmul(X, u)).mH


def _inverse(factors: LuFactorEx) -> Tensor:
    return lu_solve(factors.LU, factors.pivots, identity_like(factors.LU))


def _times_determinant(X: Tensor, factors: LuFactorEx) -> Tensor:
    """A determinant may be out of range where its cofactors are not."""
    mantissa, exponent = scaled_product(diagonal(factors.LU))
    signed = per_matrix(mantissa * permutation_sign(factors.pivots))
    return times_power_of_two(X * signed, per_matrix(exponent))


def _adjugate(A: Tensor, value: Tensor) -> Tensor:
    """det A B⁻¹ + det B (B⁻¹ u) (vᵀ B⁻¹), where B = A + u vᵀ, and u = 0 if A is invertible.

    If A has rank n - 1, B is invertible. Below that it is not, and the adjugate is zero. The
    rounding of a tiny pivot cancels only if det B and B⁻¹ come from the same factors.
    """
    A = promoted(A)
    factors = lu_factor_ex(A)
    singular = per_matrix(factors.info != 0)
    if is_on_host(singular) and not singular.any():
        return _times_determinant(_inverse(factors), factors)
    sizes = constant(A).abs().amax(-1, keepdim=True)
    sizes = sizes.where(sizes > 0, 1)
    u, v = _completion(constant(A), sizes)
    B = A + (u * v).where(singular, 0)
    factors = lu_factor_ex(B)
    hopeless = singular & per_matrix(factors.info != 0)
    X = _inverse(factors).where(~hopeless, 0)
    bounded = X.where(singular, 0)
    term = (matmul(bounded, u) * matmul(v, bounded)).where(singular, X)
    vanishing = per_matrix(value - constant(value)).where(singular, 0) * bounded
    condition = (constant(bounded) * sizes.mT).abs().amax((-2, -1), keepdim=True)
    lower_rank = hopeless | (condition > torch.finfo(A.dtype).eps ** -0.5)
    unknown = kink(A, lower_rank.expand_as(A)).sum((-2, -1), keepdim=True)
    return _times_determinant(term, factors) + vanishing + unknown


def _cofactors(A: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """And which matrices have a determinant. The others get those of the identity."""
    ok = has_numbers(per_matrix(value))
    return _adjugate(or_identity(A, ok), value.where(~value.isnan(), 1)).mT, ok


def _det_gradient(A: Tensor, value: Tensor, grad: Tensor) -> Tensor:
    if not A.numel():
        return torch.zeros_like(A)
    cofactors, ok = _cofactors(A, value)
    return cofactors.conj() * masked(per_matrix(grad), ok)


def _exposed(gA: Tensor, value: Tensor) -> Tensor:
    """With NaN where the determinant is not finite, as in torch."""
    return gA.add(per_matrix(value.detach()) * 0)


class DetDerivative(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        save(ctx, inputs[0], output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor]:
        A, value = ctx.saved_tensors
        gA = _det_backward(A, value, grad)
        return (_exposed(gA, value) if ctx.as_torch else gA,)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> Tensor:
        A, value = saved
        if not A.numel():
            return torch.zeros_like(value)
        cofactors, ok = _cofactors(A, value)
        return (cofactors * masked(dA, ok)).sum((-2, -1))


class SlogdetDerivative(Derivative):
    """The logarithm of the determinant changes by the trace of A⁻¹ dA."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(*output[2:])
        save(ctx, inputs[0], *output[2:], *output[:2])

    @staticmethod
    def backward(
        ctx: Any, g_sign: Tensor | None, g_log: Tensor | None, *_: None
    ) -> tuple[Tensor | None]:
        *given, sign, logarithm = ctx.saved_tensors
        scale = torch.zeros_like(sign) if g_log is None else g_log.to(sign.dtype)
        if g_sign is not None and sign.is_complex():
            scale = scale + 1j * (g_sign.conj() * sign).imag
        scale = scale.add(logarithm.detach() * 0) if ctx.as_torch else scale.where(sign == sign, 0)
        return (_scaled_inverse(*given, scale).mH,)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor | None, ...]:
        A, _, _, sign, _ = saved
        trace = (inv_ex(A).inverse.mT * dA).sum((-2, -1)).where(sign == sign, 0)
        if not sign.is_complex():
            return torch.zeros_like(sign), trace, None, None
        return 1j * trace.imag * sign.where(sign == sign, 0), trace.real.clone(), None, None


class DetByFactorsDerivative(Derivative):
    """As in torch, it is the determinant times the inverse, unless it is differentiated again."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(*output[1:])
        save(ctx, inputs[0], *output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None]:
        A, value, LU, pivots = ctx.saved_tensors
        if grad is None:
            return (None,)
        if torch.is_grad_enabled():
            return (_exposed(_det_gradient(A, value, grad), value),)
        return (_scaled_inverse(A, LU, pivots, value * grad.conj()).mH,)


def _det_for_torch(_: bool, A: Tensor) -> Tensor:
    """Above 32×32 the cofactors take three LUs, and torch's gradient none."""
    by_factors = A.requires_grad and torch.is_grad_enabled() and A.dim() > 1 and A.shape[-1] > SMALL
    return _det_with_factors(A)[0] if by_factors else _det(A)


def _slogdet_for_torch(_: bool, A: Tensor) -> Any:
    return _slogdet(A)


_ONE = Result(0, unit=True)
_det = define(
    "det(Tensor A) -> Tensor",
    Declaration(
        layouts=lambda A: _determinant_layouts("det", A)[:1],
        results=(_ONE,),
        cuda=cuda.det,
        cpu=CpuKernel(cpu.determinants),
        reference=reference.det,
        derivative=DetDerivative,
        replaces=Replacement("linalg_det", _det_for_torch, composite=True),
    ),
)
# Only for the override's plain calls, which have no tangents.
_det_with_factors = define(
    "_det_with_factors(Tensor A) -> (Tensor value, Tensor LU, Tensor pivots)",
    Declaration(
        layouts=lambda A: (_determinant_layouts("det", A)[0], *factor_layouts("det", A)[:2]),
        results=(_ONE, MATRIX, VECTOR),
        cuda=cuda.det,
        reference=reference.det,
        derivative=DetByFactorsDerivative,
    ),
)
_det_backward = define(
    "_det_backward(Tensor A, Tensor value, Tensor grad) -> Tensor",
    Declaration(
        layouts=lambda A, **_: (contiguous(A.shape, working_dtype(A)),),
        operands={"value": Operand(0), "grad": Operand(0)},
        cuda=cuda.det_backward,
        direct=lambda A, **_: A.shape[-1] <= SMALL,
        formula=_det_gradient,
        fused=True,
    ),
)
_logarithm = partial(
    Declaration,
    cuda=cuda.slogdet,
    cpu=CpuKernel(cpu.determinants),
    reference=reference.slogdet,
)
_slogdet = define(
    "slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)",
    _logarithm(
        layouts=partial(_determinant_layouts, "slogdet"),
        results=(_ONE, NUMBER),
        formula=lambda A: _slogdet_with_factors(A)[:2],
        replaces=Replacement("linalg_slogdet", _slogdet_for_torch, composite=True),
    ),
)
_slogdet_with_factors: Callable[..., Any] = define(
    "_slogdet_with_factors(Tensor A) -> (Tensor sign, Tensor logabsdet, Tensor LU, Tensor pivots)",
    _logarithm(
        layouts=lambda A: (*_determinant_layouts("slogdet", A), *factor_layouts("slogdet", A)[:2]),
        results=(_ONE, NUMBER, MATRIX, VECTOR),
        derivative=SlogdetDerivative,
    ),
)
_scaled_inverse = define(
    "_scaled_inverse(Tensor A, Tensor LU, Tensor pivots, Tensor scale) -> Tensor",
    Declaration(
        layouts=lambda LU, **_: (column_major(LU.shape, LU.dtype),),
        operands={"pivots": PIVOTS, "scale": Operand(0)},
        cuda=cuda.scaled_inverse,
        cpu=CpuKernel(cpu.scaled_inverse),
        reference=reference.scaled_inverse,
        formula=_inverse_times,
        fused=True,
    ),
)
