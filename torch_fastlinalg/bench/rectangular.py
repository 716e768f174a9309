"""Contests of QR and the SVD."""

from collections.abc import Callable

import torch
from torch import Tensor

import torch_fastlinalg as fl

from . import gates, peers
from .contest import Contest, Peer, looping


def _qr(A: Tensor, _: int) -> Contest:
    # On CUDA, torch forms Q matrix by matrix at every size.
    most = len(A) if A.is_cpu else 4 if max(A.shape[-2:]) > 256 else 256
    peer = looping(torch.linalg.qr, A, most)
    return Contest(lambda: fl.qr(A), lambda r: gates.qr(A, *r), {"torch": peer})


def _qr_refresh(A: Tensor, _: int) -> Contest:
    """A SOAP optimizer's power iteration, in plain torch calls on one matrix at a time."""
    statistics = A @ A.mH
    bases = fl.qr(A).Q

    def refresh() -> list[tuple[Tensor, Tensor]]:
        return [torch.linalg.qr(S @ Q) for S, Q in zip(statistics, bases, strict=True)]

    def error(results: list[tuple[Tensor, Tensor]]) -> float:
        return max(gates.qr(S @ Q, *r) for S, Q, r in zip(statistics, bases, results, strict=True))

    return Contest(refresh, error, {"torch": Peer(refresh, False)}, fl.override_torch)


def _svd_peers(A: Tensor, finish: Callable[..., object]) -> dict[str, Peer]:
    def by_torch(A: Tensor) -> object:
        return finish(*torch.linalg.svd(A, full_matrices=False))

    if max(A.shape[-2:]) <= 32 or A.is_cpu:
        return {"torch": Peer(lambda: by_torch(A), False)}
    found = {"Xgesvdp looped": looping(lambda A: [finish(*peers.bare_svd(M)) for M in A], A)}
    # torch's Jacobi iteration is far behind on larger matrices.
    return found | ({"torch": looping(by_torch, A)} if min(A.shape[-2:]) <= 256 else {})


def _svd(A: Tensor, _: int) -> Contest:
    others = _svd_peers(A, lambda *results: results)
    return Contest(lambda: fl.svd_ex(A, False), lambda r: gates.svd(A, *r[:3]), others)


def _polar(A: Tensor, _: int) -> Contest:
    others = _svd_peers(A, lambda U, S, Vh: (U @ Vh, (Vh.mH * S[..., None, :]) @ Vh))
    return Contest(lambda: fl.polar(A), lambda r: gates.polar(A, *r[:2]), others)


CONTESTS = {"qr": _qr, "qr_refresh": _qr_refresh, "svd": _svd, "polar": _polar}
