"""LU and what stands on it through ATen, which is LAPACK on the CPU."""

import torch
from torch import Tensor, lu_unpack
from torch.linalg import lu_factor_ex as _getrf
from torch.linalg import lu_solve as _getrs

from ..._runtime.checks import any_failed
from ..._tensors import broadcast_shapes, diagonal, per_matrix
from ..shared.failures import is_finite
from ..shared.reference import fill_nan, folded
from .product import permutation_sign, scaled_product, times_power_of_two


def _nan_where(X: Tensor, failed: Tensor) -> None:
    if not X.is_cpu or any_failed(failed):
        fill_nan(X, per_matrix(failed != 0))


def _find_non_finite(LU: Tensor, info: Tensor) -> None:
    entries = diagonal(LU)
    if not (LU.is_cpu and is_finite(entries)):
        good = ((entries != 0) & entries.isfinite()).cumprod(-1).sum(-1)
        info.copy_(torch.where(good == entries.shape[-1], 0, good + 1))


def lu_factor(results: list[Tensor], A: Tensor, strict: bool = True, **_: bool) -> None:
    LU, pivots, info = results
    _getrf(A, out=(LU, pivots, info))
    if strict:
        _find_non_finite(LU, info)


def _valid(pivots: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """Pivots that LAPACK may follow, and which matrices had others."""
    clamped = pivots.clamp(1, rows)
    return clamped.contiguous(), (clamped != pivots).any(-1)


def row_order(results: list[Tensor], pivots: Tensor, like: Tensor) -> None:
    rows = like.shape[-2]
    pivots, invalid = _valid(pivots, rows)
    shape = (*pivots.shape[:-1], rows, pivots.shape[-1])
    P = lu_unpack(
        pivots.new_empty((), dtype=torch.float32).expand(shape), pivots, unpack_data=False
    )[0]
    results[0].copy_(P.argmax(-2).masked_fill(invalid[..., None], -1))


def _substitute(
    LU: Tensor, pivots: Tensor, B: Tensor, X: Tensor, left: bool, adjoint: bool
) -> None:
    if LU.shape[:-2] == X.shape[:-2]:
        _getrs(LU, pivots, B.expand_as(X), left=left, adjoint=adjoint, out=X)
        return

    def of_columns(factors: Tensor, B: Tensor) -> Tensor:
        return _getrs(factors, pivots.reshape(factors.shape[:-1]), B, adjoint=adjoint == left)

    folded(of_columns, LU.contiguous(), *(M if left else M.mH for M in (B, X)))


def lu_solve(
    results: list[Tensor], LU: Tensor, pivots: Tensor, B: Tensor, left: bool, adjoint: bool
) -> None:
    (X,), n = results, LU.shape[-1]
    batch = broadcast_shapes(LU.shape[:-2], pivots.shape[:-1])
    pivots, invalid = _valid(pivots.expand(*batch, n), n)
    _substitute(LU.expand(*batch, n, n), pivots, B, X, left, adjoint)
    _nan_where(X, invalid)


def solve(
    results: list[Tensor], A: Tensor, B: Tensor, left: bool, strict: bool = True, **_: bool
) -> None:
    X, *kept, info = results
    if kept:
        lu_factor([*kept, info], A, strict)
    else:
        *kept, status = _getrf(A)
        info.copy_(status)
        if strict:
            _find_non_finite(kept[0], info)
    if X.numel():
        _substitute(kept[0], kept[1], B, X, left, False)
    if strict:
        _nan_where(X, info)


def inv(results: list[Tensor], A: Tensor, strict: bool = True, **_: bool) -> None:
    solve(results, A, torch.eye(A.shape[-1], dtype=A.dtype, device=A.device), True, strict)


def scaled_inverse(
    results: list[Tensor], LU: Tensor, pivots: Tensor, scale: Tensor, **_: Tensor
) -> None:
    (X,) = results
    _getrs(LU, pivots.contiguous(), scale[..., None].expand(LU.shape[:-1]).diag_embed(), out=X)
    if not (X.is_cpu and scale.all()):
        X.masked_fill_(per_matrix(scale == 0), 0)


def _diagonal_and_sign(A: Tensor, kept: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The pivots, and the sign of the permutation."""
    LU, pivots, _ = _getrf(A)
    for result, value in zip(kept, (LU, pivots), strict=False):
        result.copy_(value)
    return diagonal(LU), permutation_sign(pivots)


def det(results: list[Tensor], A: Tensor) -> None:
    entries, sign = _diagonal_and_sign(A, results[1:])
    mantissa, exponent = scaled_product(entries)
    results[0].copy_(times_power_of_two(mantissa * sign, exponent) + 0)


def slogdet(results: list[Tensor], A: Tensor) -> None:
    entries, sign = _diagonal_and_sign(A, results[2:])
    sizes = entries.abs()
    units = (
        entries / sizes
        if sizes.dtype is entries.dtype
        else torch.complex(entries.real / sizes, entries.imag / sizes)
    )
    results[0].copy_(units.where(sizes != 0, 0).prod(-1) * sign + 0)
    torch.sum(sizes.log(), -1, out=results[1])
