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
from ..._runtime.target import target_of
from ..._tensors import Layout, column_major, contiguous, subset_range, working_dtype
from ..eigh.op import LIMIT as EIGH_LIMIT
from ..shared.subsets import ALL, Subset, check_broadening, ends, is_whole, subset_size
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


# The default broadening is an int, which torch.compile keeps constant.
def svd(
    A: Tensor, full_matrices: bool = True, *, broadening: float = 0, subset_by_index: Subset = None
) -> Svd:
    """`A = U diag(S) Vh`, with descending `S`.

    Waits for the device and raises `torch.linalg.LinAlgError` if a matrix fails. The options are as
    in `eigh`, so `subset_by_index=(0, k)` is the top k. A subset ignores `full_matrices`.
    """
    return Svd(*_svd(A, *_options("svd", full_matrices, broadening, subset_by_index)))


def svd_ex(
    A: Tensor, full_matrices: bool = True, *, broadening: float = 0, subset_by_index: Subset = None
) -> SvdEx:
    """`svd` that never waits or raises. Failure is as in `eigh_ex`."""
    return SvdEx(*_svd_ex(A, *_options("svd_ex", full_matrices, broadening, subset_by_index)))


def svdvals(A: Tensor, *, subset_by_index: Subset = None) -> Tensor:
    """The singular values of `svd`, with no vector work unless a derivative needs it."""
    return _svdvals(A, *ends("svdvals", subset_by_index))


def svdvals_ex(A: Tensor) -> Tensor:
    """NaN for a matrix that fails, without waiting."""
    return _svdvals_ex(A, *ALL)


def _options(op: str, full_matrices: bool, broadening: float, subset: Subset) -> tuple[Any, ...]:
    return full_matrices if subset is None else False, broadening, *ends(op, subset)


def _size(op: str, A: Tensor, lo: int, hi: int | None) -> int:
    count = checks.rectangular(op, A, SVD_LIMIT, False)[2]
    return subset_size(op, count, lo, hi, "singular values")


def _is_direct(A: Tensor, subset_lo: int, subset_hi: int | None, **_: Any) -> bool:
    """Other subsets are slices of the whole."""
    if is_whole(subset_lo, subset_hi):
        return True
    first, end = subset_range(min(A.shape[-2:]), subset_lo, subset_hi)
    rows, columns = A.shape[-2:]
    return first == 0 and cuda.has_leading_route(rows, columns, end) and bool(target_of(A))


def _layouts(
    op: str,
    A: Tensor,
    subset_lo: int,
    subset_hi: int | None,
    full_matrices: bool = False,
    broadening: float = 0,
) -> tuple[Layout, ...]:
    full = full_matrices and is_whole(subset_lo, subset_hi)
    rows, columns, _ = checks.rectangular(op, A, SVD_LIMIT, full)
    check_broadening(op, broadening)
    count, batch, dtype = _size(op, A, subset_lo, subset_hi), A.shape[:-2], working_dtype(A)
    return (
        column_major((*batch, rows, rows if full else count), dtype),
        contiguous((*batch, count), dtype.to_real()),
        contiguous((*batch, columns if full else count, columns), dtype),
        contiguous(batch, torch.int32),
    )


def _for_torch(
    wait: bool, A: Tensor, full_matrices: bool = False, compute_uv: bool = True, driver: Any = None
) -> Any:
    if driver is not None:
        return None
    if compute_uv:
        U, S, Vh = (_svd if wait else _svd_ex)(A, full_matrices, 0.0, *ALL)[:3]
        # Compiled code expects torch's strides, which are ours with cuSOLVER. That also leaves a
        # lazy conjugate, without which torch's `pinv` is wrong under a dispatch mode.
        Vh = Vh if A.is_cuda else Vh.mT.contiguous().mT
        return U, S, Vh.conj_physical().conj()
    return A.new_empty(0), (_svdvals if wait else _svdvals_ex)(A, *ALL), A.new_empty(0)


_SUBSET = "int subset_lo=0, int? subset_hi=None"


def _define(op: str, returns: str, **members: Any) -> Callable[..., Any]:
    def from_whole(A: Tensor, _: bool, broadening: float, lo: int, hi: int | None) -> Any:
        count = _size(op, A, lo, hi)
        U, S, Vh, *info = defined(A, False, broadening, *ALL)
        Ut, S, Vh = (x.narrow(dim, lo, count) for x, dim in ((U.mT, -2), (S, -1), (Vh, -2)))
        Ut, S, Vh = (x.clone(memory_format=torch.contiguous_format) for x in (Ut, S, Vh))
        return Ut.mT, S, Vh, *info

    defined = define(
        f"{op}(Tensor A, bool full_matrices=True, float broadening=0.0, {_SUBSET})"
        f" -> (Tensor U, Tensor S, Tensor Vh{returns})",
        Declaration(
            layouts=partial(_layouts, op),
            cuda=cuda.svd,
            cpu=CpuKernel(cpu.svd),
            reference=reference.svd,
            derivative=SvdDerivative,
            formula=from_whole,
            direct=_is_direct,
            example=lambda A: (A, False),
            **members,
        ),
    )
    return defined


def _define_values(op: str, whole: Callable[..., Any], **members: Any) -> Callable[..., Any]:
    def from_whole(A: Tensor, lo: int, hi: int | None) -> Tensor:
        if not is_whole(lo, hi):
            count = _size(op, A, lo, hi)
            return (
                defined(A, *ALL).narrow(-1, lo, count).clone(memory_format=torch.contiguous_format)
            )
        with renamed("svd", op):
            return whole(A, False, 0.0, *ALL)[1]

    defined = define(
        f"{op}(Tensor A, {_SUBSET}) -> Tensor",
        Declaration(
            layouts=lambda **arguments: _layouts(op, **arguments)[1::2],
            results=(VECTOR,),
            cuda=cuda.svdvals,
            cpu=CpuKernel(cpu.svdvals),
            reference=reference.svdvals,
            formula=from_whole,
            direct=_is_direct,
            **members,
        ),
    )
    return defined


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
