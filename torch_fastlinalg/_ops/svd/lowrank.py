"""The randomised SVD.

See Halko, Martinsson and Tropp, "Finding structure with randomness", 2011, algorithms 4.4 and 5.1.
"""

import torch
from torch import Tensor

from ..._errors import argument_error
from ..._runtime import checks
from ..._tensors import promoted
from ..matmul.op import matmul
from ..qr.op import qr
from .op import SVD_LIMIT, svd_ex


def svd_lowrank(
    A: Tensor, q: int = 6, niter: int = 2, *, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `V` with `A ≈ U diag(S) Vᴴ`, from `q` random vectors and `niter` power steps.

    It never waits or raises for a matrix's values. One that holds NaN or Inf gets NaN.
    """
    op = "svd_lowrank"
    rows, columns, count = checks.rectangular(op, A, checks.LONGEST_FACTORED, False)
    if q < 1 or niter < 0 or min(q, count) > SVD_LIMIT:
        cause = f"q must be 1 to {SVD_LIMIT} and niter not negative, got {q} and {niter}"
        raise argument_error(op, cause)
    B = promoted(A if rows >= columns else A.mH)
    start = torch.randn(count, min(q, count), dtype=B.dtype, device=B.device, generator=generator)
    Q = qr(matmul(B, start)).Q
    for _ in range(niter):
        Q = qr(matmul(B, qr(matmul(B.mH, Q)).Q)).Q
    W, S, Vh, _ = svd_ex(matmul(Q.mH, B), False)
    U, V = matmul(Q, W), Vh.mH
    return (U, S, V) if rows >= columns else (V, S, U)
