"""Cases of QR and the SVD."""

from collections.abc import Callable

import torch
from torch import Tensor

import torch_fastlinalg as fl

from . import baselines, tolerances
from .case import Baseline, Case, looping


def _qr(A: Tensor, _: int) -> Case:
    # On CUDA, torch forms Q matrix by matrix at every size.
    most = len(A) if A.is_cpu else 4 if max(A.shape[-2:]) > 256 else 256
    baseline = looping(torch.linalg.qr, A, most)
    return Case(lambda: fl.qr(A), lambda r: tolerances.qr(A, *r), {"torch": baseline})


def _qr_refresh(A: Tensor, _: int) -> Case:
    """A SOAP optimizer's power iteration, in plain torch calls on one matrix at a time."""
    statistics = A @ A.mH
    bases = fl.qr(A).Q

    def refresh() -> list[tuple[Tensor, Tensor]]:
        return [torch.linalg.qr(S @ Q) for S, Q in zip(statistics, bases, strict=True)]

    def error(results: list[tuple[Tensor, Tensor]]) -> float:
        return max(
            tolerances.qr(S @ Q, *r) for S, Q, r in zip(statistics, bases, results, strict=True)
        )

    return Case(refresh, error, {"torch": Baseline(refresh, False)}, fl.override_torch)


def _svd_baselines(A: Tensor, finish: Callable[..., object]) -> dict[str, Baseline]:
    def by_torch(A: Tensor) -> object:
        return finish(*torch.linalg.svd(A, full_matrices=False))

    if max(A.shape[-2:]) <= 32 or A.is_cpu:
        return {"torch": Baseline(lambda: by_torch(A), False)}
    found = {"Xgesvdp looped": looping(lambda A: [finish(*baselines.bare_svd(M)) for M in A], A)}
    # torch's Jacobi iteration is far behind on larger matrices.
    return found | ({"torch": looping(by_torch, A)} if min(A.shape[-2:]) <= 256 else {})


def _svd(A: Tensor, _: int) -> Case:
    others = _svd_baselines(A, lambda *results: results)
    return Case(lambda: fl.svd_ex(A, False), lambda r: tolerances.svd(A, *r[:3]), others)


def _polar(A: Tensor, _: int) -> Case:
    others = _svd_baselines(A, lambda U, S, Vh: (U @ Vh, (Vh.mH * S[..., None, :]) @ Vh))
    return Case(lambda: fl.polar(A), lambda r: tolerances.polar(A, *r[:2]), others)


CASES = {"qr": _qr, "qr_refresh": _qr_refresh, "svd": _svd, "polar": _polar}
