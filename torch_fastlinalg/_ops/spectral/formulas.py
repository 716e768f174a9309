"""V f(w) Vᴴ and its first two derivatives, from a table of f. All are right at equal eigenvalues.

The formulas are Daleckii and Krein's: see Bhatia, "Matrix Analysis", chapter V.
"""

import torch
from torch import Tensor

from ..._tensors import hermitian_part
from ..matmul.op import matmul
from .functions import Table


def _eps(table: Table) -> float:
    return torch.finfo(table.points.dtype).eps


def is_solved(V: Tensor, table: Table) -> Tensor:
    """False for a matrix that failed, or has an eigenvalue outside the domain."""
    finite = table.values.to(V.dtype.to_real()).isfinite() & ~table.points.isnan()
    return finite.all(-1, keepdim=True)


def _noise(table: Table) -> Tensor:
    """A bound on the rounding error of f(a) - f(b)."""
    each = _eps(table) * (table.values.abs() + (table.points * table.slopes).abs())
    return each.mT + each


def _uses_slopes(table: Table) -> Tensor:
    """Where the mean of two slopes agrees with the quotient to within that's own rounding error.

    This needs no threshold on the gap, so it holds at any scale.
    """
    w, values, slopes, _ = table
    gaps, mean = w.mT - w, (slopes.mT + slopes) / 2
    agrees = (values.mT - values - mean * gaps).abs() <= _noise(table)
    return (agrees & mean.isfinite()) | (gaps == 0)


def divided_differences(table: Table) -> Tensor:
    """(f(a) - f(b)) / (a - b) for all pairs."""
    w, values, slopes, _ = table
    return torch.where(
        _uses_slopes(table), (slopes.mT + slopes) / 2, (values.mT - values) / (w.mT - w)
    )


def table_gradients(table: Table, gK: Tensor) -> tuple[Tensor, Tensor]:
    """Carries a symmetric gradient of the divided differences back to the values and slopes."""
    near = _uses_slopes(table)
    quotients = gK.where(~near, 0) / (table.points - table.points.mT).where(~near, 1)
    return 2 * quotients.sum(-2, keepdim=True), gK.where(near, 0).sum(-2, keepdim=True)


def in_basis(V: Tensor, E: Tensor, solved: Tensor) -> Tensor:
    """The Hermitian part of Vᴴ E V, and zero for a matrix that failed."""
    V = V.where(solved, 0)
    return hermitian_part(matmul(matmul(V.mH, E.to(V.dtype).where(solved, 0)), V))


def from_basis(V: Tensor, S: Tensor, solved: Tensor) -> Tensor:
    V = V.where(solved, 0)
    return hermitian_part(matmul(matmul(V, S.to(V.dtype).where(solved, 0)), V.mH))


def value(V: Tensor, table: Table) -> Tensor:
    F = hermitian_part(matmul(V * table.values.to(V.dtype.to_real()), V.mH))
    return F * torch.where(is_solved(V, table), 1, torch.nan)


def first_derivative(V: Tensor, table: Table, E: Tensor) -> Tensor:
    """V (K ∘ Vᴴ E V) Vᴴ, where K holds the divided differences."""
    solved = is_solved(V, table)
    return from_basis(V, divided_differences(table) * in_basis(V, E, solved), solved)


def second_derivative(V: Tensor, table: Table, E: Tensor, H: Tensor) -> Tensor:
    """V M Vᴴ with M[a, b] = Σₖ f[a, k, b] (P[a, k] Q[k, b] + Q[a, k] P[k, b]).

    P and Q are E and H in the basis V. Products form the sums, in n² memory: for eigenvalues a and
    b far apart, f[a, k, b] = (f[a, k] - f[k, b]) / (a - b), and for close ones it is the mean of
    f[a, k, a] and f[b, k, b].
    """
    w, _, slopes, curvatures = table
    assert curvatures is not None
    solved, gaps, K = is_solved(V, table), w.mT - w, divided_differences(table)
    P, Q = (in_basis(V, X, solved).to(torch.promote_types(V.dtype, w.dtype)) for X in (E, H))
    # Two eigenvalues are close if an estimate from the curvatures agrees with the quotient for
    # f[a, b, a] to within its rounding error, which is that of K over the gap.
    estimate, excess = (2 * curvatures.mT + curvatures) / 6, slopes.mT - K
    agrees = ((excess - estimate * gaps) * gaps).abs() <= 4 * _noise(table)
    confluent = torch.where(agrees | (gaps == 0), estimate, excess / gaps)
    # The sums lose digits as 1 / gap², and the mean is off by gap².
    close = gaps**2 * (curvatures.abs().mT + curvatures.abs()) <= _noise(table) / _eps(table) ** 0.5
    close = (close & agrees & agrees.mT & (gaps.abs() <= 1e-4 * w.abs().amax(-1, True))) | (
        gaps == 0
    )

    def sums(weights: Tensor) -> Tensor:
        weights = weights.where(solved, 0)
        return matmul(weights * P, Q) + matmul(weights * Q, P)

    far = sums(K)
    M = hermitian_part(sums(confluent)).where(close, (far - far.mH) / gaps.where(~close, 1))
    return from_basis(V, M, solved)
