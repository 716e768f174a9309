"""svd, svd_ex and svdvals."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._backends import aten_qr
from .._backends.native import svd as native
from .._errors import renamed
from .._plan import SMALL
from .._tensors import Layout, column_major, contiguous, working_dtype
from . import checks
from .declaration import Replacement
from .registry import define
from .svd_derivatives import Svd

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


def _check_info(op: str, results: list[Tensor], *_: object) -> None:
    checks.raise_if_failed(op, results[-1], _CAUSES.__getitem__)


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
    if driver is not None:
        return None
    if compute_uv:
        U, S, Vh = (svd if wait else svd_ex)(A, full_matrices)[:3]
        # Compiled code expects torch's strides, which are ours with cuSOLVER.
        return U, S, Vh if A.is_cuda else Vh.mT.contiguous().mT
    return A.new_empty(0), (svdvals if wait else _svdvals_ex)(A), A.new_empty(0)


svd = _define("svd", "", check_info=partial(_check_info, "svd"))
svd_ex = _define(
    "svd_ex", ", Tensor info", replaces=Replacement("_linalg_svd", _for_torch, picks_signs=True)
)
svdvals = _define_values("svdvals", svd, check_info=partial(_check_info, "svdvals"))
_svdvals_ex = _define_values("_svdvals_ex", svd_ex)
