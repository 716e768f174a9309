"""eig, eig_ex and eigvals."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import renamed
from ..._runtime import checks
from ..._runtime.declaration import (
    MATRIX,
    NUMBER,
    VECTOR,
    CpuKernel,
    Declaration,
    Failure,
    Replacement,
    fits_lanes,
)
from ..._runtime.registry import define
from ..._tensors import Layout, column_major, contiguous, working_dtype
from . import cpu, cuda, reference
from .derivatives import EigDerivative

_CAUSES = {
    1: "input tensor should not contain infs or NaNs",
    2: "no accurate result: the eigenvalues overflow, or the algorithm failed to converge",
}


class Eig(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EigEx(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor
    info: Tensor


def eig(A: Tensor) -> Eig:
    """`A V = V diag(w)` for any square matrix. Both are complex, and `w` is in no order.

    Waits for the device and raises `torch.linalg.LinAlgError` if a matrix fails.
    """
    return Eig(*_eig(A))


def eig_ex(A: Tensor) -> EigEx:
    """`eig` that never raises, and up to n = 32 never waits. Failure is as in `eigh_ex`."""
    return EigEx(*_eig_ex(A))


def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of `eig`, with no vector work unless a derivative needs it."""
    return _eigvals(A)


def _layouts(op: str, A: Tensor) -> tuple[Layout, ...]:
    checks.square(op, "A", A)
    dtype = torch.promote_types(working_dtype(A), torch.complex64)
    info = contiguous(A.shape[:-2], torch.int32)
    return contiguous(A.shape[:-1], dtype), column_major(A.shape, dtype), info


def _eig_for_torch(wait: bool, A: Tensor) -> Any:
    if not (A.numel() and fits_lanes(A=A)):
        return None
    w, V = (_eig if wait else _eig_ex)(A)[:2]
    return w, V.contiguous() if A.is_cuda else V  # Compiled code expects these strides.


def _eigvals_for_torch(wait: bool, A: Tensor) -> Any:
    return (_eigvals if wait else _eigvals_ex)(A) if A.numel() and fits_lanes(A=A) else None


def _define(op: str, returns: str, **members: Any) -> Callable[..., Any]:
    return define(
        f"{op}(Tensor A) -> (Tensor eigenvalues, Tensor eigenvectors{returns})",
        Declaration(
            layouts=partial(_layouts, op),
            cuda=cuda.eig,
            cuda_supports=fits_lanes,
            cpu=CpuKernel(cpu.eig),
            reference=reference.eig,
            derivative=EigDerivative,
            **members,
        ),
    )


def _define_values(op: str, whole: Callable[..., Any], **members: Any) -> Callable[..., Any]:
    def from_whole(A: Tensor) -> Tensor:
        with renamed("eig", op):
            return whole(A)[0]

    return define(
        f"{op}(Tensor A) -> Tensor",
        Declaration(
            layouts=lambda A: _layouts(op, A)[::2],
            results=(VECTOR,),
            cuda=cuda.eig,
            cuda_supports=fits_lanes,
            cpu=CpuKernel(cpu.eig),
            reference=reference.eigvals,
            formula=from_whole,
            **members,
        ),
    )


_FAILURE = Failure(_CAUSES.__getitem__)
_replacement = partial(Replacement, with_derivative=False, picks_signs=True)
_eig = _define("eig", "", results=(VECTOR, MATRIX), failure=_FAILURE)
_eig_ex = _define(
    "eig_ex",
    ", Tensor info",
    results=(VECTOR, MATRIX, NUMBER),
    replaces=_replacement("linalg_eig", _eig_for_torch),
)
_eigvals = _define_values("eigvals", _eig, failure=_FAILURE)
_eigvals_ex = _define_values(
    "_eigvals_ex", _eig_ex, replaces=_replacement("_linalg_eigvals", _eigvals_for_torch)
)
