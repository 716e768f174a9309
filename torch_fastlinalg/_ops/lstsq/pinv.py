"""pinv. For its derivative see Golub and Pereyra, "The differentiation of pseudo-inverses and
nonlinear least squares problems whose variables separate", 1973."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._errors import argument_error, renamed
from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import MATRIX, NUMBER, CpuKernel, Declaration, Operand, Replacement
from ..._runtime.registry import define
from ..._tensors import (
    Layout,
    broadcast_shapes,
    contiguous,
    default_tolerance,
    hermitian_from_lower,
    promoted,
    working_dtype,
)
from ..matmul.op import matmul
from ..shared.failures import masked, succeeded
from ..shared.sizes import split_size
from ..svd.op import SVD_LIMIT, svdvals_ex
from . import cpu, cuda, reference
from .rank import check_tolerances
from .truncation import lacks_rank, through_truncation

_Tolerance = float | Tensor | None


def pinv(
    A: Tensor, *, atol: _Tolerance = None, rtol: _Tolerance = None, hermitian: bool = False
) -> Tensor:
    """The pseudo-inverse, without the singular values up to `atol`, or `rtol` times the largest.

    The defaults are torch's. It never waits, and NaN or Inf in `A` gives NaN.
    """
    if not (isinstance(atol, Tensor) or isinstance(rtol, Tensor)):
        return _pinv(A, atol, rtol, hermitian)
    _layouts("pinv", A, None, None, hermitian)
    return _with_rank(A, _rank(A.detach(), atol, rtol, hermitian), 0.0, 0.0, hermitian)[0]


def of_rank(A: Tensor, rank: Tensor) -> Tensor:
    return _with_rank(A, rank, 0.0, 0.0, False)[0]


def _rank(A: Tensor, atol: _Tolerance, rtol: _Tolerance, hermitian: bool) -> Tensor:
    if any(isinstance(x, Tensor) and x.is_complex() for x in (atol, rtol)):
        raise argument_error("pinv", "atol and rtol must be real")
    S = svdvals_ex(hermitian_from_lower(A) if hermitian else A)
    absolute = torch.as_tensor(0 if atol is None else atol, dtype=S.dtype, device=S.device)
    if rtol is None:
        rtol = (absolute <= 0).to(S.dtype) * default_tolerance(max(A.shape[-2:]), S.dtype)
    relative = rtol.unsqueeze(-1) if isinstance(rtol, Tensor) else rtol
    return ((absolute.unsqueeze(-1) < S) & (relative * S[..., :1] < S)).sum(-1)


def _layouts(
    op: str,
    A: Tensor,
    atol: float | None,
    rtol: float | None,
    hermitian: bool,
    rank: Tensor | None = None,
) -> tuple[Layout, ...]:
    rows, columns, _ = checks.rectangular(op, A, SVD_LIMIT, False)
    if hermitian:
        checks.square(op, "A", A)
    check_tolerances(op, atol=atol, rtol=rtol)
    if rank is not None and (rank.dtype, rank.device) != (torch.int64, A.device):
        raise argument_error(op, "rank must be int64, and on the device of A")
    batch = broadcast_shapes(A.shape[:-2], () if rank is None else rank.shape)
    numbers = (contiguous(batch, dtype) for dtype in (torch.int64, torch.int32))
    return contiguous((*batch, columns, rows), working_dtype(A)), *numbers


def _at_constant_rank(A: Tensor, P: Tensor, rank: Tensor, E: Tensor) -> Tensor:
    """P's change for a change E of A. No product has the longer side twice."""
    rows, columns = A.shape[-2:]
    if rows < columns:
        return _at_constant_rank(A.mH, P.mH, rank, E.mH).mH
    unit, size = split_size(P)  # P Pᴴ could leave the range.
    E = E * size
    inner = matmul(unit, E)
    beyond_range = matmul(matmul(unit, unit.mH), E.mH)
    beyond_range = beyond_range - matmul(matmul(beyond_range, A), P)
    in_kernel = inner.mH - matmul(matmul(P, A), inner.mH)
    square = in_kernel.where(lacks_rank(rank, columns), 0) - inner
    return (matmul(square, unit) + beyond_range.where(lacks_rank(rank, rows), 0)) * size


class PinvDerivative(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.hermitian = inputs[-1]
        ctx.mark_non_differentiable(*output[1:])
        save(ctx, inputs[0], *output[:2])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None]:
        if grad is None:
            return (None,)
        A, P, rank, E = _without_failures(ctx, ctx.saved_tensors, grad.mH)
        return (through_truncation(A, rank, _at_constant_rank(A, P, rank, E).mH),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor, *_: None) -> Any:
        A, P, rank, E = _without_failures(ctx, saved, promoted(dA))
        return _at_constant_rank(A, P, rank, through_truncation(A, rank, E)), None, None


def _without_failures(ctx: Any, saved: list[Tensor], E: Tensor) -> tuple[Tensor, ...]:
    A, P, rank = saved
    A, ok = promoted(hermitian_from_lower(A) if ctx.hermitian else A), succeeded(P)
    return masked(A, ok), masked(P, ok), rank, masked(E, ok)


def _from_ranked(A: Tensor, *options: Any) -> Tensor:
    with renamed("_pinv_with_rank", "pinv"):
        return _with_rank(A, None, *options)[0]


def _for_torch(
    wait: bool, A: Tensor, atol: Any = None, rtol: Any = None, hermitian: bool = False
) -> Tensor | None:
    """What is left to torch runs on our SVD or eigh."""
    if atol is not None or rtol is not None or A.dim() < 2 or not A.numel():
        return None
    if not cuda.is_fused(A.shape, A.dtype):
        return None
    P, _, info = _with_rank(A, None, None, None, hermitian)
    if wait:
        checks.check_info("pinv", info, str)
    return P


_OPTIONS = "float? atol=None, float? rtol=None, bool hermitian=False"
_pinv = define(
    f"pinv(Tensor A, {_OPTIONS}) -> Tensor",
    Declaration(
        layouts=partial(_layouts, "pinv"),
        cuda=cuda.pinv,
        cpu=CpuKernel(cpu.pinv),
        reference=reference.pinv,
        formula=_from_ranked,
        replaces=Replacement("linalg_pinv.atol_rtol_tensor", _for_torch, with_derivative=False),
    ),
)
# A matrix keeps no more values than a given rank.
_with_rank = define(
    f"_pinv_with_rank(Tensor A, Tensor? rank, {_OPTIONS}) -> (Tensor, Tensor, Tensor)",
    Declaration(
        layouts=partial(_layouts, "_pinv_with_rank"),
        results=(MATRIX, NUMBER, NUMBER),
        operands={"rank": Operand(0, floating=False)},
        cuda=cuda.pinv,
        cpu=CpuKernel(cpu.pinv),
        reference=reference.pinv,
        derivative=PinvDerivative,
    ),
)
