"""eigh on the CPU: a matrix in each lane of a vector up to 32×32, and syevd above."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from ..shared.cpu_retry import is_finite, with_retry
from ..shared.cpu_signs import fix_signs
from . import reference


def eigh(
    r: CpuRecorder, results: list[View], A: View, UPLO: str, subset_lo: int, **_: object
) -> None:
    (w, V, info), A, n = results, r.flat(A.mH if UPLO in "Uu" else A), A.shape[-1]
    problem = {"dtype": A.dtype, "batch": A.shape[0], "n": n, "a": A, "info": info.address}
    problem |= {"first": subset_lo % n, "width": w.shape[-1], "values": w.address}
    r.in_lanes(
        "eigh", "Householder and implicit QL", 20, (n, n), **problem, vectors=V and V.address
    )


def _syevd(results: list[Any], A: Tensor) -> None:
    w, V, info = results
    vectors = A.new_empty(0) if V is None else V
    torch.ops.aten._linalg_eigh.eigenvalues(
        A, "L", V is not None, eigenvalues=w, eigenvectors=vectors
    )
    info.zero_()


def _all_pairs(results: list[Any], A: Tensor) -> None:
    # The other triangle must not decide about a retry.
    with_retry(_syevd, reference.all_pairs, results, A if is_finite(A) else A.tril())
    if results[1] is not None:
        fix_signs(results[1])


by_lapack = partial(reference.subset, _all_pairs)
