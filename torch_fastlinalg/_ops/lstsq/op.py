"""lstsq. Its derivatives are those of pinv(A) B, with each matrix's rank held fixed."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import argument_error
from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import MATRIX, CpuKernel, Declaration, Operand, Replacement, Result
from ..._runtime.registry import define
from ..._runtime.replay import resolved
from ..._tensors import Layout, are_vectors, column_major, contiguous, promoted, working_dtype
from ..matmul.op import matmul, product_unless_failed
from ..shared.failures import has_numbers, masked, succeeded
from ..shared.sizes import split_size
from ..svd.op import SVD_LIMIT
from . import cpu, cuda, reference
from .pinv import of_rank
from .rank import check_tolerances
from .truncation import lacks_rank, through_truncation


class Lstsq(NamedTuple):
    solution: Tensor
    rank: Tensor
    info: Tensor


def lstsq(A: Tensor, B: Tensor, rcond: float | None = None) -> Lstsq:
    """The `X` of least norm that minimises `‖A X - B‖`, for any shape and rank. It never waits.

    A matrix that has full rank with its columns scaled to unit length is solved by QR. Any other
    loses its singular values up to max(m, n) eps times the largest. With `rcond`, every matrix
    loses those up to that fraction. `B` may hold vectors, as in `solve`.
    """
    if are_vectors(A, B):
        X, rank, info = _lstsq(A, B.unsqueeze(-1), rcond, True)
        return Lstsq(X.squeeze(-1), rank, info)
    return Lstsq(*_lstsq(A, B, rcond, True))


def _layouts(A: Tensor, B: Tensor, rcond: float | None, strict: bool) -> tuple[Layout, ...]:
    rows, columns, _ = checks.rectangular("lstsq", A, SVD_LIMIT if strict else checks.LIMIT, False)
    checks.matrices("lstsq", "B", B)
    if B.shape[-2] != rows:
        shapes = f"got shapes {tuple(B.shape)} and {tuple(A.shape)}"
        raise argument_error("lstsq", f"B must have as many rows as A, {shapes}")
    checks.column_count("lstsq", B.shape[-1])
    check_tolerances("lstsq", rcond=rcond)
    shape = (*checks.common_batch("lstsq", "A and B", A, B), columns, B.shape[-1])
    numbers = (contiguous(A.shape[:-2], dtype) for dtype in (torch.int64, torch.int32))
    return column_major(shape, working_dtype(A)), *numbers


class _Fit:
    """The parts of a solved problem, with zeros for one that failed.

    The residual is multiplied by what takes P to its `unit` size.
    """

    def __init__(self, A: Tensor, B: Tensor, X: Tensor, rank: Tensor) -> None:
        P = of_rank(A, rank)
        self.ok, factored = has_numbers(X), succeeded(P)
        self.A, self.P, self.X = (
            masked(promoted(A), factored),
            masked(P, factored),
            masked(X, self.ok),
        )
        self.rank, (self.unit, size) = rank, split_size(self.P)
        residual = masked(promoted(B), self.ok) - matmul(self.A, self.X)
        self.residual = size * residual.where(lacks_rank(rank, A.shape[-2]), 0)

    def in_kernel(self, Y: Tensor) -> Tensor:
        part = Y - matmul(self.P, matmul(self.A, Y))
        return part.where(lacks_rank(self.rank, self.A.shape[-1]), 0)


class LstsqDerivative(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(*output[1:])
        save(ctx, *inputs[:2], *output[:2])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, Tensor | None]:
        if grad is None:
            return None, None
        fit = _Fit(*ctx.saved_tensors)
        A, P, X, grad = fit.A, fit.P, fit.X, masked(grad, fit.ok)
        gB = matmul(P.mH, grad)
        if not ctx.wanted[0]:
            return None, gB
        left = torch.cat([-gB, fit.residual, matmul(P.mH, X)], -1)
        right = torch.cat([X, matmul(fit.unit, gB), fit.in_kernel(grad)], -1)
        gA = product_unless_failed(left, right.mH, fit.ok, A.shape)
        return through_truncation(A, fit.rank, gA), gB

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor | None, dB: Tensor | None) -> Any:
        fit = _Fit(*saved)
        P, X = fit.P, fit.X
        dX = torch.zeros_like(X) if dB is None else matmul(P, dB)
        if dA is not None:
            dA = through_truncation(fit.A, fit.rank, promoted(dA))
            change = matmul(fit.unit.mH, matmul(dA.mH, fit.residual)) - matmul(dA, X)
            dX = dX + matmul(P, change) + fit.in_kernel(matmul(dA.mH, matmul(P.mH, X)))
        return masked(dX, fit.ok), None, None


def _gels_layouts(B: Tensor, X: Tensor, **_: Tensor) -> tuple[Layout, Layout]:
    batch, real = X.shape[:-2], X.dtype.to_real()
    return column_major((*batch, *B.shape[-2:]), X.dtype), contiguous((*batch, B.shape[-1]), real)


def _gels_results(A: Tensor, B: Tensor, X: Tensor) -> tuple[Tensor, Tensor]:
    padded = torch.nn.functional.pad(X.mT, (0, B.shape[-2] - X.shape[-2])).mT
    return padded, (resolved(B) - matmul(A, X)).abs().square().sum(-2)


def _for_torch(
    wait: bool, A: Tensor, B: Tensor, rcond: float | None = None, driver: str | None = None
) -> Any:
    """On CUDA torch has only gels, which takes the rank to be full and ignores `rcond`."""
    is_gels = driver == "gels" or (driver is None and A.is_cuda)
    if not (is_gels and A.dim() > 1 and A.numel() and B.numel()):
        return None
    vectors, (rows, columns) = are_vectors(A, B), A.shape[-2:]
    if A.dim() != B.dim() + vectors:
        return None
    B = B.unsqueeze(-1) if vectors else B
    X, rank, _ = _lstsq(A, B, None, False)
    residuals, no_values = (A.new_empty(0, dtype=X.dtype.to_real()) for _ in range(2))
    if rows > columns:
        X, residuals = _as_gels_leaves_it(A, B, X)
        X = X.narrow(-2, 0, columns)
    if wait:  # A zero pivot or NaN gets torch's own outcome.
        checks.check_info("lstsq", rank < min(rows, columns), str)
    return X.squeeze(-1) if vectors else X, residuals, rank.new_empty(0), no_values


# torch solves in place of B, and compiled code expects those strides. It also sums the residuals.
_as_gels_leaves_it = define(
    "_as_gels_leaves_it(Tensor A, Tensor B, Tensor X) -> (Tensor padded, Tensor residuals)",
    Declaration(
        layouts=_gels_layouts, cuda=cuda.as_gels_leaves_it, formula=_gels_results, fused=True
    ),
)
_OF_A = Result(0, batch_of="A")
_lstsq = define(
    "lstsq(Tensor A, Tensor B, float? rcond=None, bool strict=True)"
    " -> (Tensor solution, Tensor rank, Tensor info)",
    Declaration(
        layouts=_layouts,
        results=(MATRIX, _OF_A, _OF_A),
        operands={"B": Operand(may_be_empty=True)},
        cuda=cuda.lstsq,
        cpu=CpuKernel(cpu.lstsq, cpu.supports),
        reference=reference.lstsq,
        derivative=LstsqDerivative,
        replaces=Replacement("linalg_lstsq.default", _for_torch, with_derivative=False),
        example=lambda A: (A, A.new_empty(*A.shape[:-1], 1)),
    ),
)
