"""LAPACK's QR in the matrices' own precision, and the reference for those that may lack rank."""

from typing import Any

import torch
from torch import Tensor
from torch import geqrf as _geqrf
from torch import ormqr as _ormqr
from torch.linalg import householder_product as _orgqr
from torch.linalg import solve_triangular as _trsm
from torch.linalg import vector_norm

from . import reference
from .rank import Threshold, lstsq_rule, pinv_rule


def _may_lack_rank(A: Tensor, R: Tensor, threshold: Threshold) -> Tensor:
    """A matrix whose squares leave the range counts too."""
    least = torch.finfo(A.dtype).tiny ** 0.25
    lengths = vector_norm(R, dim=-2).clamp_(min=least)
    bounds = lengths * (threshold.by_column + reference.lapack_noise(A))
    if threshold.atol or threshold.rtol:
        whole = threshold.rtol * vector_norm(lengths, dim=-1, keepdim=True)
        bounds = bounds.maximum(whole.clamp_(min=threshold.atol))
    weighted = _trsm(R, bounds.to(R.dtype).diag_embed(), upper=True, left=False)
    return ~(vector_norm(weighted, dim=(-2, -1)) < 1)


def _finish(
    results: list[Tensor], rest: Tensor, fill: Any, *operands: Tensor, **options: Any
) -> None:
    results[1].fill_(min(operands[0].shape[-2:]))
    results[2].zero_()
    if rest.any():
        parts = [x[rest] for x in results]
        fill(parts, *(x[rest] for x in operands), **options)
        for whole, part in zip(results, parts, strict=True):
            whole[rest] = part


def lstsq(results: list[Tensor], A: Tensor, B: Tensor, **options: Any) -> None:
    (rows, n), X = A.shape[-2:], results[0]
    if rows < n or A.shape[:-2] != B.shape[:-2] or not B.numel():
        return reference.lstsq(results, A, B, **options)
    packed, taus = _geqrf(A)
    R = packed[..., :n, :].triu()
    X.copy_(_trsm(R, _ormqr(packed, taus, B, transpose=True)[..., :n, :], upper=True))
    rest = _may_lack_rank(A, R, lstsq_rule(A.shape, A.dtype, **options).full)
    _finish(results, rest, reference.lstsq, A, B, **options)


def pinv(results: list[Tensor], A: Tensor, **options: Any) -> None:
    if options["hermitian"] or options.get("rank") is not None:
        return reference.pinv(results, A, **options)
    tall, P = (A, results[0]) if A.shape[-2] >= A.shape[-1] else (A.mH, results[0].mH)
    packed, taus = _geqrf(tall)
    R = packed[..., : tall.shape[-1], :].triu()
    P.copy_(_trsm(R, _orgqr(packed, taus).mH, upper=True))
    rule = pinv_rule(A.shape, A.dtype, options["atol"], options["rtol"])
    _finish(results, _may_lack_rank(A, R, rule.full), reference.pinv, A, **options)
