"""Cases of least squares, the matrix exponential and the general eigenproblem."""

import torch
from torch import Tensor

import torch_fastlinalg as fl

from . import steps, tolerances
from .case import Baseline, Case, looping
from .lu import by_each_backend
from .rectangular import svd_baselines

_CHECKED = 4096  # Matrices of a batch, by LAPACK.


def _lstsq(A: Tensor, nrhs: int) -> Case:
    B = torch.randn(*A.shape[:-1], nrhs, dtype=A.dtype, device=A.device)
    return Case(
        lambda: fl.lstsq(A, B),
        lambda r: tolerances.lstsq(A[:_CHECKED], B[:_CHECKED], r.solution[:_CHECKED]),
        by_each_backend(A, lambda: torch.linalg.lstsq(A, B)),
    )


def _pinv(A: Tensor, _: int) -> Case:
    others = svd_baselines(A, lambda U, S, Vh: (Vh.mH / S[..., None, :]) @ U.mH)
    return Case(lambda: fl.pinv(A), lambda P: tolerances.pinv(A[:_CHECKED], P[:_CHECKED]), others)


def _matrix_exp(A: Tensor, _: int) -> Case:
    A = A * (2 / A.shape[-1] ** 0.5)
    others = {"torch": Baseline(lambda: torch.linalg.matrix_exp(A), False)}
    return Case(lambda: fl.matrix_exp(A), lambda X: tolerances.matrix_exp(A, X), others)


def _eig(A: Tensor, _: int) -> Case:
    others = {"torch": looping(torch.linalg.eig, A, len(A) if A.is_cpu else 16)}
    if A.is_cuda:
        others["torch on the CPU"] = looping(lambda A: torch.linalg.eig(A.cpu()), A, 4096)
    return Case(lambda: fl.eig_ex(A), lambda r: tolerances.eig(A, *r[:2]), others)


def _eig_backward(A: Tensor, _: int) -> Case:
    """Of a loss that reads neither the order nor the phases, for matrices far from ties."""
    n = A.shape[-1]
    A = A / (4 * n**0.5) + torch.arange(n, device=A.device).diag()

    def read(w: Tensor, V: Tensor) -> tuple[Tensor]:
        return (((V * V.conj()).real * w.real.unsqueeze(-2)).sum(-1),)

    case = steps.differentiated(
        lambda A: read(*fl.eig_ex(A)[:2]), lambda A: read(*torch.linalg.eig(A)), [A]
    )
    return case._replace(baselines={"torch": case.baselines["torch"]._replace(capturable=False)})


CASES = {
    "eig+backward": _eig_backward,
    "lstsq": _lstsq,
    "pinv": _pinv,
    "matrix_exp": _matrix_exp,
    "eig": _eig,
}
