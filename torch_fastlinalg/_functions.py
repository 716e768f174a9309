"""The Python face of the ops: keyword arguments and named tuples, and no behaviour of its own."""

from typing import NamedTuple

from torch import Tensor

from ._ops import cholesky as _cholesky
from ._ops import eigh as _eigh
from ._ops import gaussian as _gaussian
from ._ops import matmul as _matmul
from ._ops import solve as _solve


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


# The default broadening is an int, which torch.compile keeps constant. A float would compile twice.
def eigh(A: Tensor, UPLO: str = "L", *, backend: str = "auto", broadening: float = 0) -> Eigh:
    """Ascending eigenvalues and the eigenvectors, as columns, of a batch of Hermitian matrices.

    Waits for the device and raises `torch.linalg.LinAlgError` if a matrix fails. With `broadening`,
    the derivatives use `gap / (gap² + broadening)` for `1 / gap`: finite at ties, but approximate.
    """
    return Eigh(*_eigh.eigh(A, UPLO, backend, broadening))


def eigh_ex(A: Tensor, UPLO: str = "L", *, backend: str = "auto", broadening: float = 0) -> EighEx:
    """`eigh` that never waits or raises: a failed matrix gets NaN outputs and a non-zero `info`.

    `info` is 1 for NaN or Inf in the input, and 2 when there is no accurate result.
    """
    return EighEx(*_eigh.eigh_ex(A, UPLO, backend, broadening))


def eigvalsh(A: Tensor, UPLO: str = "L", *, backend: str = "auto") -> Tensor:
    """The eigenvalues of `eigh`, skipping most vector work unless a derivative needs it."""
    return _eigh.eigvalsh(A, UPLO, backend)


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
    max_tries: int = 6,
    relative: bool = True,
    upper: bool = False,
) -> CholeskyJittered:
    """`cholesky_ex` that retries each failed matrix, on the device, with a larger diagonal.

    The `max_tries` retries add `jitter`, ten times that, and so on, scaled by the matrix's mean
    diagonal if `relative`. The default is 1e-6 in single and 1e-8 in double precision. Returns the
    absolute amount added to each matrix.
    """
    return CholeskyJittered(*_cholesky.cholesky_jittered(A, jitter, max_tries, relative, upper))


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
