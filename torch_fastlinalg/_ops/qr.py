"""qr and geqrf.

The derivatives are those of Seeger, Hetzel, Dai, Meissner and Lawrence, "Auto-differentiating
linear algebra", 2017, and for wide matrices of Roberts and Roberts, "QR and LQ decomposition matrix
backpropagation algorithms", 2020. They need the leading min(m, n) columns to be independent.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from .._backends import aten_qr
from .._backends.native import qr as native
from .._plan import SMALL
from .._plan.override import torch_finds_qr_faster
from .._tensors import (
    Layout,
    column_major,
    contiguous,
    diagonal,
    hermitian_from_lower,
    identity_like,
    working_dtype,
)
from . import checks
from .autograd import Derivative, save
from .declaration import Replacement
from .matmul import matmul
from .registry import define
from .solve import solve_triangular


def _layouts(A: Tensor, mode: str) -> tuple[Layout, Layout]:
    checks.one_of("qr", "mode", mode, ("reduced", "complete", "r"))
    complete = mode == "complete" and A.dim() > 1 and A.shape[-2] > A.shape[-1]
    rows, columns, count = checks.rectangular("qr", A, checks.LIMIT, complete)
    batch, dtype, inner = A.shape[:-2], working_dtype(A), rows if complete else count
    Q = contiguous([0], dtype) if mode == "r" else column_major((*batch, rows, inner), dtype)
    return Q, column_major((*batch, inner, columns), dtype)


def _packed_layouts(A: Tensor) -> tuple[Layout, Layout]:
    _, _, count = checks.rectangular("geqrf", A, checks.LIMIT, False)
    dtype = working_dtype(A)
    return column_major(A.shape, dtype), contiguous((*A.shape[:-2], count), dtype)


def _factors(mode: str, first: Tensor, R: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Which matrices are finite; Q and R, with zeros for the others; and R's invertible square."""
    if R.shape[-2] > R.shape[-1]:
        raise RuntimeError(
            "fastlinalg.qr: the QR decomposition is not differentiable when mode='complete' and "
            "nrows > ncols"
        )
    Q = qr(first, "reduced")[0] if mode == "r" else first
    ok, square = R.isfinite().all((-2, -1), keepdim=True), R[..., : R.shape[-2]]
    return ok, Q.where(ok, 0), R.where(ok, 0), square.where(ok, identity_like(square))


class Qr(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        A, ctx.mode = inputs
        save(ctx, A if ctx.mode == "r" else output[0], output[1])

    @staticmethod
    def backward(ctx: Any, gQ: Tensor | None, gR: Tensor | None) -> tuple[Tensor | None]:
        if gQ is None and gR is None:
            return (None,)
        ok, Q, R, square = _factors(ctx.mode, *ctx.saved_tensors)
        gQ = torch.zeros_like(Q) if gQ is None or ctx.mode == "r" else gQ.where(ok, 0)
        gR = torch.zeros_like(R) if gR is None else gR.where(ok, 0)
        n = R.shape[-2]
        if wide := n < R.shape[-1]:
            gQ = gQ + matmul(Q, matmul(R[..., n:], gR[..., n:].mH))
        middle = hermitian_from_lower(matmul(square, gR[..., :n].mH) - matmul(gQ.mH, Q))
        gA = solve_triangular(square.mH, gQ + matmul(Q, middle), False, False, False)
        return (torch.cat([gA, matmul(Q, gR[..., n:])], -1) if wide else gA,)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor, Tensor]:
        ok, Q, R, square = _factors(ctx.mode, *saved)
        dA, n = dA.where(ok, 0), R.shape[-2]
        solved = solve_triangular(square, dA[..., :n], True, False, False)
        C = matmul(Q.mH, solved)
        # Qᴴ dQ is skew, and agrees with C below the diagonal since dR R⁻¹ is upper triangular.
        turn = C.tril(-1) - C.tril(-1).mH + (diagonal(C) - diagonal(C).real).diag_embed()
        dQ = solved + matmul(Q, turn - C)
        dR = (matmul(Q.mH, dA) - matmul(turn, R)).triu()
        return Q.new_zeros(0) if ctx.mode == "r" else dQ, dR


class Geqrf(Derivative):
    @staticmethod
    def backward(*_: object) -> NoReturn:
        raise NotImplementedError("fastlinalg.geqrf has no derivative; fastlinalg.qr has")

    jvp = backward


def _for_torch(_: bool, A: Tensor, mode: str = "reduced") -> Any:
    return None if torch_finds_qr_faster(A) else qr(A, mode)


qr = define(
    'qr(Tensor A, str mode="reduced") -> (Tensor Q, Tensor R)',
    _layouts,
    native.qr,
    aten_qr.qr,
    Qr,
    bases=(0,),
    cpu_limit=SMALL,
    replaces=Replacement("linalg_qr", _for_torch),
)
geqrf = define(
    "geqrf(Tensor A) -> (Tensor a, Tensor tau)",
    _packed_layouts,
    native.geqrf,
    aten_qr.geqrf,
    Geqrf,
    cpu_limit=SMALL,
)
