"""Whether eig's gradient has kept its digits.

It is a sum of terms as large as V's inverse, which can cancel to nothing but rounding errors. No
condition number tells when: a triangle's values are exact, and the loss decides what cancels.
"""

import math

import torch
from torch import Tensor

from ..._tensors import diagonal, identity_like, value_rounding
from ..lu.op import inv_ex, solve_ex
from ..matmul.op import matmul
from ..shared.constant import constant
from .eigenbasis import Eigenbasis, largest

# With no larger entry in V's inverse, the pairs are those of a matrix within rounding of A.
_NEARLY_NORMAL = 32


def _squares(X: Tensor) -> Tensor:
    return X.real.square().addcmul_(X.imag, X.imag) if X.is_complex() else X.square()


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
    """From the rounding of the rotation's numerators, and the errors of its gaps.

    Those keep their signs: a close pair's two terms share a gap, and cancel whatever its error.
    """
    right, shifts = basis.right_sizes, diagonal(residual).unsqueeze(-1)
    dropped = basis.tied & (rotation == 0)
    noise = basis.quotients(basis.eps * matmul(right.mT, gV.abs()), basis.distances, dropped)
    change = rotation * basis.quotients(shifts - shifts.mT, basis.gaps.detach(), dropped).conj()
    change = matmul(matmul(basis.V.detach(), change.mH), basis.inverse)
    return largest(matmul(matmul(basis.left_sizes.mT, noise), right.mT)) + largest(change)


def is_plain(A: Tensor, V: Tensor, gaps: Tensor) -> Tensor:
    """Whether a matrix is nearly normal and far from ties, so that no estimate can find fault.

    The gaps are infinite on the diagonal. Squares spare the roots of complex magnitudes.
    """
    n, eps = V.shape[-1], torch.finfo(V.dtype).eps
    left = _squares(inv_ex(V).inverse)
    lengths = left.sum(-1)  # The values' condition numbers, squared.
    normal = left.amax((-2, -1)) <= _NEARLY_NORMAL**2
    solvable = lengths.sum(-1) <= eps ** (-4 / 3) / (16 * n)
    # No value's reach exceeds its condition number times ‖A‖_F, which bounds the values too.
    least = lengths * ((2 * value_rounding(n, V.dtype)) ** 2 * _squares(A).sum((-2, -1)))[..., None]
    apart = ((_squares(gaps).amin(-1) > least) & (least >= torch.finfo(V.dtype).tiny)).all(-1)
    return normal & solvable & apart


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
