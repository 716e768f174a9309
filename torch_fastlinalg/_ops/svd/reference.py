"""The SVD through ATen, in double precision."""

from typing import Any

import torch
from torch import Tensor

from ..._tensors import widened
from ..shared.reference import fix_signs, normalize, report


def svd(results: list[Any], A: Tensor, full_matrices: bool, **_: object) -> None:
    U, S, Vh, info = results
    A = A.clone(memory_format=torch.contiguous_format)
    power_of_two, not_finite = normalize(A)
    left, values, right = torch.ops.aten._linalg_svd(widened(A), full_matrices, U is not None)
    S.copy_(values * power_of_two[..., None])
    if U is not None:
        fix_signs(Vh.copy_(right).mT, U.copy_(left))
    report(info, not_finite, not_finite, S, U, Vh)


def svdvals(results: list[Tensor], A: Tensor, **_: object) -> None:
    S, info = results
    svd([None, S, None, info], A, False)
