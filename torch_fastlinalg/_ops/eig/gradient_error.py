"""Whether eig's gradient has kept its digits.

It is a sum of terms as large as V's inverse, which can cancel to nothing but rounding errors. No
condition number tells when: a triangle's values are exact, and the loss decides what cancels.
"""

import math

from torch import Tensor

from ..._tensors import diagonal, identity_like
from ..lu.op import solve_ex
from ..matmul.op import matmul
from ..shared.constant import constant
from .eigenbasis import Eigenbasis, largest

# With no larger entry in V's inverse, the pairs are those of a matrix within rounding of A.
_NEARLY_NORMAL = 32


def _of_solve(basis: Eigenbasis, B: Tensor, X: Tensor) -> Tensor:
    """A step of iterative refinement, and what B's rounding can do."""
    system = basis.invertible.detach().mH
    step = solve_ex(system, matmul(system, X) - B).result
    return largest(step) + basis.eps * largest(matmul(basis.left_sizes.mT, B.abs()))


def _of_values(basis: Eigenbasis, residual: Tensor, gw: Tensor) -> Tensor:
    """The first-order change that would remove the residual.

    The slope to the nearest value that is read stands for the loss's second derivative.
    """
    V, gaps, rises = basis.V.detach(), basis.gaps.detach(), (gw - gw.mT).conj()
    distances = basis.distances.where((gaps != 0) & (gw != 0) & (gw.mT != 0), math.inf)
    nearest = distances.isfinite() & (distances == distances.amin(-1, keepdim=True))
    along = basis.quotients(diagonal(residual).unsqueeze(-1), gaps, ~nearest) * rises
    along = along.sum(-1, keepdim=True) / nearest.sum(-1, keepdim=True).clamp(min=1)
    change = basis.quotients(residual, gaps, gaps == 0) * rises + along * identity_like(V)
    return largest(matmul(matmul(V, change), basis.inverse))


def _of_vectors(basis: Eigenbasis, residual: Tensor, gV: Tensor, rotation: Tensor) -> Tensor:
    """From the rounding of the rotation's numerators, and the errors of its gaps."""
    right, shifts = basis.right_sizes, diagonal(residual).unsqueeze(-1)
    noise = basis.eps * matmul(right.mT, gV.abs()) + (rotation * (shifts - shifts.mT)).abs()
    noise = basis.quotients(noise, basis.distances, basis.tied & (rotation == 0))
    return largest(matmul(matmul(basis.left_sizes.mT, noise), right.mT))


def is_accurate(
    basis: Eigenbasis, gradient: Tensor, B: Tensor, gw: Tensor, *of_vectors: Tensor
) -> Tensor:
    """The gradient solves Vᴴ X = B. `of_vectors` is their cotangent and its rotation, if read."""
    residual, gradient = basis.residual(), constant(gradient)
    error = _of_values(basis, residual, constant(gw))
    if of_vectors:
        error = error + _of_vectors(basis, residual, *map(constant, of_vectors))
    error = error.where(largest(basis.left_sizes) > _NEARLY_NORMAL, 0)
    error = error + _of_solve(basis, constant(B), gradient)
    return ~basis.dependent & (error <= basis.tolerance * largest(gradient))
