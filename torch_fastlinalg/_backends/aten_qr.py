"""QR, the SVD and the polar decomposition through ATen, in double precision.

In single precision LAPACK's QR can give NaN for a matrix with zero rows.
"""

from typing import Any

import torch
from torch import Tensor

from .._tensors import hermitian_from_lower, widened
from . import equal_entries, scaled
from .aten import stock_kernels


@stock_kernels()
def qr(results: list[Tensor], A: Tensor, mode: str) -> None:
    Q, R = torch.ops.aten.linalg_qr(widened(A), mode)
    if mode != "r" and (needy := equal_entries.in_double(A)) is not None:
        Q[needy] = equal_entries.newton_schulz_step(Q[needy])
    for result, value in zip(results, (Q, R), strict=True):
        if result.numel():
            result.copy_(value)


@stock_kernels()
def geqrf(results: list[Tensor], A: Tensor) -> None:
    for result, value in zip(results, torch.ops.aten.geqrf(widened(A)), strict=True):
        result.copy_(value)


@stock_kernels()
def svd(results: list[Any], A: Tensor, full_matrices: bool) -> None:
    U, S, Vh, info = results
    A = A.clone(memory_format=torch.contiguous_format)
    power_of_two, not_finite = scaled.normalize(A)
    left, values, right = torch.ops.aten._linalg_svd(widened(A), full_matrices, U is not None)
    S.copy_(values * power_of_two[..., None])
    if U is not None:
        n = S.shape[-1]
        factors = scaled.fix_signs(Vh.copy_(right).mT)
        U.copy_(left)[..., :n].mul_(factors[..., :n].conj())
    scaled.report(info, not_finite, not_finite, S, U, Vh)


def svdvals(results: list[Tensor], A: Tensor) -> None:
    S, info = results
    svd([None, S, None, info], A, False)


def polar(results: list[Tensor], A: Tensor, special: bool) -> None:
    (U, H, info), (*batch, rows, columns) = results, A.shape
    n = min(rows, columns)
    W, Vh = A.new_empty(*batch, rows, n), A.new_empty(*batch, n, columns)
    S = A.real.new_empty(*batch, n)
    svd([W, S, Vh, info], A, False)
    W, Vh = widened(W), widened(Vh)
    if special:
        sign = torch.linalg.slogdet((W @ Vh).nan_to_num(0)).sign
        W[..., -1] *= sign[..., None]
        S[..., -1] *= sign
    U.copy_(W @ Vh)
    H.copy_(hermitian_from_lower((Vh.mH * S[..., None, :]) @ Vh))
