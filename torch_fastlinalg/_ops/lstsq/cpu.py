"""Least squares and the pseudo-inverse on the CPU: geqrf, and gesdd for what lacks rank."""

import math
from typing import Any

from torch import Tensor

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from .problem import Problem, pinv_problem
from .rank import lstsq_rule


def _solve(r: CpuRecorder, p: Problem) -> None:
    shape = p.A.shape[-2], max(p.X.shape[-2:])
    r.by_lapack("lstsq", "geqrf", shape, **p.as_fields())


def supports(A: Tensor, B: Tensor, **_: Any) -> bool:
    """ATen's path factors once a matrix that a batch shares."""
    return B.numel() > 0 and (A.shape[:-2] == B.shape[:-2] or math.prod(B.shape[:-2]) == 1)


def lstsq(r: CpuRecorder, results: list[View], A: View, B: View, **options: Any) -> None:
    X, rank, info = results
    A, B, X = (r.flat(view.over(X.batch)) for view in (A, B, X))
    _solve(r, Problem(A, B, X, rank, info, lstsq_rule(A.shape, A.dtype, **options)))


def pinv(r: CpuRecorder, results: list[View], **arguments: Any) -> None:
    _solve(r, pinv_problem(r, results, **arguments))
