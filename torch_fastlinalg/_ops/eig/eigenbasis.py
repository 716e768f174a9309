"""What the derivatives of eig need to know of its pairs. Values are rows here."""

import torch
from torch import Tensor

from ..._tensors import identity_like, value_rounding
from ..lu.op import inv_ex, solve_ex
from ..matmul.op import matmul
from ..shared import ties
from ..shared.constant import constant
from ..shared.failures import masked, or_distinct, or_identity, succeeded


def anywhere(condition: Tensor) -> Tensor:
    return condition.any((-2, -1), keepdim=True)


def largest(X: Tensor) -> Tensor:
    return X.abs().amax((-2, -1), keepdim=True)


class Eigenbasis:
    """The identity for a failed matrix. Only `V`, `invertible` and `gaps` have derivatives."""

    def __init__(self, A: Tensor, w: Tensor, V: Tensor) -> None:
        self.ok = ok = succeeded(V)
        w, self.V = or_distinct(w.unsqueeze(-2), ok), or_identity(V, ok)
        self.gaps, self.apart = w - w.mT, identity_like(self.V.real) == 0
        self.A, self.w = masked(A.detach(), ok), w.detach()
        self.eps, self.rounding = torch.finfo(w.dtype).eps, value_rounding(w.shape[-1], w.dtype)
        self.tolerance = self.eps ** (1 / 3)  # The relative error from which a gradient is NaN.
        self.inverse = inv_ex(self.V.detach()).inverse
        self.right_sizes, self.left_sizes = right, left = self.V.detach().abs(), self.inverse.abs()

        # Each value's condition number, in a form that does not see the units of the rows.
        self.condition = (left * right.mT).sum(-1, keepdim=True)
        self.dependent = anywhere(~(self.condition * self.eps < self.tolerance))
        # A product by the inverse would lose twice as many digits as a solve by this.
        self.invertible = or_identity(self.V, ~self.dependent)

        # How far a relative change of A's entries moves each eigenvalue, and then each pair.
        reach = (left.mT * matmul(self.A.abs().to(right.dtype), right)).sum(-2, keepdim=True)
        reach, self.distances = reach + reach.mT, self.gaps.detach().abs()
        self.tied = self.apart & (self.distances <= self.rounding * reach.maximum(largest(self.w)))
        self.unresolved = self.apart & (self.distances <= 2 * self.eps * reach)

    def defective(self) -> Tensor:
        """The values that are tied with another whose vector is parallel."""
        cosines = matmul(self.V.detach().mH, self.V.detach()).abs()
        return (self.tied & (cosines >= 1 - self.rounding)).any(-2, keepdim=True)

    def residual(self) -> Tensor:
        """V⁻¹ A V − diag(w)."""
        V = self.V.detach()
        return solve_ex(self.invertible.detach(), matmul(self.A.to(V.dtype), V) - V * self.w).result

    def is_quiet(self, numerator: Tensor, size: Tensor) -> Tensor:
        return constant(numerator).abs() <= ties.QUIET * self.rounding * size

    def quotients(self, X: Tensor, gaps: Tensor, dropped: Tensor) -> Tensor:
        among = self.apart & ~dropped
        return X.where(among, 0) / gaps.where(among, 1)
