"""The signs of eigenvectors and singular vectors, for the results of LAPACK."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..._runtime.recorder import CpuRecorder
from ..._runtime.target import CpuTarget, cpu_target
from ..._tensors import contiguous
from . import reference


@functools.lru_cache
def _program(target: CpuTarget, dtype: torch.dtype, batch: int, *shapes: tuple[int, ...]) -> Any:
    r, fields = CpuRecorder(target), dict[str, Any](dtype=dtype, batch=batch)
    for name, (rows, columns) in zip(("vectors", "partners"), shapes, strict=False):
        view = r.buffer(contiguous((batch, columns, rows), dtype))
        fields[name] = {"data": view and view.address, "rows": rows, "columns": columns}
    r.by_columns("signs", "a pass", shapes[0], 0, **fields)
    return r.program


def fix_signs(V: Tensor, *partners: Tensor) -> None:
    """As the reference's, in one pass over dense column-major matrices."""
    if not (target := cpu_target()):
        return reference.fix_signs(V, *partners)
    shapes = (x.shape[-2:] for x in (V, *partners))
    program = _program(target, V.dtype, V.shape[:-2].numel(), *shapes)
    program.run(target.current_stream(0), [0, V.data_ptr(), *(x.data_ptr() for x in partners)])
