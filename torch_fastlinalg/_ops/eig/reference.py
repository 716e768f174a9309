"""The general eigenproblem through ATen."""

from typing import Any

import torch
from torch import Tensor
from torch.linalg import eig as _geev
from torch.linalg import eigvals as _geev_values

from ..._errors import argument_error
from ..._runtime.target import is_capturing
from ..shared import reference


def _solve(A: Tensor, w: Tensor, V: Tensor | None) -> None:
    """One matrix that does not converge makes torch raise for all, so those are then halved."""
    try:
        values, vectors = (_geev_values(A), None) if V is None else _geev(A)
    except torch.linalg.LinAlgError:
        if len(A) == 1:
            w.fill_(torch.nan)
            return
        for half in (slice(len(A) // 2), slice(len(A) // 2, None)):
            _solve(A[half], w[half], V if V is None else V[half])
        return
    w.copy_(values)
    if V is not None and vectors is not None:
        reference.fix_signs(V.copy_(vectors))


def eig(results: list[Any], A: Tensor) -> None:
    (w, V, info), n = results, A.shape[-1]
    if is_capturing(A):
        raise argument_error("eig", f"at n = {n} it waits for the device, which no graph can hold")
    not_finite = ~A.isfinite().all((-2, -1))
    A = A.masked_fill(not_finite[..., None, None], 0)
    _solve(A.reshape(-1, n, n), w.view(-1, n), V if V is None else V.view(-1, n, n))
    reference.report(info, not_finite, not_finite, w, V)


def eigvals(results: list[Tensor], A: Tensor) -> None:
    w, info = results
    eig([w, None, info], A)
