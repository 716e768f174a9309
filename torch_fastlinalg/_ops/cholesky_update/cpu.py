"""The update on the CPU, at any size: see csrc/cpu/update.cpp."""

from typing import Any

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from .cuda import problem


def cholesky_update(r: CpuRecorder, results: list[View], **arguments: Any) -> None:
    if results[0].numel():
        fields = problem(r, results, **arguments)
        r.by_columns("update", "rotations", results[0].shape[-2:], fields["vectors"], **fields)
