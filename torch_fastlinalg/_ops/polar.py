"""polar, whose derivatives divide by sums of singular values and never by their gaps.

See Gawlik and Leok, "Iterative computation of the Fréchet derivative of the polar decomposition",
2017.
"""

from typing import Any

import torch
from torch import Tensor

from .._backends import aten_qr
from .._backends.native import svd as native
from .._errors import refusal
from .._plan import SMALL
from .._tensors import (
    Layout,
    column_major,
    contiguous,
    hermitian_part,
    identity_like,
    promoted,
    succeeded,
    working_dtype,
)
from . import checks, eigh
from .autograd import Derivative, save
from .cholesky import cholesky_ex
from .matmul import matmul
from .registry import define
from .solve import cholesky_solve
from .svd import SVD_LIMIT


def _layouts(A: Tensor, special: bool) -> tuple[Layout, ...]:
    rows, columns, _ = checks.rectangular("polar", A, SVD_LIMIT, False)
    if isinstance(columns, int) and columns > checks.LIMIT:
        raise refusal("polar", f"A has {columns} columns, above the limit of {checks.LIMIT} for H")
    if special and (A.is_complex() or rows != columns):
        got = f"got {A.dtype} of shape {tuple(A.shape)}"
        raise refusal("polar", f"special needs real square matrices, {got}")
    batch, dtype = A.shape[:-2], working_dtype(A)
    H = column_major((*batch, columns, columns), dtype)
    return column_major(A.shape, dtype), H, contiguous(batch, torch.int32)


def _solve_lyapunov(H: Tensor, X: Tensor) -> Tensor:
    w, V, _ = eigh.eigh_ex(H, "L", "auto", 0.0, *eigh.ALL)
    X = matmul(V.mH, matmul(X, V))
    sums = w[..., None, :] + w[..., None]
    # A real skew matrix has no diagonal, so one singular value may be zero.
    sums = sums if X.is_complex() else sums.where(identity_like(sums) == 0, 1)
    return matmul(V, matmul((X - X.mH) / sums, V.mH))


class Lyapunov(Derivative):
    """The skew Y with H Y + Y H = X - Xᴴ, for a Hermitian H."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        save(ctx, inputs[0], output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        H, Y = ctx.saved_tensors
        gX = _lyapunov(H, grad)
        return hermitian_part(matmul(gX, Y)), gX

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dH: Tensor, dX: Tensor) -> Tensor:
        H, Y = saved
        return _lyapunov(H, dX - matmul(hermitian_part(dH), Y))


def _turn(A: Tensor, U: Tensor, H: Tensor, ok: Tensor, X: Tensor) -> Tensor:
    """The derivative of U along X. It is its own adjoint."""
    if A.shape[-2] < A.shape[-1]:
        return _turn(A.mH, U.mH, hermitian_part(matmul(U, A.mH)), ok, X.mH).mH.clone()
    H, inside = H.where(ok, identity_like(H)), matmul(U.mH, X)
    dU = matmul(U, _lyapunov(H, inside))
    if A.shape[-2] == A.shape[-1]:
        return dU
    L, _ = cholesky_ex(H, False, False, "auto")
    return dU + cholesky_solve((X - matmul(U, inside)).mH, L, False).mH


class Polar(Derivative):
    """H = Uᴴ A gives its derivative from that of U."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        save(ctx, inputs[0], *output[:2])

    @staticmethod
    def backward(ctx: Any, gU: Tensor | None, gH: Tensor | None, _: None) -> tuple[Tensor | None]:
        A, U, H = ctx.saved_tensors
        ok = succeeded(U)
        A, U = promoted(A).where(ok, 0), U.where(ok, 0)
        if gH is None:
            return (None if gU is None else _turn(A, U, H, ok, gU.where(ok, 0)),)
        gH = hermitian_part(gH.where(ok, 0))
        seed = matmul(A, gH) if gU is None else gU.where(ok, 0) + matmul(A, gH)
        return (matmul(U, gH) + _turn(A, U, H, ok, seed),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor, Tensor, None]:
        ok = succeeded(saved[1])
        A, U, dA = (promoted(x).where(ok, 0) for x in (*saved[:2], dA))
        dU = _turn(A, U, saved[2], ok, dA)
        return dU, hermitian_part(matmul(dU.mH, A) + matmul(U.mH, dA)), None


polar = define(
    "polar(Tensor A, bool special=False) -> (Tensor U, Tensor H, Tensor info)",
    _layouts,
    native.polar,
    aten_qr.polar,
    Polar,
    cpu_limit=SMALL,
)
_lyapunov = define(
    "_lyapunov(Tensor H, Tensor X) -> Tensor",
    lambda H, X: (contiguous(torch.broadcast_shapes(H.shape, X.shape), X.dtype),),
    None,
    derivative=Lyapunov,
    formula=_solve_lyapunov,
)
