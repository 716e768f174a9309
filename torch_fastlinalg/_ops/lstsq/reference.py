"""Least squares and the pseudo-inverse through ATen, in double precision, by the kernels' rules."""

import torch
from torch import Tensor
from torch.linalg import qr as _qr
from torch.linalg import solve_triangular as _trsm
from torch.linalg import svd as _svd

from ..._tensors import hermitian_from_lower, per_matrix, widened
from ..shared.reference import fill_nan, folded
from .rank import RankRule, Threshold, lstsq_rule, pinv_rule


def _lapack_noise(A: Tensor) -> float:
    """What its QR can add to a singular value, for unit columns. On equal entries the roundings of
    its sums all lean one way, and reach a twentieth of the length times eps."""
    return max(A.shape[-2:]) * torch.finfo(A.dtype).eps / 4


def _lengths(A: Tensor) -> Tensor:
    """Of the columns, as a row, without overflow."""
    sizes = A.abs()
    largest = sizes.amax(-2, keepdim=True).clamp(min=torch.finfo(A.dtype).tiny)
    return (sizes / largest).square().sum(-2, keepdim=True).sqrt() * largest


def _is_above(R: Tensor, threshold: Threshold, noise: float) -> Tensor:
    lengths = _lengths(R)
    bounds = ((threshold.by_column + noise) * lengths).maximum(
        threshold.rtol * _lengths(lengths.mT)
    )
    W = bounds.clamp(min=threshold.atol).squeeze(-2).diag_embed().to(R.dtype)
    small = _trsm(R, W, upper=True, left=False).abs().square().sum((-2, -1)) < 1
    return small & R.diagonal(0, -2, -1).all(-1)


def _solve(
    A: Tensor, B: Tensor | None, rule: RankRule, given: Tensor | None, rank: Tensor, info: Tensor
) -> Tensor:
    """Without B, the pseudo-inverse."""
    if A.dim() == 2:  # BLAS rounds a lone product differently.
        return _solve(
            A[None],
            B if B is None else B[None],
            rule,
            given if given is None else given[None],
            rank,
            info,
        )[0]
    wide, n = A.shape[-2] < A.shape[-1], min(A.shape[-2:])
    failed = ~A.isfinite().all((-2, -1))
    A = widened(A).masked_fill(per_matrix(failed), 0)
    Q, R = _qr(A.mH if wide else A)
    failed = failed | ~R.isfinite().all((-2, -1))
    allowed = torch.full_like(failed, n, dtype=torch.int64) if given is None else given
    full = _is_above(R, rule.full, _lapack_noise(A) * bool(rule.full.by_column)) & (allowed >= n)
    if rule.wide_trial:
        unit = A / _lengths(A).clamp(min=torch.finfo(A.dtype).tiny)
        full &= _is_above(_qr(unit.mH, "r").R, Threshold(atol=rule.wide_trial), _lapack_noise(A))
    if B is None:
        C = torch.eye(n, dtype=A.dtype, device=A.device).expand_as(R) if wide else Q.mH
    else:
        C = widened(B) if wide else Q.mH @ widened(B)
    R = R.mH if wide else R
    Y, ranks = _trsm(R, C, upper=not wide), allowed.clamp(max=n).masked_fill(failed, 0)
    if (deficient := ~(full | failed)).any():
        U, S, Vh = _svd(R[deficient])
        limit = (rule.cut.rtol * S[:, :1]).clamp(min=rule.cut.atol)
        stays = (limit < S) & (torch.arange(n, device=A.device) < allowed[deficient][:, None])
        Y[deficient] = Vh.mH @ ((U.mH @ C[deficient]) * S.reciprocal().where(stays, 0)[..., None])
        ranks[deficient] = stays.sum(-1)
    rank.copy_(ranks.reshape(rank.shape))
    info.copy_(failed.reshape(info.shape))
    X = Q @ Y if wide else Y
    fill_nan(X, per_matrix(failed))
    return X


def lstsq(results: list[Tensor], A: Tensor, B: Tensor, rcond: float | None, strict: bool) -> None:
    (X, rank, info), rule = results, lstsq_rule(A.shape, A.dtype, rcond, strict)
    if X.numel():
        folded(lambda A, B: _solve(A, B, rule, None, rank, info), A.contiguous(), B, X)
    else:
        _solve(A, A[..., :0], rule, None, rank, info)


def pinv(
    results: list[Tensor],
    A: Tensor,
    atol: float | None,
    rtol: float | None,
    hermitian: bool,
    rank: Tensor | None = None,
) -> None:
    P, rule = results[0], pinv_rule(A.shape, A.dtype, atol, rtol)
    A = (hermitian_from_lower(A) if hermitian else A).expand(P.mT.shape).contiguous()
    given = rank if rank is None else rank.expand(P.shape[:-2])
    P.copy_(_solve(A, None, rule, given, results[1], results[2]))
