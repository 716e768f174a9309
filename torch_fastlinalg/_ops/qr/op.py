"""qr and geqrf."""

from typing import Any, NamedTuple

from torch import Tensor

from ..._runtime import checks
from ..._runtime.declaration import (
    BASIS,
    MATRIX,
    VECTOR,
    CpuKernel,
    Declaration,
    Replacement,
)
from ..._runtime.registry import define
from ..._tensors import (
    Layout,
    column_major,
    contiguous,
    working_dtype,
)
from . import cpu, cuda, reference
from .derivatives import GeqrfDerivative, QrDerivative


class Qr(NamedTuple):
    Q: Tensor
    R: Tensor


class Geqrf(NamedTuple):
    a: Tensor
    tau: Tensor


def qr(A: Tensor, mode: str = "reduced") -> Qr:
    """`A = Q R` with LAPACK's signs. `mode` is "reduced", "complete", or "r" for an empty `Q`."""
    return Qr(*_qr(A, mode))


def geqrf(A: Tensor) -> Geqrf:
    """`R` and the reflectors of `Q`, as `torch.ormqr` takes them. It has no derivative."""
    return Geqrf(*_geqrf(A))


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


def _for_torch(_: bool, A: Tensor, mode: str = "reduced") -> Any:
    return _qr(A, mode)


def _has_torchs_gradient(A: Tensor, mode: str = "reduced") -> bool:
    return not A.requires_grad or (mode == "reduced" and A.dim() > 1 and A.shape[-2] >= A.shape[-1])


_qr = define(
    'qr(Tensor A, str mode="reduced") -> (Tensor Q, Tensor R)',
    Declaration(
        layouts=_layouts,
        results=(BASIS._replace(present=lambda mode, **_: mode != "r"), MATRIX),
        cuda=cuda.qr,
        cpu=CpuKernel(cpu.qr),
        reference=reference.qr,
        derivative=QrDerivative,
        replaces=Replacement("linalg_qr", _for_torch, covers=_has_torchs_gradient),
    ),
)
_geqrf = define(
    "geqrf(Tensor A) -> (Tensor a, Tensor tau)",
    Declaration(
        layouts=_packed_layouts,
        results=(MATRIX, VECTOR),
        cuda=cuda.geqrf,
        cpu=CpuKernel(cpu.geqrf),
        reference=reference.geqrf,
        derivative=GeqrfDerivative,
    ),
)
