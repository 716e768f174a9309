"""Cases of LU and what stands on it. torch competes with each of its backends."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import torch_fastlinalg as fl

from . import baselines, steps, tolerances
from .case import Baseline, Case


def by_each_backend(A: Tensor, work: Callable[[], Any]) -> dict[str, Baseline]:
    def on(library: str) -> Any:
        torch.backends.cuda.preferred_linalg_library(library)
        try:
            return work()
        finally:
            torch.backends.cuda.preferred_linalg_library("default")

    found = {"torch": Baseline(work, False)}
    if A.is_cuda and (len(A) <= 16 or A.shape[-1] <= 512):  # Else it loops, far behind.
        found["torch on cuSOLVER"] = Baseline(lambda: on("cusolver"), False)
    return found


def _with_cublas(A: Tensor, found: dict[str, Baseline], invert: bool) -> dict[str, Baseline]:
    if A.is_cuda and len(A) > 16 and A.shape[-2] == A.shape[-1] <= 512:
        found["getriBatched" if invert else "getrfBatched"] = Baseline(
            baselines.bare_lu(A, invert), True
        )
    return found


def _factor(A: Tensor, _: int) -> Case:
    others = _with_cublas(A, by_each_backend(A, lambda: torch.linalg.lu_factor_ex(A)), False)
    return Case(
        lambda: fl.lu_factor_ex(A),
        lambda r: tolerances.lu(A[:64], r.LU[:64], r.pivots[:64]),
        others,
    )


def _solve(A: Tensor, nrhs: int) -> Case:
    B = torch.randn(*A.shape[:-1], nrhs, dtype=A.dtype, device=A.device)
    others = by_each_backend(A, lambda: torch.linalg.solve_ex(A, B))
    return Case(
        lambda: fl.solve_ex(A, B), lambda r: tolerances.general_solve(A, B, r.result), others
    )


def _inv(A: Tensor, _: int) -> Case:
    others = _with_cublas(A, by_each_backend(A, lambda: torch.linalg.inv_ex(A)), True)
    identity = torch.eye(A.shape[-1], dtype=A.dtype, device=A.device)
    return Case(
        lambda: fl.inv_ex(A),
        lambda r: tolerances.general_solve(A[:64], identity, r.inverse[:64]),
        others,
    )


def _determinant(ours: Any, theirs: Any, backward: bool) -> Callable[[Tensor, int], Case]:
    """On a shifted matrix: otherwise the worst conditioned one would decide the error."""

    def make(A: Tensor, _: int) -> Case:
        A = A / (3 * A.shape[-1] ** 0.5) + torch.eye(A.shape[-1], device=A.device).flip(0)
        case = steps.differentiated(ours, theirs, [A], backward)
        if len(A) < 16:  # The ratio of two single rounding errors would be chance.
            scales = torch.linspace(1, 1 + 1 / A.shape[-1], 16, device=A.device)[:, None, None]
            more = steps.differentiated(ours, theirs, [A[0] * scales], backward)
            case = case._replace(error=lambda _: more.error(more.ours()))
        return case._replace(baselines=by_each_backend(A, case.baselines["torch"].work))

    return make


def _kalman_update(A: Tensor, _: int) -> Case:
    """The textbook's, in plain torch calls. It measures half of the state."""
    n = A.shape[-1]
    P, identity = A @ A.mH / n, torch.eye(n, dtype=A.dtype, device=A.device)
    H, x = identity[: (n + 1) // 2], A[..., :1]

    def update(P: Tensor, x: Tensor, H: Tensor) -> tuple[Tensor, Tensor]:
        gain = P @ H.mH @ torch.inverse(H @ P @ H.mH + H @ H.mH)
        return x + gain @ (1 - H @ x), P - gain @ H @ P

    case = steps.differentiated(update, update, [P, x, H], False)
    return case._replace(setting=fl.override_torch)


_LOGARITHMS = (lambda A: fl.slogdet(A)[1:], lambda A: torch.linalg.slogdet(A)[1:])
CASES = {
    "lu_factor": _factor,
    "solve": _solve,
    "inv": _inv,
    "kalman_update": _kalman_update,
    "det": _determinant(lambda A: (fl.det(A),), lambda A: (torch.linalg.det(A),), False),
    "slogdet": _determinant(*_LOGARITHMS, False),
    "slogdet+backward": _determinant(*_LOGARITHMS, True),
}
