"""The generalised eigenproblem, reduced to the standard one by a Cholesky factor."""

import torch
from torch import Tensor

from ..._runtime import checks
from ..._tensors import hermitian_from_lower, promoted
from ..cholesky.op import cholesky
from ..triangular.op import solve_triangular
from .op import LIMIT, Eigh, eigh


def eigh_generalized(A: Tensor, B: Tensor) -> Eigh:
    """The solutions of `A v = w B v`, ascending, with `Vᴴ B V = I`. Batch dimensions broadcast.

    Reads the lower triangles. Raises `torch.linalg.LinAlgError` unless `B` is positive definite.
    """
    op = "eigh_generalized"
    checks.square(op, "A", A, LIMIT)
    checks.square(op, "B", B, LIMIT)
    checks.common_batch(op, "A and B", A, B)
    if A.shape[-1] != B.shape[-1]:
        raise RuntimeError(
            f"fastlinalg.{op}: A and B must have one size, got shapes "
            f"{tuple(A.shape)} and {tuple(B.shape)}"
        )
    # The value comes from one triangle, and the gradient goes to both, as it does in eigh.
    A = promoted(A)
    zero = A - A.detach()
    A = hermitian_from_lower(A.detach()) + zero.where(zero == 0, 0)
    try:
        L = cholesky(B)
        w, Y = eigh(
            solve_triangular(L.mH, solve_triangular(L, A, upper=False), upper=True, left=False)
        )
    except torch.linalg.LinAlgError as error:
        message = (
            str(error).replace("fastlinalg.cholesky", "in B").replace("fastlinalg.eigh", "in A")
        )
        raise torch.linalg.LinAlgError(f"fastlinalg.{op}: {message}") from None
    return Eigh(w, solve_triangular(L.mH, Y, upper=True))
