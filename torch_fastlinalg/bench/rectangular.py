"""Cases of QR and the SVD."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import torch_fastlinalg as fl

from . import baselines, tolerances
from .case import Baseline, Case, looping


def _is_single_on_cuda(A: Tensor) -> bool:
    """Then a Gram matrix in double meets our tolerances, up to a condition of about 1e5."""
    return A.is_cuda and A.dtype in (torch.float32, torch.complex64)


def _qr(A: Tensor, _: int) -> Case:
    # On CUDA, torch forms Q matrix by matrix at every size.
    most = len(A) if A.is_cpu else 4 if max(A.shape[-2:]) > 256 else 256
    others = {"torch": looping(torch.linalg.qr, A, most)}
    if _is_single_on_cuda(A) and A.shape[-2] >= A.shape[-1]:
        others["CholeskyQR"] = Baseline(lambda: baselines.cholesky_qr(A), False)
    if A.is_cuda and len(A) > 1 and min(A.shape[-2:]) > 32:
        others["torch on 8 streams"] = looping(baselines.on_streams(torch.linalg.qr, 8), A, 16)
    return Case(lambda: fl.qr(A), lambda r: tolerances.qr(A, *r), others)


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


def svd_baselines(A: Tensor, finish: Callable[..., object]) -> dict[str, Baseline]:
    def by_torch(A: Tensor, driver: str | None = None) -> object:
        return finish(*torch.linalg.svd(A, full_matrices=False, driver=driver))

    if max(A.shape[-2:]) <= 32 or A.is_cpu:
        found = {"torch": Baseline(lambda: by_torch(A), False)}
    else:
        found = {
            "torch": looping(by_torch, A, 4 if min(A.shape[-2:]) <= 256 else 1),
            "Xgesvdp looped": looping(lambda A: [finish(*baselines.bare_svd(M)) for M in A], A),
        }
    if _is_single_on_cuda(A):
        parts = A.split(2**15)  # It fails on a batch of 65,536.
        found["gesvda"] = Baseline(lambda: [by_torch(part, "gesvda") for part in parts], False)
    return found


def _svd(A: Tensor, _: int) -> Case:
    others = svd_baselines(A, lambda *results: results)
    return Case(lambda: fl.svd_ex(A, False), lambda r: tolerances.svd(A, *r[:3]), others)


def _top_triplets(A: Tensor, _: int, count: int = 16) -> Case:
    count = min(count, *A.shape[-2:])
    return Case(
        lambda: fl.svd_ex(A, subset_by_index=(0, count)),
        lambda r: tolerances.leading_triplets(A, *r[:3]),
        svd_baselines(A, lambda *results: results),
    )


def _polar(A: Tensor, _: int) -> Case:
    others = svd_baselines(A, lambda U, S, Vh: (U @ Vh, (Vh.mH * S[..., None, :]) @ Vh))
    return Case(lambda: fl.polar(A), lambda r: tolerances.polar(A, *r[:2]), others)


def _lowrank(q: int, A: Tensor, _: int) -> Case:
    """The result must be the SVD of A's projection on its own left vectors."""

    def error(results: tuple[Tensor, ...]) -> float:
        U, S, V = results if A.shape[-2] >= A.shape[-1] else results[::-1]
        B, basis = tolerances.wide(A if A.shape[-2] >= A.shape[-1] else A.mH), tolerances.wide(U)
        return tolerances.svd((basis @ (basis.mH @ B)).to(A.dtype), U, S, V.mH)

    by_torch = Baseline(lambda: torch.svd_lowrank(A, q, 4), False)
    return Case(lambda: fl.svd_lowrank(A, q, 4), error, {"torch": by_torch})


CASES: dict[str, Callable[[Tensor, int], Case]] = {
    "qr": _qr,
    "qr_refresh": _qr_refresh,
    "svd": _svd,
    "svd_top": _top_triplets,
    "svd_lowrank32": partial(_lowrank, 32),
    "svd_lowrank256": partial(_lowrank, 256),
    "polar": _polar,
}
