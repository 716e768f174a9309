"""eigh through ATen."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._tensors import hermitian_from_lower, widened
from ..shared.reference import fix_signs, normalize, report

# Takes full Hermitian matrices; returns values, vectors or None, and which results are inaccurate.
Solver = Callable[[Tensor], tuple[Tensor, Tensor | None, Tensor]]


def scaled(solver: Solver, A: Tensor, w: Tensor, V: Tensor | None, info: Tensor) -> None:
    A = hermitian_from_lower(A).contiguous()
    power_of_two, not_finite = normalize(A)
    values, vectors, inaccurate = solver(A)
    w.copy_(values * power_of_two[..., None])
    if V is not None and vectors is not None:
        fix_signs(V.copy_(vectors))
    report(info, not_finite, inaccurate, w, V)


def all_pairs(results: list[Any], A: Tensor) -> None:
    """In double precision. In single, LAPACK fails on low rank with zero rows."""

    def solver(A: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        if results[1] is None:
            values = torch.ops.aten.linalg_eigvalsh(widened(A))
            return values, None, values[..., 0].isnan()
        values, V = torch.ops.aten.linalg_eigh(widened(A))
        return values, V, ~V.sum((-2, -1)).isfinite()

    scaled(solver, A, *results)


def subset(
    fill: Callable[[list[Any], Tensor], None],
    results: list[Any],
    A: Tensor,
    UPLO: str,
    subset_lo: int,
    **_: object,
) -> None:
    """The wanted pairs, by a function that finds all from the lower triangle."""
    (w, V, info), A = results, A.mH if UPLO in "Uu" else A
    if w.shape[-1] == A.shape[-1]:
        return fill(results, A)
    whole: Any = [w.new_empty(A.shape[:-1]), V if V is None else V.new_empty(A.shape).mT, info]
    fill(whole, A)
    for part, every in zip(results[:2], whole, strict=False):
        if part is not None:
            part.copy_(every.narrow(-1, subset_lo, w.shape[-1]))


eigh = partial(subset, all_pairs)
