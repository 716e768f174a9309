"""svd, svd_ex and svdvals."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import renamed
from ..._runtime import checks
from ..._runtime.declaration import (
    BASIS,
    NUMBER,
    VECTOR,
    CpuKernel,
    Declaration,
    Failure,
    Replacement,
)
from ..._runtime.registry import define
from ..._tensors import Layout, column_major, contiguous, working_dtype
from ..eigh.op import LIMIT as EIGH_LIMIT
from . import cpu, cuda, reference
from .derivatives import SvdDerivative

# The Hermitian dilation has twice the size.
SVD_LIMIT = EIGH_LIMIT // 2
_CAUSES = {
    1: "The algorithm failed to converge because the input matrix contained non-finite values",
    2: "no accurate result: the singular values overflow, or the algorithm failed to converge",
}


class Svd(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class SvdEx(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor
    info: Tensor


def svd(A: Tensor, full_matrices: bool = True) -> Svd:
    """`A = U diag(S) Vh`, with descending `S`.

    Waits for the device and raises `torch.linalg.LinAlgError` if a matrix fails.
    """
    return Svd(*_svd(A, full_matrices))


def svd_ex(A: Tensor, full_matrices: bool = True) -> SvdEx:
    """`svd` that never waits or raises. Failure is as in `eigh_ex`."""
    return SvdEx(*_svd_ex(A, full_matrices))


def svdvals(A: Tensor) -> Tensor:
    """The singular values of `svd`, with no vector work unless a derivative needs it."""
    return _svdvals(A)


def _layouts(op: str, A: Tensor, full_matrices: bool) -> tuple[Layout, ...]:
    rows, columns, count = checks.rectangular(op, A, SVD_LIMIT, full_matrices)
    batch, dtype = A.shape[:-2], working_dtype(A)
    return (
        column_major((*batch, rows, rows if full_matrices else count), dtype),
        contiguous((*batch, count), dtype.to_real()),
        contiguous((*batch, columns if full_matrices else count, columns), dtype),
        contiguous(batch, torch.int32),
    )


def _for_torch(
    wait: bool, A: Tensor, full_matrices: bool = False, compute_uv: bool = True, driver: Any = None
) -> Any:
    if driver is not None:
        return None
    if compute_uv:
        U, S, Vh = (_svd if wait else _svd_ex)(A, full_matrices)[:3]
        # Compiled code expects torch's strides, which are ours with cuSOLVER. That also leaves a
        # lazy conjugate, without which torch's `pinv` is wrong under a dispatch mode.
        Vh = Vh if A.is_cuda else Vh.mT.contiguous().mT
        return U, S, Vh.conj_physical().conj()
    return A.new_empty(0), (_svdvals if wait else _svdvals_ex)(A), A.new_empty(0)


def _define(op: str, returns: str, **members: Any) -> Callable[..., Any]:
    return define(
        f"{op}(Tensor A, bool full_matrices=True) -> (Tensor U, Tensor S, Tensor Vh{returns})",
        Declaration(
            layouts=partial(_layouts, op),
            cuda=cuda.svd,
            cpu=CpuKernel(cpu.svd),
            lapack=cpu.by_lapack,
            reference=reference.svd,
            derivative=SvdDerivative,
            example=lambda A: (A, False),
            **members,
        ),
    )


def _define_values(op: str, whole: Callable[..., Any], **members: Any) -> Callable[..., Any]:
    def from_whole(A: Tensor) -> Tensor:
        with renamed("svd", op):
            return whole(A, False)[1]

    return define(
        f"{op}(Tensor A) -> Tensor",
        Declaration(
            layouts=lambda A: _layouts(op, A, False)[1::2],
            results=(VECTOR,),
            cuda=cuda.svdvals,
            cpu=CpuKernel(cpu.svdvals),
            lapack=partial(reference.values_only, cpu.by_lapack),
            reference=partial(reference.values_only, reference.svd),
            formula=from_whole,
            **members,
        ),
    )


_FAILURE = Failure(_CAUSES.__getitem__)
_svd = _define("svd", "", results=(BASIS, VECTOR, BASIS), failure=_FAILURE)
_svd_ex = _define(
    "svd_ex",
    ", Tensor info",
    results=(BASIS, VECTOR, BASIS, NUMBER),
    replaces=Replacement("_linalg_svd", _for_torch, picks_signs=True),
)
_svdvals = _define_values("svdvals", _svd, failure=_FAILURE)
_svdvals_ex = _define_values("_svdvals_ex", _svd_ex)
