"""eigh through ATen."""

import math
from typing import Any

import torch
from torch import Tensor

from .._plan.cpu import plan_signs
from .._plan.plan import DTYPE_CODES
from .._target import Target, cpu_target
from .._tensors import subset_range, widened
from . import cusolver, equal_entries, scaled
from .aten import stock_kernels


def _solver(A: Tensor, vectors: bool) -> tuple[Tensor, Tensor | None, Tensor]:
    """LAPACK fails in single precision on low rank with zero rows.

    On many equal entries it also loses orthogonality, which in double a Newton step restores.
    """
    if not vectors:
        if (needy := equal_entries.in_double(A)) is not None:
            equal_entries.stir_both_sides(A, needy)
        values = torch.ops.aten.linalg_eigvalsh(widened(A))
        return values, None, values[..., 0].isnan()
    values, V = torch.ops.aten.linalg_eigh(widened(A))
    if V.dtype is A.dtype:
        V = equal_entries.newton_schulz_step(V)
    return values, V, ~V.sum((-2, -1)).isfinite()


def _carefully(A: Tensor, w: Tensor, V: Tensor | None, info: Tensor) -> None:
    scaled.eigh(lambda A: _solver(A, V is not None), A, w, V, info)


def _directly(cpu: Target, A: Tensor, w: Tensor, V: Tensor, info: Tensor) -> None:
    """LAPACK in the matrices' own precision, and in place. Sets `info` for those that need care."""
    awkward = equal_entries.has_many(V.copy_(A), zeros_too=True)
    if not V.sum().isfinite():
        awkward |= ~V.tril_().sum((-2, -1)).isfinite()
    info.copy_(awkward)
    if awkward.all():
        return
    if awkward.any():
        V[awkward] = 0
    try:
        torch.ops.aten._linalg_eigh.eigenvalues(V, "L", True, eigenvalues=w, eigenvectors=V)
    except torch.linalg.LinAlgError:
        info.fill_(1)
        return
    info.add_(~w.isfinite().all(-1))
    (batch, n), program = w.shape, cpu.kernels.Program(0)
    places = {name: i << cpu.kernels.OFFSET_BITS for i, name in enumerate(("vectors", "info"), 2)}
    problem = {"dtype": DTYPE_CODES[V.dtype], "batch": batch, "n": n}
    program.fix_signs(0, problem | places | plan_signs(n, cpu).settings)
    program.run(cpu.current_stream(0), [0, V.data_ptr(), info.data_ptr()])


def _all_pairs(A: Tensor, w: Tensor, V: Tensor | None, info: Tensor) -> None:
    if V is None or not A.is_cpu or not (cpu := cpu_target()):
        return _carefully(A, w, V, info)
    batch, n = math.prod(A.shape[:-2]), A.shape[-1]
    A, w, V, info = A.reshape(batch, n, n), w.view(batch, n), V.view(batch, n, n), info.view(batch)
    _directly(cpu, A, w, V, info)
    if (again := info != 0).any():
        parts = w[again], V[again], info[again]
        _carefully(A[again], *parts)
        w[again], V[again], info[again] = parts


@stock_kernels()
def eigh(op: str, results: list[Any], A: Tensor, UPLO: str, backend: str, *options: Any) -> None:
    (w, V, info), n = results, A.shape[-1]
    if w.shape[-1] < n:
        whole: Any = [w.new_empty(A.shape[:-1]), V if V is None else V.new_empty(A.shape).mT, info]
        eigh(op, whole, A, UPLO, backend)
        for part, all_pairs in zip(results[:2], whole, strict=False):
            if part is not None:
                part.copy_(all_pairs[..., slice(*subset_range(n, *options[-2:]))])
    elif backend == "cusolver":
        cusolver.eigh(op, A.mH if UPLO in "Uu" else A, w, V, info)
    else:
        _all_pairs(A.mH if UPLO in "Uu" else A, w, V, info)
