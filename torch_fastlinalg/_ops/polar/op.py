"""polar, whose derivatives divide by sums of singular values and never by their gaps.

See Gawlik and Leok, "Iterative computation of the Fréchet derivative of the polar decomposition",
2017.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import argument_error
from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import MATRIX, NUMBER, CpuKernel, Declaration
from ..._runtime.plan import is_roomy
from ..._runtime.registry import define
from ..._tensors import Layout, column_major, contiguous, hermitian_part, working_dtype
from ..matmul.op import matmul
from ..shared.failures import masked, or_identity, succeeded
from ..svd.op import SVD_LIMIT
from . import cpu, cuda, reference
from .sylvester import Equations


class Polar(NamedTuple):
    U: Tensor
    H: Tensor
    info: Tensor


def polar(A: Tensor, *, special: bool = False, side: str = "right") -> Polar:
    """`A = U H`, where `U` is the nearest matrix with orthonormal columns, or rows if `A` is wide.

    `special` asks a real square `A` for the nearest rotation, and the `side` "left" for `A = H U`.
    Failure is as in `eigh_ex`.
    """
    return Polar(*_polar(A, special, side))


def _is_right(side: str, **_: Any) -> bool:
    return side == "right"


def _by_adjoint(A: Tensor, special: bool, side: str) -> tuple[Tensor, ...]:
    _layouts(A, special, side)
    U, H, info = _polar(A.mH, special, "right")
    return U.conj().clone().mT, H, info


def _layouts(A: Tensor, special: bool, side: str) -> tuple[Layout, ...]:
    rows, columns, _ = checks.rectangular("polar", A, SVD_LIMIT, False)
    checks.one_of("polar", "side", side, ("right", "left"))
    n, lines = (columns, "columns") if side == "right" else (rows, "rows")
    if isinstance(n, int) and n > checks.LIMIT:
        raise argument_error("polar", f"A has {n} {lines}, above the limit of {checks.LIMIT} for H")
    if special and (A.is_complex() or rows != columns):
        got = f"got {A.dtype} of shape {tuple(A.shape)}"
        raise argument_error("polar", f"special needs real square matrices, {got}")
    batch, dtype = A.shape[:-2], working_dtype(A)
    U = (column_major if side == "right" else contiguous)(A.shape, dtype)
    return U, column_major((*batch, n, n), dtype), contiguous(batch, torch.int32)


class _Factors:
    """U and the shorter side's H, with harmless stand-ins for the matrices that failed.

    A wide matrix is K U with K = U H Uᴴ, so its adjoint has the factors Uᴴ and K.
    """

    def __init__(self, U: Tensor, H: Tensor) -> None:
        self.ok, self.wide = succeeded(U), U.shape[-2] < U.shape[-1]
        self.U, H = masked(U, self.ok), masked(H, self.ok)
        if self.wide:
            H = hermitian_part(matmul(self.U, matmul(H, self.U.mH)))
        self._equations = Equations.of(or_identity(H, self.ok))

    def rotation(self, X: Tensor) -> Tensor:
        """The derivative of U along X. It is its own adjoint."""
        U, X = (self.U.mH, X.mH) if self.wide else (self.U, X)
        inside = matmul(U.mH, X)
        dU = matmul(U, self._equations.solve("skew", inside, X))
        if U.shape[-2] > U.shape[-1]:
            dU = dU + self._equations.solve("right", X - matmul(U, inside), X)
        return dU.mH.clone() if self.wide else dU

    def _weighed(self, X: Tensor) -> Tensor:
        """2 s[i] / (s[i] + s[j]) times X, in the singular basis. That is bounded at any rank."""
        return X + self._equations.solve("commutator", X, X)

    def stretch(self, dA: Tensor) -> Tensor:
        """The derivative of H along dA."""
        U = self.U
        if not self.wide:
            return hermitian_part(self._weighed(matmul(U.mH, dA)))
        inside = matmul(dA, U.mH)
        return hermitian_part(matmul(U.mH, 2 * dA + matmul(self._weighed(inside) - 2 * inside, U)))

    def stretch_adjoint(self, gH: Tensor) -> Tensor:
        U, gH = self.U, hermitian_part(gH)
        if not self.wide:
            return matmul(U, self._weighed(gH))
        image = matmul(U, gH)
        inside = matmul(image, U.mH)
        return 2 * image + matmul(self._weighed(inside) - 2 * inside, U)


def _gradient(U: Tensor, H: Tensor, gU: Tensor | None, gH: Tensor | None) -> Tensor:
    if not U.numel():
        return torch.zeros_like(U)
    factors = _Factors(U, H)
    parts = (factors.rotation, gU), (factors.stretch_adjoint, gH)
    first, *rest = (through(masked(g, factors.ok)) for through, g in parts if g is not None)
    return sum(rest, first)


class PolarDerivative(Derivative):
    covers = staticmethod(_is_right)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        save(ctx, *output[:2])

    @staticmethod
    def backward(ctx: Any, gU: Tensor | None, gH: Tensor | None, _: None) -> tuple[Tensor | None]:
        return (None if gU is None and gH is None else _backward(*ctx.saved_tensors, gU, gH),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor, Tensor, None]:
        U, H = saved
        if not U.numel():
            return torch.zeros_like(U), torch.zeros_like(H), None
        factors = _Factors(U, H)
        dA = masked(dA.to(U.dtype), factors.ok)
        return factors.rotation(dA), factors.stretch(dA), None


_polar = define(
    'polar(Tensor A, bool special=False, str side="right") -> (Tensor U, Tensor H, Tensor info)',
    Declaration(
        layouts=_layouts,
        results=(MATRIX, MATRIX, NUMBER),
        cuda=cuda.polar,
        cpu=CpuKernel(cpu.polar),
        reference=reference.polar,
        derivative=PolarDerivative,
        formula=_by_adjoint,
        direct=_is_right,
    ),
)
_backward = define(
    "_polar_backward(Tensor U, Tensor H, Tensor? gU, Tensor? gH) -> Tensor",
    Declaration(
        layouts=lambda U, **_: (contiguous(U.shape, U.dtype),),
        cuda=cuda.polar_backward,
        cuda_supports=lambda U, **_: U.shape[-1] <= U.shape[-2] and is_roomy(U.shape, U.dtype),
        formula=_gradient,
        fused=True,
    ),
)
