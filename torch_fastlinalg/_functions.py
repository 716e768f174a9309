"""The Python face of the ops: keyword arguments and named tuples, and no behaviour of its own."""

from typing import NamedTuple

import torch
from torch import Tensor

ops = torch.ops.fastlinalg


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


def eigh(A: Tensor, UPLO: str = "L", *, backend: str = "auto") -> Eigh:
    """Ascending eigenvalues and the eigenvectors, as columns, of a batch of Hermitian matrices.

    Waits for the device and raises `torch.linalg.LinAlgError` if a matrix fails.
    """
    return Eigh(*ops.eigh.default(A, UPLO, backend))


def eigh_ex(A: Tensor, UPLO: str = "L", *, backend: str = "auto") -> EighEx:
    """`eigh` that never waits or raises: a failed matrix gets NaN outputs and a non-zero `info`.

    `info` is 1 for NaN or Inf in the input, and 2 when there is no accurate result.
    """
    return EighEx(*ops.eigh_ex.default(A, UPLO, backend))


def eigvalsh(A: Tensor, UPLO: str = "L", *, backend: str = "auto") -> Tensor:
    """The eigenvalues of `eigh`, skipping most vector work unless a derivative needs it."""
    return ops.eigvalsh.default(A, UPLO, backend)


def cholesky(A: Tensor, *, upper: bool = False, backend: str = "auto") -> Tensor:
    """The factor of `A = L Lᴴ`, or with `upper` of `A = Uᴴ U`, read from that triangle of `A`.

    Waits for the device and raises `torch.linalg.LinAlgError` if a matrix fails.
    """
    return ops.cholesky.default(A, upper, backend)


def cholesky_ex(
    A: Tensor, *, upper: bool = False, check_errors: bool = False, backend: str = "auto"
) -> CholeskyEx:
    """`cholesky` that never waits or raises, unless `check_errors` is set.

    A failed matrix gets a NaN factor, and `info` is the order of its first leading minor that is
    not positive definite.
    """
    return CholeskyEx(*ops.cholesky_ex.default(A, upper, check_errors, backend))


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
    return CholeskyJittered(*ops.cholesky_jittered.default(A, jitter, max_tries, relative, upper))


def cholesky_solve(B: Tensor, L: Tensor, upper: bool = False) -> Tensor:
    """The solution of `A X = B`, given the Cholesky factor of `A`. Batch dimensions broadcast."""
    return ops.cholesky_solve.default(B, L, upper)


def cholesky_inverse(L: Tensor, upper: bool = False) -> Tensor:
    """The inverse of `A`, given its Cholesky factor."""
    return ops.cholesky_inverse.default(L, upper)


def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """The solution of `A X = B`, or of `X A = B` if not `left`. Batch dimensions broadcast."""
    return ops.solve_triangular.default(A, B, upper, left, unitriangular)
