"""Seeded graded matrices, whose small values must keep their digits.

Each is a well-conditioned matrix with scaled rows or columns. The references come from LAPACK's
Jacobi SVD in double precision, which is accurate for those.
"""

import scipy.linalg
import torch
from gradient_draws import gaussian, orthonormal

import torch_fastlinalg as fl
from torch_fastlinalg.bench.tolerances import wide

ORDERS = ["descending", "ascending", "shuffled", "two-levels"]


def scales(draw, count, most, order=None):
    """Over up to `most` decades, or twice as many in double precision."""
    order = order or draw.choice(ORDERS)
    decades = most * draw.choice([0.3, 0.6, 1, 1]) * (1 + (draw.dtype.to_real() is torch.float64))
    draw.family = f"{order} over {decades:.1f} decades"
    ramp = torch.linspace(0, 1, count, dtype=torch.float64, device=draw.device)
    if order.startswith("two-levels"):
        ramp = (ramp > draw.random()).double()
    if order == "ascending":
        ramp = ramp.flip(0)
    elif order in ("shuffled", "two-levels"):
        ramp = ramp[draw.sample(range(count), count)]
    return 10 ** (-decades * ramp)


def well_conditioned(draw, rows, columns):
    """Singular values from 1 to 3, also in the rows that a tall one has first."""
    count = min(rows, columns)
    s = torch.linspace(1, 3, count, device=draw.device)
    square = (orthonormal(draw, count, count) * s) @ orthonormal(draw, count, count)
    B = wide(gaussian(draw, rows, columns)) * 2 / count**0.5
    B[:, :count, :count] = square
    return B


def exact_singular_values(A):
    A = wide(A if A.shape[-2] >= A.shape[-1] else A.mH).cpu().resolve_conj()
    if is_complex := A.is_complex():  # The real form has each value twice.
        A = torch.cat([torch.cat([A.real, -A.imag], -1), torch.cat([A.imag, A.real], -1)], -2)
    found = []
    for matrix in A.numpy():
        values, _, _, work, _, info = scipy.linalg.lapack.dgejsv(
            matrix, joba=2, jobu=3, jobv=3, jobr=0, jobp=0
        )
        assert info == 0
        found.append(torch.from_numpy(values * work[0] / work[1]))
    return torch.stack(found)[:, :: 1 + is_complex]


def beside_torch(draw, error_of, ours, theirs, same_algorithm):
    """The worst error is at most 100 n eps, or 10 times that of stock torch.

    On the CPU that is LAPACK, which is a yardstick only where cuSOLVER has the same algorithm.
    """
    allowed = 100 * max(draw.rows, draw.n) * torch.finfo(draw.dtype).eps
    error = error_of(ours).nan_to_num(torch.inf).max().item()
    if error > allowed and (draw.device == "cuda" or same_algorithm):
        allowed = max(allowed, 10 * error_of(theirs()).nan_to_num(0).max().item())
    return error / allowed


def few(draw):
    """The matrices that are judged: their references are slow."""
    draw.judged = max(1, min(draw.batch, 2**21 // max(draw.rows, draw.n) ** 3))
    return slice(draw.judged)


def graded_eigh(draw):
    B, d = well_conditioned(draw, draw.n, draw.n), scales(draw, draw.n, 4)
    A = ((B * d).mH @ (B * d)).to(draw.dtype)
    A, part = (A + A.mH) / 2, few(draw)
    exact = exact_singular_values(torch.linalg.cholesky(wide(A[part]).cpu())).flip(-1) ** 2
    given, triangle = draw.disguised(A), "LU"[draw.upper]
    ours = fl.eigh(given, triangle)[0] if draw.random() < 0.7 else fl.eigvalsh(given, triangle)
    return beside_torch(
        draw,
        lambda w: (w[part].cpu() / exact - 1).abs(),
        ours,
        lambda: torch.linalg.eigh(A[part])[0],
        draw.n > 32 and (draw.dtype is not torch.float32 or draw.n > 512),
    )


def graded_svd(draw):
    if draw.random() < 0.5:
        draw.n = draw.randint(1, draw.n)
    A = well_conditioned(draw, draw.rows, draw.n)
    if draw.upper:
        A = A * scales(draw, draw.n, 10)
    else:  # The rows of the square part get the largest scales.
        d = scales(draw, draw.rows, 10)
        A = A[:, d.argsort(descending=True, stable=True).argsort()] * d[:, None]
    draw.family += " by columns" if draw.upper else " by rows"
    A, part = (A.mH if draw.random() < 0.3 else A).to(draw.dtype), few(draw)
    exact = exact_singular_values(A[part])
    ours = fl.svd(A, False).S if draw.random() < 0.7 else fl.svdvals(A)
    return beside_torch(
        draw,
        lambda S: (S[part].cpu() / exact - 1).abs(),
        ours,
        lambda: torch.linalg.svd(A[part], False).S,
        False,
    )


def graded_qr(draw):
    """A consistent system with its heavy rows first, or with its columns in any order."""
    draw.n, part = draw.randint(1, draw.n), few(draw)
    B, x = well_conditioned(draw, draw.rows, draw.n), wide(gaussian(draw, draw.n, 1))
    columns = torch.ones(draw.n, device=draw.device)
    if draw.upper:
        A = B * (columns := scales(draw, draw.n, 10))
    else:
        # Rounding the heavy rows must not move the solution, so they are fewer than the unknowns.
        order = draw.choice(["descending", "two-levels in order"])
        d = scales(draw, draw.n, 10, order)
        A = B * torch.cat([d, d[-1:].expand(draw.rows - draw.n)])[:, None]
    A = A.to(draw.dtype)
    b = wide(A) @ (x / columns[:, None])

    def error_of(factors):
        Q, R = (wide(factor[part]) for factor in factors)
        found = torch.linalg.solve_triangular(R, Q.mH @ b[part], upper=True) * columns[:, None]
        return (found - x[part]).norm(dim=(1, 2)) / x[part].norm(dim=(1, 2))

    return beside_torch(draw, error_of, fl.qr(A), lambda: torch.linalg.qr(A[part]), True)
