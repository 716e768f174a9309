"""The derivatives of LU's factors, and the gradients of a solve by them.

See De Hoog, Anderssen and Lukas, "Differentiation of matrix functionals using triangular
factorization", 2011.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import Declaration
from ..._runtime.registry import define
from ..._tensors import column_major, identity_like, promoted, split_columns, working_dtype
from ..matmul.op import matmul, product_unless_failed
from ..shared.failures import ALL_SUCCEEDED, has_numbers, masked, or_identity, usable
from ..triangular.op import solve_triangular
from . import cuda_backward
from .permutation import PIVOTS, permuted


class _Blocks:
    """L and U of the leading square, and the rest of a tall matrix's L or of a wide one's U."""

    def __init__(self, LU: Tensor, as_torch: bool = False) -> None:
        self.n, self.tall = min(LU.shape[-2:]), LU.shape[-2] > LU.shape[-1]
        self.ok = ALL_SUCCEEDED if as_torch else has_numbers(LU)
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


def _packed(L: Tensor, U: Tensor) -> Tensor:
    if L is U:
        return L
    below = pad(L.tril(-1), (0, U.shape[-1] - L.shape[-1]))
    return below + pad(U.triu(), (0, 0, 0, L.shape[-2] - U.shape[-2]))


def _factor_gradient(
    L: Tensor, U: Tensor, pivots: Tensor, gL: Tensor, gU: Tensor, as_torch: bool
) -> Tensor:
    LU, grad = _packed(L, U), _packed(gL, gU)
    f = _Blocks(LU, as_torch)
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
    return permuted(f.joined(under_L(over_U(F)), rest), LU, pivots, True)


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
        return (_lu_backward(LU, LU, pivots, grad, grad, ctx.as_torch),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor | None, ...]:
        LU, pivots = saved
        if not LU.numel():
            return torch.zeros_like(LU), *[None] * ctx.extra_outputs
        f = _Blocks(LU)
        under_L = partial(solve_triangular, f.L, upper=False, unitriangular=True)
        over_U = partial(solve_triangular, f.U, upper=True, left=False)
        square, rest = f.split(permuted(masked(dA.to(LU.dtype), f.ok), LU, pivots, False))
        F = over_U(under_L(square))
        dL, dU = matmul(f.L, F.tril(-1)), matmul(F.triu(), f.U)
        if f.tall:
            rest = over_U(rest - matmul(f.rest, dU))
        elif rest.shape[-1]:
            rest = under_L(rest - matmul(dL, f.rest))
        return f.joined(dL + dU, rest), *[None] * ctx.extra_outputs


class UnpackedLuDerivative(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(output[0])
        save(ctx, *output[1:])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None]:
        (L, U, pivots), (_, gL, gU, _) = ctx.saved_tensors, grads
        if gL is None and gU is None:
            return (None,)
        gL, gU = (torch.zeros_like(X) if g is None else g for X, g in ((L, gL), (U, gU)))
        return (_lu_backward(L, U, pivots, gL, gU, True),)


def _solve_gradients(
    LU: Tensor,
    pivots: Tensor,
    X: Tensor,
    grad: Tensor,
    left: bool,
    adjoint: bool,
    for_LU: bool,
    as_torch: bool,
) -> tuple[Tensor | None, Tensor]:
    """The gradient of L U is -a bᴴ. So that of L is -a (U b)ᴴ, and that of U is -(Lᴴ a) bᴴ."""
    if not left:
        gLU, gB = _solve_gradients(LU, pivots, X.mH, grad.mH, True, not adjoint, for_LU, as_torch)
        return gLU, gB.mH
    ok = ALL_SUCCEEDED if as_torch else has_numbers(X)
    LU, X, grad = usable(promoted(LU), ok), masked(X, ok), masked(grad, ok)
    if adjoint:
        Ub = solve_triangular(
            LU, permuted(grad, LU, pivots, False), upper=False, unitriangular=True
        )
        b = solve_triangular(LU, Ub, upper=True)
        gB = masked(b, ok)
    else:
        La = solve_triangular(LU.mH, grad, upper=False)
        a = solve_triangular(LU.mH, La, upper=True, unitriangular=True)
        gB = masked(permuted(a, LU, pivots, True), ok)
    if not for_LU:
        return None, gB
    if adjoint:
        a = permuted(X, LU, pivots, False)
        La = a + matmul(LU.tril(-1).mH, a)
    else:
        b, Ub = X, matmul(LU.triu(), X)
    gL, gU = (product_unless_failed(x, y.mH, ok, LU.shape) for x, y in ((a, Ub), (La, b)))
    return -gL.tril(-1) - gU.triu(), gB


# Packed factors stand for both L and U, and so does their cotangent.
_lu_backward = define(
    "_lu_backward(Tensor L, Tensor U, Tensor pivots, Tensor gL, Tensor gU, bool as_torch)"
    " -> Tensor",
    Declaration(
        layouts=lambda L, U, **_: (column_major((*L.shape[:-1], U.shape[-1]), L.dtype),),
        operands={"pivots": PIVOTS},
        cuda=cuda_backward.lu_backward,
        formula=_factor_gradient,
        fused=True,
    ),
)
lu_solve_backward = define(
    "_lu_solve_backward(Tensor LU, Tensor pivots, Tensor X, Tensor grad, bool left, bool adjoint,"
    " bool for_LU, bool as_torch) -> (Tensor?, Tensor)",
    Declaration(
        layouts=lambda LU, X, for_LU, **_: (
            column_major(LU.shape, working_dtype(LU)) if for_LU else None,
            column_major(X.shape, X.dtype),
        ),
        operands={"pivots": PIVOTS},
        cuda=cuda_backward.lu_solve_backward,
        formula=_solve_gradients,
        fused=True,
    ),
)
