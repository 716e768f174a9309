"""The Python face of the ops: keyword arguments and named tuples, and no behaviour of its own."""

from typing import NamedTuple

from torch import Tensor

from ._errors import argument_error
from ._ops import cholesky as _cholesky
from ._ops import eigh as _eigh
from ._ops import gaussian as _gaussian
from ._ops import matmul as _matmul
from ._ops import partial as _partial
from ._ops import polar as _polar
from ._ops import qr as _qr
from ._ops import solve as _solve
from ._ops import svd as _svd

Subset = tuple[int, int | None] | None


class Eigh(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EighEx(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor
    info: Tensor


class CholeskyEx(NamedTuple):
    L: Tensor
    info: Tensor


class CholeskyJittered(NamedTuple):
    L: Tensor
    jitter: Tensor
    info: Tensor


class InvQuadLogdet(NamedTuple):
    inv_quad: Tensor
    logdet: Tensor
    info: Tensor


class CholeskyPivoted(NamedTuple):
    L: Tensor
    pivots: Tensor
    rank: Tensor
    info: Tensor


class Qr(NamedTuple):
    Q: Tensor
    R: Tensor


class Geqrf(NamedTuple):
    a: Tensor
    tau: Tensor


class Svd(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class SvdEx(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor
    info: Tensor


class Polar(NamedTuple):
    U: Tensor
    H: Tensor
    info: Tensor


def _ends(op: str, subset: Subset) -> tuple[int, int | None]:
    if subset is None:
        return _eigh.ALL
    if isinstance(subset, tuple | list) and len(subset) == 2:
        lo, hi = subset
        if hasattr(lo, "__index__") and (hi is None or hasattr(hi, "__index__")):
            return int(lo), hi if hi is None else int(hi)
    raise argument_error(op, f"subset_by_index must be a pair (lo, hi) of integers, got {subset!r}")


# The default broadening is an int, which torch.compile keeps constant. A float would compile twice.
def eigh(
    A: Tensor,
    UPLO: str = "L",
    *,
    backend: str = "auto",
    broadening: float = 0,
    subset_by_index: Subset = None,
) -> Eigh:
    """Ascending eigenvalues and the eigenvectors, as columns, of a batch of Hermitian matrices.

    Waits for the device and raises `torch.linalg.LinAlgError` if a matrix fails. With `broadening`,
    the derivatives use `gap / (gap² + broadening)` for `1 / gap`: finite at ties, but approximate.
    `subset_by_index=(lo, hi)` keeps the pairs that `[lo:hi]` would: `(-k, None)` is the top k.
    """
    return Eigh(*_eigh.eigh(A, UPLO, backend, broadening, *_ends("eigh", subset_by_index)))


def eigh_ex(
    A: Tensor,
    UPLO: str = "L",
    *,
    backend: str = "auto",
    broadening: float = 0,
    subset_by_index: Subset = None,
) -> EighEx:
    """`eigh` that never waits or raises: a failed matrix gets NaN outputs and a non-zero `info`.

    `info` is 1 for NaN or Inf in the input, and 2 when there is no accurate result.
    """
    return EighEx(*_eigh.eigh_ex(A, UPLO, backend, broadening, *_ends("eigh_ex", subset_by_index)))


def eigvalsh(
    A: Tensor, UPLO: str = "L", *, backend: str = "auto", subset_by_index: Subset = None
) -> Tensor:
    """The eigenvalues of `eigh`, with no vector work unless a derivative needs it."""
    return _eigh.eigvalsh(A, UPLO, backend, *_ends("eigvalsh", subset_by_index))


def cholesky(A: Tensor, *, upper: bool = False, backend: str = "auto") -> Tensor:
    """The factor of `A = L Lᴴ`, or with `upper` of `A = Uᴴ U`, read from that triangle of `A`.

    Waits for the device and raises `torch.linalg.LinAlgError` if a matrix fails.
    """
    return _cholesky.cholesky(A, upper, backend)


def cholesky_ex(
    A: Tensor, *, upper: bool = False, check_errors: bool = False, backend: str = "auto"
) -> CholeskyEx:
    """`cholesky` that never waits or raises, unless `check_errors` is set.

    A failed matrix gets a NaN factor, and `info` is the order of its first leading minor that is
    not positive definite.
    """
    return CholeskyEx(*_cholesky.cholesky_ex(A, upper, check_errors, backend))


def cholesky_jittered(
    A: Tensor,
    *,
    jitter: float | None = None,
    max_tries: int = 4,
    relative: bool = True,
    upper: bool = False,
) -> CholeskyJittered:
    """`cholesky_ex` that retries each failed matrix, on the device, with a larger diagonal.

    The `max_tries` retries add `jitter`, ten times that, and so on, scaled by the matrix's mean
    diagonal if `relative`. The default is 1e-6 in single and 1e-8 in double precision. Returns the
    absolute amount added to each matrix.
    """
    return CholeskyJittered(*_cholesky.cholesky_jittered(A, jitter, max_tries, relative, upper))


def cholesky_update(
    L: Tensor, V: Tensor, *, downdate: bool = False, upper: bool = False
) -> CholeskyEx:
    """The factor of `L Lᴴ + V Vᴴ`, or with `downdate` of `L Lᴴ - V Vᴴ`, for an n×k `V`, in O(k n²).

    Batch dimensions broadcast. Failure is as in `cholesky_ex`.
    """
    return CholeskyEx(*_partial.cholesky_update(L, V, downdate, upper))


def cholesky_pivoted(
    A: Tensor, max_rank: int | None = None, *, tol: float | None = None
) -> CholeskyPivoted:
    """An n×`max_rank` factor with `A ≈ L Lᴴ`, for a semidefinite `A`. Its rows are in `A`'s order.

    It stops at a pivot below `tol` (default n eps) times the largest diagonal entry. From `rank`
    on, the columns of `L` are zero and `pivots` is -1.
    """
    return CholeskyPivoted(*_partial.cholesky_pivoted(A, max_rank, tol))


def cholesky_solve(B: Tensor, L: Tensor, upper: bool = False) -> Tensor:
    """The solution of `A X = B`, given the Cholesky factor of `A`. Batch dimensions broadcast."""
    return _solve.cholesky_solve(B, L, upper)


def cholesky_inverse(L: Tensor, upper: bool = False) -> Tensor:
    """The inverse of `A`, given its Cholesky factor."""
    return _solve.cholesky_inverse(L, upper)


def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """The solution of `A X = B`, or of `X A = B` if not `left`. Batch dimensions broadcast."""
    return _solve.solve_triangular(A, B, upper, left, unitriangular)


def inv_quad_logdet(A: Tensor, B: Tensor) -> InvQuadLogdet:
    """The diagonal of `Bᴴ A⁻¹ B`, and `log det A`, for a positive definite `A`.

    Batch dimensions broadcast, and each `A` is factored once, from its lower triangle. `logdet` and
    `info` have the batch shape of `A`. Failure is as in `cholesky_ex`.
    """
    return InvQuadLogdet(*_gaussian.inv_quad_logdet(A, B))


def matmul(A: Tensor, B: Tensor) -> Tensor:
    """The product of matrices at their dtype's full precision. Batch dimensions broadcast."""
    return _matmul.matmul(A, B)


def qr(A: Tensor, mode: str = "reduced") -> Qr:
    """`A = Q R` with LAPACK's signs. `mode` is "reduced", "complete", or "r" for an empty `Q`."""
    return Qr(*_qr.qr(A, mode))


def geqrf(A: Tensor) -> Geqrf:
    """`R` and the reflectors of `Q`, as `torch.ormqr` takes them. It has no derivative."""
    return Geqrf(*_qr.geqrf(A))


def svd(A: Tensor, full_matrices: bool = True) -> Svd:
    """`A = U diag(S) Vh`, with descending `S`.

    Waits for the device and raises `torch.linalg.LinAlgError` if a matrix fails.
    """
    return Svd(*_svd.svd(A, full_matrices))


def svd_ex(A: Tensor, full_matrices: bool = True) -> SvdEx:
    """`svd` that never waits or raises. Failure is as in `eigh_ex`."""
    return SvdEx(*_svd.svd_ex(A, full_matrices))


def svdvals(A: Tensor) -> Tensor:
    """The singular values of `svd`, with no vector work unless a derivative needs it."""
    return _svd.svdvals(A)


def polar(A: Tensor, *, special: bool = False) -> Polar:
    """`A = U H`, where `U` is the nearest matrix with orthonormal columns, or rows if `A` is wide.

    `special` asks a real square `A` for the nearest rotation. Failure is as in `eigh_ex`.
    """
    return Polar(*_polar.polar(A, special))
