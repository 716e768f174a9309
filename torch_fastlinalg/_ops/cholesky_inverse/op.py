"""cholesky_inverse. It reads one triangle, so the gradient of the other is zero."""

from typing import Any

from torch import Tensor

from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import CpuKernel, Declaration, Replacement
from ..._runtime.registry import define
from ..._tensors import Layout, column_major, working_dtype
from ..matmul.op import matmul
from ..shared.failures import has_numbers, masked, or_identity
from ..triangular.op import factor_gradient, matrix_tangent
from . import cpu, cuda, reference


def cholesky_inverse(L: Tensor, upper: bool = False) -> Tensor:
    """The inverse of `A`, given its Cholesky factor."""
    return _cholesky_inverse(L, upper)


def _layouts(L: Tensor, **_: object) -> tuple[Layout]:
    checks.square("cholesky_inverse", "L", L)
    return (column_major(L.shape, working_dtype(L)),)


def _gradient(L: Tensor, X: Tensor, grad: Tensor, upper: bool) -> Tensor:
    ok = has_numbers(X)
    L, X = or_identity(L, ok), masked(X, ok)
    return factor_gradient(L, upper, -matmul(X, matmul(masked(grad, ok), X)))


class CholeskyInverseDerivative(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        L, ctx.upper = inputs
        save(ctx, L, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor]:
        return (_backward(*ctx.saved_tensors, grad, ctx.upper),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dL: Tensor) -> Tensor:
        L, X = saved
        return -masked(matmul(X, matmul(matrix_tangent(L, ctx.upper, dL), X)), has_numbers(X))


# torch gives the unread triangle a gradient, so its own formula stays.
def _for_torch(_: bool, L: Tensor, upper: bool = False) -> Tensor:
    return cholesky_inverse(L, upper)


_cholesky_inverse = define(
    "cholesky_inverse(Tensor L, bool upper=False) -> Tensor",
    Declaration(
        layouts=_layouts,
        cuda=cuda.cholesky_inverse,
        cpu=CpuKernel(cpu.cholesky_inverse),
        reference=reference.cholesky_inverse,
        derivative=CholeskyInverseDerivative,
        replaces=Replacement("cholesky_inverse", _for_torch, with_derivative=False),
    ),
)
_backward = define(
    "_cholesky_inverse_backward(Tensor L, Tensor X, Tensor grad, bool upper) -> Tensor",
    Declaration(
        layouts=_layouts,
        cuda=cuda.cholesky_inverse_backward,
        formula=_gradient,
        fused=True,
    ),
)
