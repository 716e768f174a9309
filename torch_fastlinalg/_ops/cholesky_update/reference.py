"""The update through ATen, as a loop over the columns."""

import torch
from torch import Tensor

from ..._tensors import diagonal, per_matrix, widened
from ..shared.reference import fill_nan


def cholesky_update(
    results: list[Tensor], L: Tensor, V: Tensor, downdate: bool, upper: bool
) -> None:
    """The rotations of csrc/cholesky/update.cu."""
    out, info = results
    V = V if V.shape[-1] else V.new_zeros(V.shape[-2], 1)
    columns = widened(L.mH if upper else L).expand(out.shape).tril().mT.contiguous()
    vectors = widened(V).expand(*out.shape[:-1], -1).mT.clone()
    for vector in vectors.unbind(-2):
        for j, column in enumerate(columns.unbind(-2)):
            x, v = column[..., j:], vector[..., j:]
            size, other = x[..., :1].abs(), v[..., :1].abs()
            if downdate:
                length = (size - other).where(size > other, torch.nan).sqrt() * (
                    size + other
                ).sqrt()
                a, b = x[..., :1] / length, -v[..., :1] / length
                x.copy_(a.conj() * x + b.conj() * v)
                v.copy_((v + b * x) * (length / size))
            else:
                length = size.hypot(other)
                a = (x[..., :1] / length).where(length != 0, 1)
                b = (v[..., :1] / length).where(length != 0, 0)
                turned = a.conj() * x + b.conj() * v
                v.copy_(a * v - b * x)
                x.copy_(turned)
            x[..., :1] = length
    out.copy_(columns.conj() if upper else columns.mT)
    good = diagonal(out).isfinite().cumprod(-1).sum(-1)
    info.copy_(torch.where(good == out.shape[-1], 0, good + 1))
    fill_nan(out, per_matrix(info != 0))
