"""What a user would write without this library, where one torch call does not do it well."""

from typing import Any

import torch
from torch import Tensor

from .._backends import cusolver

_WORKSPACE_BYTES = 16 * 2**30


def bare_eigh(A: Tensor, vectors: bool = True) -> tuple[Tensor, Tensor]:
    """cusolverDnXsyevBatched with no scaling and no check. Before 2.12, torch loops instead."""
    V = A.mT.clone(memory_format=torch.contiguous_format)
    w = A.new_empty(A.shape[:-1], dtype=A.dtype.to_real())
    status = A.new_empty(len(A), dtype=torch.int32)
    count = cusolver.chunk_size(V, w, vectors, _WORKSPACE_BYTES)
    for parts in zip(V.split(count), w.split(count), status.split(count), strict=True):
        cusolver.syev_batched(*parts, vectors)
    return w, V.mT


def eigh_gradient(w: Tensor, V: Tensor, gw: Tensor, gV: Tensor) -> Tensor:
    """torch's formula."""
    X = V.mH @ gV
    inner = 0.5 * (X - X.mH) / (w[..., None, :] - w[..., None])
    inner.diagonal(dim1=-2, dim2=-1).copy_(gw)
    return V @ inner @ V.mH


class _BareEigh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor) -> tuple[Tensor, Tensor]:
        pairs = bare_eigh(A)
        ctx.save_for_backward(*pairs)
        return pairs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return eigh_gradient(*ctx.saved_tensors, *grads)


def batched_eigh(A: Tensor) -> tuple[Tensor, Tensor]:
    """`bare_eigh` with a gradient. On the CPU, torch's own."""
    return _BareEigh.apply(A) if A.is_cuda else torch.linalg.eigh(A)


def power(A: Tensor, p: float) -> Tensor:
    w, V = batched_eigh(A)
    return (V * w[..., None, :] ** p) @ V.mH


def inv_quad_logdet(A: Tensor, B: Tensor) -> tuple[Tensor, Tensor]:
    L = torch.linalg.cholesky_ex(A).L
    Z = torch.linalg.solve_triangular(L, B, upper=False)
    squares = (Z.conj() * Z).real if Z.is_complex() else Z.square()
    return squares.sum(-2), 2 * L.diagonal(dim1=-2, dim2=-1).real.log().sum(-1)
