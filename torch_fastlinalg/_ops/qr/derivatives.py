"""The derivatives of QR.

They are those of Seeger, Hetzel, Dai, Meissner and Lawrence, "Auto-differentiating
linear algebra", 2017, and for wide matrices of Roberts and Roberts, "QR and LQ decomposition matrix
backpropagation algorithms", 2020.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import Declaration
from ..._runtime.plan import is_roomy
from ..._runtime.registry import define
from ..._tensors import (
    contiguous,
    diagonal,
    hermitian_from_lower,
    identity_like,
    split_columns,
    value_rounding,
)
from ..matmul.op import matmul
from ..shared.failures import ALL_SUCCEEDED, has_no_nan, is_finite, is_on_host, masked
from ..shared.ties import QUIET, column_sizes, dependence, kink
from ..triangular.op import solve_triangular_op
from . import cuda


def _basis(mode: str, first: Tensor) -> Tensor:
    """From what the forward pass has saved."""
    return torch.ops.fastlinalg.qr(first)[0] if mode == "r" else first


def _triangle(R: Tensor) -> tuple[Tensor, Tensor]:
    """Which matrices have a number in R's triangle, and R without the rows of extra vectors."""
    R = R.narrow(-2, 0, min(R.shape[-2:]))
    return ALL_SUCCEEDED if has_no_nan(R) else (~R.isnan()).triu().any((-2, -1), keepdim=True), R


def _from_here_on(holds: Tensor) -> Tensor:
    misses = (~holds).long()
    return misses.cumsum(-1) - misses >= misses.sum(-1, keepdim=True)


def _skew_below(X: Tensor) -> Tensor:
    """The part of (X - Xᴴ) / 2 on the diagonal, and twice its part below."""
    skew = X - X.mH
    return skew.tril() - 0.5 * diagonal(skew).diag_embed()


def _without_unread(Q: Tensor, R: Tensor, gQ: Tensor, gR: Tensor) -> list[Tensor]:
    """NaN in a column spreads only to the right, where the loss may have stopped reading."""
    side = torch.sym_max(Q.shape[-1], R.shape[-1])
    left, right = (pad(column_sizes(g), (0, side - g.shape[-1])) for g in (gQ, gR))
    unread = _from_here_on(left + right == 0)
    return [X.where(X.isfinite() | ~unread.narrow(-1, 0, X.shape[-1]), 0) for X in (Q, R)]


def _without_dependent(square: Tensor, B: Tensor, gQ: Tensor) -> tuple[Tensor, Tensor]:
    """A dependent column does no harm if neither it nor a later one has to turn."""
    finfo = torch.finfo(square.dtype)
    least = (dependence(square.dtype) * column_sizes(square)).clamp(min=finfo.tiny)
    dependent = diagonal(square).abs().unsqueeze(-2) <= least
    if is_on_host(dependent) and not dependent.any():
        return square, B
    noise = QUIET * value_rounding(B.shape[-2], B.dtype) * column_sizes(gQ)
    still = _from_here_on((column_sizes(B) <= noise) & noise.isfinite())
    skipped = (still & dependent).cumsum(-1) > 0
    return square.where(~skipped, identity_like(square)), B.where(~skipped, 0) + kink(B, skipped)


def _gradient(whole: Tensor, R: Tensor, cotangent: Tensor, gR: Tensor) -> Tensor:
    """Q gR + B R⁻ᴴ, where B holds only what turns Q. So nothing that R⁻¹ magnifies must cancel."""
    (rows, width), (n, columns) = whole.shape[-2:], R.shape[-2:]
    if not (is_on_host(R) and is_finite(R.detach()) and is_finite(whole.detach())):
        whole, R = _without_unread(whole, R, cotangent, gR)
    (Q, extra), (gQ, g_extra) = (split_columns(X, n) for X in (whole, cotangent))
    inside = matmul(Q.mH, gQ)
    rotation = _skew_below(inside - matmul(gR, R.mH))
    B = matmul(Q, rotation) if rows == n else gQ + matmul(Q, rotation - inside)
    if width > n:
        B = B - matmul(extra, matmul(g_extra.mH, Q))
    square, B = _without_dependent(R.narrow(-1, 0, n), B, gQ)
    rotated = solve_triangular_op(square.mH, B, False, False, False)
    return matmul(Q, gR) + (rotated if columns == n else pad(rotated, (0, columns - n)))


def _masked_gradient(Q: Tensor, R: Tensor, gQ: Tensor | None, gR: Tensor | None) -> Tensor:
    ok, R = _triangle(R)
    n = R.shape[-2]
    if not R.numel():
        return matmul(Q.narrow(-1, 0, n), R)
    if gQ is None:
        Q = Q.narrow(-1, 0, n)
        gQ = torch.zeros_like(Q)
    gR = torch.zeros_like(R) if gR is None else gR.narrow(-2, 0, n).triu()
    return _gradient(Q, R, masked(gQ, ok), masked(gR, ok))


def _torchs_gradient(Q: Tensor, R: Tensor, gQ: Tensor | None, gR: Tensor | None) -> Tensor:
    """(gQ + Q M) R⁻ᴴ, where the Hermitian M has the lower triangle of R gRᴴ - gQᴴ Q."""
    gQ, gR = (torch.zeros_like(X) if g is None else g for X, g in ((Q, gQ), (R, gR)))
    M = hermitian_from_lower(R @ gR.mH - gQ.mH @ Q)
    return torch.linalg.solve_triangular(R.mH, gQ + Q @ M, upper=False, left=False)


class QrDerivative(Derivative):
    """The extra vectors of a complete basis have the derivative of their subspace."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        A, ctx.mode = inputs
        save(ctx, A if ctx.mode == "r" else output[0], output[1])

    @staticmethod
    def backward(ctx: Any, gQ: Tensor | None, gR: Tensor | None) -> tuple[Tensor | None]:
        if gQ is None and gR is None:
            return (None,)
        first, R = ctx.saved_tensors
        if ctx.as_torch:
            return (_backward_as_torch(first, R, gQ, gR),)
        return (_backward(_basis(ctx.mode, first), R, None if ctx.mode == "r" else gQ, gR),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor, Tensor]:
        whole, (ok, R) = _basis(ctx.mode, saved[0]), _triangle(saved[1])
        n, extra = R.shape[-2], whole.shape[-1] - R.shape[-2]
        Q, dA = whole.narrow(-1, 0, n), dA.to(R.dtype)
        solved = solve_triangular_op(R.narrow(-1, 0, n), dA.narrow(-1, 0, n), True, False, False)
        C = matmul(Q.mH, solved)
        # Qᴴ dQ is skew, and agrees with C below the diagonal since dR R⁻¹ is upper triangular.
        rotation = C.tril(-1) - C.tril(-1).mH
        if C.is_complex():
            rotation = rotation + (1j * diagonal(C).imag).diag_embed()
        dQ = matmul(Q, rotation) if Q.shape[-2] == n else solved + matmul(Q, rotation - C)
        dR = (matmul(Q.mH, dA) - matmul(rotation, R)).triu()
        if extra:
            dQ = torch.cat([dQ, -matmul(Q, matmul(dQ.mH, whole.narrow(-1, n, extra)))], -1)
            dR = pad(dR, (0, 0, 0, extra))
        return Q.new_zeros(0) if ctx.mode == "r" else masked(dQ, ok), masked(dR, ok)


class GeqrfDerivative(Derivative):
    @staticmethod
    def backward(*_: object) -> NoReturn:
        raise NotImplementedError("fastlinalg.geqrf has no derivative; fastlinalg.qr has")

    jvp = backward


_backward = define(
    "_qr_backward(Tensor Q, Tensor R, Tensor? gQ, Tensor? gR) -> Tensor",
    Declaration(
        layouts=lambda Q, R, **_: (contiguous((*Q.shape[:-1], R.shape[-1]), R.dtype),),
        cuda=cuda.qr_backward,
        cuda_supports=lambda Q, R, **_: is_roomy((Q.shape[-2], R.shape[-1]), R.dtype),
        formula=_masked_gradient,
        fused=True,
    ),
)
_backward_as_torch = define(
    "_qr_backward_as_torch(Tensor Q, Tensor R, Tensor? gQ, Tensor? gR) -> Tensor",
    Declaration(
        layouts=lambda Q, **_: (contiguous(Q.shape, Q.dtype),),
        cuda=cuda.qr_backward_as_torch,
        formula=_torchs_gradient,
        fused=True,
    ),
)
