"""The update on the CPU: a matrix in each lane up to 32×32, and down the columns above."""

from typing import Any

from ..._runtime.plan import SMALL
from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from .cuda import problem


def cholesky_update(r: CpuRecorder, results: list[View], **arguments: Any) -> None:
    if not results[0].numel():
        return
    fields, shape = problem(r, results, **arguments), results[0].shape[-2:]
    if fields["vectors"] and shape[0] <= SMALL:
        r.in_lanes("update", "rotations", fields["vectors"], shape, **fields)
    else:
        r.by_columns("update", "rotations", shape, fields["vectors"], **fields)
