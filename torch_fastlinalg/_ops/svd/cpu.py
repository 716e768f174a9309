"""The SVD on the CPU: a matrix in each lane of a vector up to 32×32, and gesdd above."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from ..shared.cpu_retry import with_retry
from ..shared.cpu_signs import fix_signs
from . import reference
from .cuda import problem


def svd(r: CpuRecorder, results: list[Any], A: View, full_matrices: bool, **_: object) -> None:
    U, S, Vh, info = results
    fields = problem(r.flat(A), U, S, Vh, info, full_matrices)
    r.in_lanes("svd", "one-sided Jacobi", 50, A.shape[-2:], **fields)


def svdvals(r: CpuRecorder, results: list[View], A: View, **_: object) -> None:
    S, info = results
    svd(r, [None, S, None, info], A, False)


def by_lapack(results: list[Any], A: Tensor, full_matrices: bool, **_: object) -> None:
    def gesdd(results: list[Any], A: Tensor) -> None:
        U, S, Vh, info = results
        left, values, right = torch.ops.aten._linalg_svd(A, full_matrices, U is not None)
        S.copy_(values)
        if U is not None:
            fix_signs(Vh.copy_(right).mT, U.copy_(left))
        info.zero_()

    with_retry(gesdd, partial(reference.svd, full_matrices=full_matrices), results, A)
