"""matrix_exp."""

from typing import Any

import torch
from torch import Tensor

from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import CpuKernel, Declaration, Replacement
from ..._runtime.registry import define
from ..._tensors import Layout, contiguous, promoted, working_dtype
from ..shared.failures import has_numbers, masked
from ..shared.sizes import split_size
from . import cpu, cuda, reference


def matrix_exp(A: Tensor) -> Tensor:
    """The exponential of any square matrix. It never waits, and NaN or Inf in `A` gives NaN."""
    return _matrix_exp(A)


def _layouts(A: Tensor) -> tuple[Layout]:
    checks.square("matrix_exp", "A", A)
    return (contiguous(A.shape, working_dtype(A)),)


def _frechet(A: Tensor, X: Tensor, E: Tensor) -> Tensor:
    """The derivative along E is the upper right block of exp [A E; 0 A]. See Mathias, "A chain
    rule for matrix functions and applications", 1996.

    E is scaled to a small norm first, so that it adds no squarings.
    """
    n, ok = A.shape[-1], has_numbers(X)
    A, E = masked(promoted(A), ok), masked(promoted(E), ok)
    if not E.numel():
        return E
    E, size = split_size(E)
    top, bottom = torch.cat([A, E / n], -1), torch.cat([torch.zeros_like(A), A], -1)
    return matrix_exp(torch.cat([top, bottom], -2)).narrow(-2, 0, n).narrow(-1, n, n) * n * size


class MatrixExpDerivative(Derivative):
    covers = staticmethod(lambda A: A.shape[-1] != 1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        save(ctx, inputs[0], output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor]:
        A, X = ctx.saved_tensors
        return (_frechet(A.mH, X, grad),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> Tensor:
        return _frechet(saved[0], saved[1], dA)


def _of_numbers(A: Tensor) -> Tensor:
    """A squaring doubles the error, which the scalar function does without."""
    _layouts(A)
    finite = A.isfinite()
    return promoted(A).where(finite, 0).exp().where(finite, torch.nan)


def _for_torch(wait: bool, A: Tensor) -> Tensor | None:
    served = A.dim() > 1 and A.numel() and A.shape[-1] > 1
    return _matrix_exp(A) if served else None


_matrix_exp = define(
    "matrix_exp(Tensor A) -> Tensor",
    Declaration(
        layouts=_layouts,
        cuda=cuda.matrix_exp,
        cpu=CpuKernel(cpu.matrix_exp),
        reference=reference.matrix_exp,
        derivative=MatrixExpDerivative,
        formula=_of_numbers,
        direct=MatrixExpDerivative.covers,
        replaces=Replacement("linalg_matrix_exp.default", _for_torch, with_derivative=False),
    ),
)
