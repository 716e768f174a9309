"""Accuracy tolerances, computed for every matrix in more precision than it has.

Each function returns the worst error as a fraction of what is allowed: at most 1 passes.
"""

import torch
from torch import Tensor

from .._tensors import diagonal
from .precision import narrow, residual, wide, wider_exp, wider_pinv


def _norm1(A: Tensor) -> Tensor:
    return A.abs().sum(-2).amax(-1)


def _worst(error: Tensor, allowed: Tensor | float) -> float:
    ratio = torch.where(error == 0, 0, error / allowed)
    return float(ratio.nan_to_num(torch.inf, torch.inf).max())


def _orthogonality(Q: Tensor, allowed: float) -> float:
    identity = torch.eye(Q.shape[-1], dtype=Q.dtype, device=Q.device)
    return _worst(_norm1(residual(Q.mH, Q, identity)), allowed)


def eigh(A: Tensor, w: Tensor, V: Tensor) -> float:
    """‖A V - V diag(w)‖₁ / (n eps ‖A‖₁) and ‖Vᴴ V - I‖₁ / (n eps), and ascending order."""
    if (w.diff() < 0).any():
        return torch.inf
    n = A.shape[-1]
    unit = n * torch.finfo(V.dtype).eps
    residual_limit, orthogonality_limit = (6, 6) if n <= 32 else (2, 3)
    errors = _norm1(residual(A, V, wide(V) * w[..., None, :]))
    return max(
        _worst(errors, residual_limit * unit * _norm1(wide(A))),
        _orthogonality(V, orthogonality_limit * unit),
    )


def eigvalsh(A: Tensor, w: Tensor, wanted: slice = slice(None)) -> float:
    """The distance to the true eigenvalues: at most (8 + 4 √n) eps ‖A‖₂, or eigh's residual limit.

    The true ones are Rayleigh quotients, whose error is of second order in that of the vectors.
    """
    if (w.diff() < 0).any():
        return torch.inf
    n, A = A.shape[-1], wide(A)
    if torch.finfo(w.dtype).bits < 64:
        exact = torch.linalg.eigvalsh(A.cpu() if n <= 128 else A).to(w.device)
    else:
        rough, V = (x.to(w.device) for x in torch.linalg.eigh(A.cpu() if n <= 128 else A))
        corrections = (V.conj() * residual(A, V, V * rough[..., None, :])).real.sum(-2)
        exact = (rough + corrections).sort().values
    limits = (8 + 4 * n**0.5) * exact.abs().amax(-1), (6 if n <= 32 else 2) * n * _norm1(A)
    errors = (w - exact[..., wanted]).abs().amax(-1)
    return _worst(errors, torch.minimum(*limits) * torch.finfo(w.dtype).eps)


def _allowance(A: Tensor, small: int, large: int) -> float:
    side = max(A.shape[-2:])
    return (small if side <= 32 else large) * side * torch.finfo(A.dtype).eps


def _reconstruction(A: Tensor, left: Tensor, right: Tensor, allowed: float) -> float:
    return _worst(_norm1(residual(left, right, A)), allowed * _norm1(wide(A)))


def qr(A: Tensor, Q: Tensor, R: Tensor) -> float:
    """‖A - Q R‖₁ / ‖A‖₁ and ‖Qᴴ Q - I‖₁, in units of max(m, n) eps, and a triangular R."""
    if R.tril(-1).any():
        return torch.inf
    allowed = _allowance(A, 6, 3)
    return max(_reconstruction(A, Q, R, allowed), _orthogonality(Q, allowed))


def svd(A: Tensor, U: Tensor, S: Tensor, Vh: Tensor) -> float:
    """The same for U diag(S) Vh and both bases, and an S that descends to no less than zero."""
    if (S.diff() > 0).any() or (S < 0).any():
        return torch.inf
    allowed, n = _allowance(A, 10, 4), S.shape[-1]
    return max(
        _reconstruction(A, wide(U[..., :n]) * S[..., None, :], Vh[..., :n, :], allowed),
        _orthogonality(U, allowed),
        _orthogonality(Vh.mH, allowed),
    )


def leading_triplets(A: Tensor, U: Tensor, S: Tensor, Vh: Tensor) -> float:
    """They are the SVD of A's projection on either basis, and have its largest values."""
    B, left, right = wide(A), wide(U), wide(Vh).mH
    allowed, scaled = _allowance(A, 10, 4), left * S[..., None, :]
    scale = torch.linalg.matrix_norm(B, 1)
    residuals = (B @ right - scaled, left.mH @ B - (right * S[..., None, :]).mH)
    exact = torch.linalg.eigvalsh(B.mH @ B if B.shape[-2] > B.shape[-1] else B @ B.mH)
    exact = exact.flip(-1)[..., : S.shape[-1]]
    rounding = 2 * (8 + 4 * max(A.shape[-2:]) ** 0.5) * torch.finfo(S.dtype).eps
    return max(
        *(_worst(torch.linalg.matrix_norm(x, 1), allowed * scale) for x in residuals),
        *(_orthogonality(X, allowed) for X in (U, Vh.mH)),
        _worst((wide(S).square() - exact).abs().amax(-1), rounding * exact[..., 0]),
    )


def _stirred(A: Tensor) -> Tensor:
    """A times a fixed random reflector. On equal entries, LAPACK itself is off by 250 eps."""
    v = torch.randn(A.shape[-1], 1, dtype=A.dtype, generator=torch.Generator().manual_seed(0))
    return A - (A @ v) @ (2 * v.mH / v.abs().square().sum())


def svdvals(A: Tensor, S: Tensor) -> float:
    """The distance to LAPACK's values in double precision: (8 + 4 √max(m, n)) eps ‖A‖₂ at most."""
    exact = torch.linalg.svdvals(_stirred(_stirred(wide(A).cpu()).mT)).to(S.device)
    allowed = (8 + 4 * max(A.shape[-2:]) ** 0.5) * torch.finfo(S.dtype).eps
    return _worst((S - exact).abs().amax(-1), allowed * exact[..., 0])


def polar(A: Tensor, U: Tensor, H: Tensor, special: bool = False) -> float:
    """The SVD's limits for U H and U. H is Hermitian, and has no sum of two eigenvalues below zero.

    Unless `special` asks for det U = 1, it has no single one below zero either.
    """
    if (H.mH != H).any() or (special and not (torch.linalg.det(wide(U)) > 0).all()):
        return torch.inf
    allowed, w = _allowance(A, 10, 4), torch.linalg.eigvalsh(wide(H).cpu())
    lowest = w[..., :2].sum(-1) * (w.shape[-1] > 1) if special else w[..., 0]
    return max(
        _reconstruction(A, U, H, allowed),
        _orthogonality(U if A.shape[-2] >= A.shape[-1] else U.mH, allowed),
        _worst(-lowest.clamp(max=0), allowed * w[..., -1].abs()),
    )


def cholesky_residual(A: Tensor, L: Tensor) -> Tensor:
    """‖L Lᴴ - A‖_F / ‖A‖_F, with A scaled to a unit diagonal."""
    scale = wide(diagonal(A).real).rsqrt()[..., None]
    size = torch.linalg.matrix_norm((A * scale).mul_(scale.mT))
    return torch.linalg.matrix_norm(residual(L, L.mH, A).mul_(scale).mul_(scale.mT)) / size


def _beside_torch(ours: Tensor, theirs: Tensor, dtype: torch.dtype) -> float:
    return _worst(ours, 4 * theirs.nan_to_num(0, 0).clamp(min=torch.finfo(dtype).eps))


def cholesky(A: Tensor, L: Tensor) -> float:
    """At most 4 times torch's residual, or 4 eps if that is larger."""
    theirs, info = torch.linalg.cholesky_ex(A)
    reference = cholesky_residual(A, theirs).where(info == 0, 0)
    return _beside_torch(cholesky_residual(A, L), reference, L.dtype)


def cholesky_update(L: Tensor, V: Tensor, updated: Tensor, sign: int = 1) -> float:
    """`beside_exact`, where torch forms L Lᴴ ± V Vᴴ and factors that."""
    theirs, exact = (
        torch.linalg.cholesky_ex(f(L) @ f(L).mH + sign * f(V) @ f(V).mH).L for f in (narrow, wide)
    )
    return beside_exact(updated, theirs, exact)


def cholesky_pivoted(A: Tensor, L: Tensor, pivots: Tensor) -> float:
    """L Lᴴ has A's pivot columns, and each pivot was the largest diagonal entry that remained.

    Both hold to (4 + 2 √k) eps of the largest diagonal entry, for k columns.
    """
    used, picked = (pivots >= 0)[..., None, :], pivots.clamp(min=0)[..., None, :]
    entries = wide(diagonal(A).real)[..., None]
    allowed = (4 + 2 * L.shape[-1] ** 0.5) * torch.finfo(L.dtype).eps * entries.amax((-2, -1))
    errors = residual(L, L.take_along_dim(picked.mT, -2).mH, A.take_along_dim(picked, -1)).abs()
    squares = wide(L).abs().square()
    remaining = entries - squares.cumsum(-1) + squares
    excess = remaining - remaining.take_along_dim(picked, -2)
    return _worst(errors.maximum(excess).where(used, L.abs()).amax((-2, -1)), allowed)


def lu_residual(A: Tensor, LU: Tensor, pivots: Tensor) -> Tensor:
    """‖P A - L U‖_F / ‖A‖_F."""
    P, L, U = torch.lu_unpack(LU, pivots)
    size = wide(A).abs().amax((-2, -1), keepdim=True).clamp(min=1e-300)
    errors = residual(L, U, A.take_along_dim(P.real.argmax(-2)[..., None], -2))
    return torch.linalg.matrix_norm(errors / size) / torch.linalg.matrix_norm(wide(A) / size).clamp(
        min=1
    )


def lu(A: Tensor, LU: Tensor, pivots: Tensor) -> float:
    """The batch's worst residual is at most 4 times torch's, or 4 eps. No multiplier exceeds 1.

    Complex pivots are picked by |re| + |im|, which allows √2.
    """
    if (LU.tril(-1).abs() > (1.4143 if LU.is_complex() else 1)).any():
        return torch.inf
    theirs = lu_residual(A, *torch.linalg.lu_factor_ex(A)[:2])
    if (lost := ~theirs.isfinite()).any():  # On CUDA, torch divides by a zero pivot.
        few = A[lost].cpu()
        theirs[lost] = lu_residual(few, *torch.linalg.lu_factor_ex(few)[:2]).to(A.device)
    return _beside_torch(lu_residual(A, LU, pivots).max(), theirs.max(), LU.dtype)


def general_solve(A: Tensor, B: Tensor, X: Tensor) -> float:
    """The same for the backward error, ‖A X - B‖_F / (‖A‖_F ‖X‖_F + ‖B‖_F)."""

    def norm(M: Tensor) -> Tensor:
        size = wide(M).abs().amax((-2, -1), keepdim=True).clamp(min=1e-300)
        return torch.linalg.matrix_norm(wide(M) / size) * size[..., 0, 0]

    def backward_error(X: Tensor) -> Tensor:
        return (norm(residual(A, X, B)) / (norm(A) * norm(X) + norm(B))).max()

    theirs = torch.linalg.solve_ex(A, B.expand_as(X)).result
    return _beside_torch(backward_error(X), backward_error(theirs), X.dtype)


def solve(A: Tensor, B: Tensor, X: Tensor, theirs: Tensor) -> float:
    """The componentwise backward error, |A X - B| / (|A| |X| + |B|), at its worst in the batch.

    It is at most 4 times that of torch's solution, or 4 eps. See Oettli and Prager, 1964.
    """

    def backward_error(X: Tensor) -> Tensor:
        errors = residual(A, X, B).abs()
        return torch.where(errors == 0, 0, errors / (wide(A).abs() @ wide(X).abs() + B.abs())).max()

    return _beside_torch(backward_error(X), backward_error(theirs), X.dtype)


def cholesky_solve(L: Tensor, B: Tensor, X: Tensor, theirs: Tensor) -> float:
    """The same for A = L Lᴴ, with |L| |Lᴴ| in place of |A|."""

    def backward_error(X: Tensor) -> Tensor:
        Y = wide(L).mH @ wide(X)
        errors = (residual(wide(L), Y, B) + wide(L) @ residual(L.mH, X, Y)).abs()
        sizes = wide(L).abs() @ (wide(L).abs().mT @ wide(X).abs()) + B.abs()
        return torch.where(errors == 0, 0, errors / sizes).max()

    return _beside_torch(backward_error(X), backward_error(theirs), X.dtype)


def beside_exact(ours: Tensor, theirs: Tensor, exact: Tensor) -> float:
    """The distance to torch's result in double precision: at most 4 times torch's, or 4 eps of it.

    `theirs` is in single precision. If ours is in double, that distance is scaled by their eps.
    """
    norm, eps = torch.linalg.vector_norm, torch.finfo(ours.dtype).eps
    yardstick = norm(theirs - exact).nan_to_num(0, 0) * (eps / torch.finfo(theirs.dtype).eps)
    return _worst(norm(ours - exact), 4 * yardstick.maximum(eps * norm(exact)))


def _beside_wider(ours: Tensor, theirs: Tensor, high: Tensor, low: Tensor) -> float:
    """The distance to high + low: at most 4 times torch's, or 4 eps of it."""
    norm = torch.linalg.vector_norm
    allowed = norm(theirs - high - low).maximum(torch.finfo(ours.dtype).eps * norm(high))
    return _worst(norm(ours - high - low), 4 * allowed)


def matrix_exp(A: Tensor, X: Tensor) -> float:
    """torch gets two copies, because a lone matrix would take its less accurate polynomials."""
    return _beside_wider(X, torch.linalg.matrix_exp(torch.stack([A, A]))[0], *wider_exp(wide(A)))


def _plain_rtol(A: Tensor) -> float:
    return max(A.shape[-2:]) * torch.finfo(torch.float32).eps


def pinv(A: Tensor, P: Tensor) -> float:
    """For matrices whose rank is plain in single precision."""
    A, rtol = A.cpu(), _plain_rtol(A)
    return _beside_wider(P.cpu(), torch.linalg.pinv(A, rtol=rtol), *wider_pinv(wide(A), rtol))


def lstsq(A: Tensor, B: Tensor, X: Tensor, full_rank: bool = True) -> float:
    """The same beside LAPACK's QR, or for matrices that lack rank its SVD."""
    A, B, rtol = A.cpu(), B.cpu(), _plain_rtol(A)
    theirs = torch.linalg.lstsq(A, B, rtol, driver="gels" if full_rank else "gelsd").solution
    P, correction = wider_pinv(wide(A), 0 if full_rank else rtol)
    high = P @ wide(B)
    return _beside_wider(X.cpu(), theirs, high, residual(P, wide(B), high) + correction @ wide(B))


def eig(A: Tensor, w: Tensor, V: Tensor) -> float:
    """‖A V - V diag(w)‖₁ / (n eps ‖A‖₁) is at most 10. So are the errors of the vectors' lengths
    and of the values' sum, which shows a pair that is missing."""
    A, allowed = A.to(w.dtype), 10 * A.shape[-1] * torch.finfo(w.dtype).eps
    errors = _norm1(residual(A, V, wide(V) * w[..., None, :]))
    trace = (wide(w) - diagonal(A)).sum(-1).abs()
    lengths = torch.linalg.vector_norm(wide(V), dim=-2)
    return max(
        _worst(errors.maximum(trace), allowed * _norm1(wide(A))),
        _worst((lengths - 1).abs(), allowed),
    )
