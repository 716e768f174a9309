"""svd, svd_ex and svdvals.

For the derivatives see Townsend, "Differentiating the singular value decomposition", 2016, and for
their complex part Wan and Zhang, "Automatic differentiation for complex valued SVD", 2019.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._backends import aten_qr
from .._backends.native import svd as native
from .._errors import renamed
from .._plan import SMALL
from .._tensors import (
    Layout,
    column_major,
    contiguous,
    diagonal,
    identity_like,
    succeeded,
    working_dtype,
)
from . import checks
from .autograd import Derivative, save
from .declaration import Replacement
from .matmul import matmul
from .registry import define

# The Hermitian dilation has twice the size.
SVD_LIMIT = checks.EIGH_LIMIT // 2
_CAUSES = {
    1: "The algorithm failed to converge because the input matrix contained non-finite values",
    2: "no accurate result: the singular values overflow, or the algorithm failed to converge",
}


def _layouts(op: str, A: Tensor, full_matrices: bool) -> tuple[Layout, ...]:
    rows, columns, count = checks.rectangular(op, A, SVD_LIMIT, full_matrices)
    batch, dtype = A.shape[:-2], working_dtype(A)
    return (
        column_major((*batch, rows, rows if full_matrices else count), dtype),
        contiguous((*batch, count), dtype.to_real()),
        contiguous((*batch, columns if full_matrices else count, columns), dtype),
        contiguous(batch, torch.int32),
    )


def _verdict(op: str, results: list[Tensor], *_: object) -> None:
    checks.raise_if_failed(op, results[-1], _CAUSES.__getitem__)


def _reduced(U: Tensor, S: Tensor, Vh: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Which matrices succeeded; U, S as a row, and V, with harmless stand-ins for the others."""
    n, row = S.shape[-1], S[..., None, :]
    ok, distinct = succeeded(row), torch.ones_like(row).cumsum(-1)
    return ok, U[..., :n].where(ok, 0), row.where(ok, distinct), Vh[..., :n, :].where(ok, 0).mH


def _turns(X: Tensor, Y: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
    """X / (s[j] - s[i]) off the diagonal, and Y / (s[j] + s[i]), for a skew Y."""
    on = identity_like(X.real) == 1
    sums = s + s.mT
    return X.where(~on, 0) / (s - s.mT).where(~on, 1), Y / (sums if Y.is_complex() else sums + on)


class Svd(Derivative):
    """With P = Uᴴ dA V: dS is its diagonal, and its Hermitian and skew parts turn U and V.

    As in torch, the columns that only `full_matrices` adds count as constants.
    """

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        save(ctx, *output[:3])
        ctx.extra_outputs = len(output) - 3

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None]:
        gU, gS, gVh = grads[:3]
        if gU is None and gS is None and gVh is None:
            return (None,)
        ok, U, s, V = _reduced(*ctx.saved_tensors)
        n = s.shape[-1]
        gs = torch.zeros_like(s) if gS is None else gS[..., None, :].where(ok, 0)
        if gU is None and gVh is None:
            return (matmul(U * gs, V.mH),)
        gU = torch.zeros_like(U) if gU is None else gU[..., :n].where(ok, 0)
        gV = torch.zeros_like(V) if gVh is None else gVh[..., :n, :].where(ok, 0).mH
        left, right = matmul(U.mH, gU), matmul(V.mH, gV)
        J, K = 0.5 * (left - left.mH), 0.5 * (right - right.mH)
        together, apart = _turns(J + K, J - K, s)
        gA = matmul(U, together + apart + gs[..., 0, :].diag_embed())
        if U.shape[-2] > n and grads[0] is not None:
            gA = gA + (gU - matmul(U, left)) / s
        gA = matmul(gA, V.mH)
        if V.shape[-2] > n and gVh is not None:
            gA = gA + matmul(U / s, (gV - matmul(V, right)).mH)
        return (gA,)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor | None, ...]:
        ok, U, s, V = _reduced(*saved)
        dA, n = dA.where(ok, 0), s.shape[-1]
        image = matmul(dA, V)
        P = matmul(U.mH, image)
        together, apart = _turns(0.5 * (P + P.mH), 0.5 * (P - P.mH), s)
        dU, dV = matmul(U, together + apart), matmul(V, together - apart)
        if U.shape[-2] > n:
            dU = dU + (image - matmul(U, P)) / s
        if V.shape[-2] > n:
            dV = dV + (matmul(dA.mH, U) - matmul(V, P.mH)) / s
        dU = torch.cat([dU, torch.zeros_like(saved[0][..., n:])], -1)
        dVh = torch.cat([dV.mH, torch.zeros_like(saved[2][..., n:, :])], -2)
        return dU, diagonal(P).real.clone(), dVh, *[None] * ctx.extra_outputs


def _define(op: str, returns: str, **members: Any) -> Any:
    return define(
        f"{op}(Tensor A, bool full_matrices=True) -> (Tensor U, Tensor S, Tensor Vh{returns})",
        partial(_layouts, op),
        native.svd,
        aten_qr.svd,
        Svd,
        bases=(0, 2),
        cpu_limit=SMALL,
        **members,
    )


def _define_values(op: str, whole: Any, **members: Any) -> Any:
    def from_whole(A: Tensor) -> Tensor:
        with renamed("svd", op):
            return whole(A, False)[1]

    return define(
        f"{op}(Tensor A) -> Tensor",
        lambda A: _layouts(op, A, False)[1::2],
        native.svdvals,
        aten_qr.svdvals,
        formula=from_whole,
        cpu_limit=SMALL,
        **members,
    )


def _for_torch(
    wait: bool, A: Tensor, full_matrices: bool = False, compute_uv: bool = True, driver: Any = None
) -> Any:
    """On a GPU torch may answer NaN with NaN, so this never raises for it."""
    if driver is not None:
        return None
    if compute_uv:
        U, S, Vh, _ = svd_ex(A, full_matrices)
        # Compiled code expects torch's strides, which are ours with cuSOLVER.
        return U, S, Vh if A.is_cuda else Vh.mT.contiguous().mT
    return A.new_empty(0), _svdvals_ex(A), A.new_empty(0)


svd = _define("svd", "", verdict=partial(_verdict, "svd"))
svd_ex = _define("svd_ex", ", Tensor info", replaces=Replacement("_linalg_svd", _for_torch))
svdvals = _define_values("svdvals", svd, verdict=partial(_verdict, "svdvals"))
_svdvals_ex = _define_values("_svdvals_ex", svd_ex)
