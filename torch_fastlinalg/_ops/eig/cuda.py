"""The general eigenproblem: see csrc/eig/eig.h."""

from typing import Any

from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..shared.cuda_teams import plan_teams

MOST_SWEEPS = 300  # For one eigenvalue or pair. LAPACK gives up at as many.


def eig(r: CudaRecorder, results: list[Any], A: View) -> None:
    (w, V, info), A = results, r.flat(A)
    batch, n, _ = A.shape
    size = n * n * A.dtype.itemsize
    plan = plan_teams("eig_small", "Hessenberg QR", batch, size, r.gpu, most_sweeps=MOST_SWEEPS)
    outputs = {"values": w.address, "vectors": V and V.address, "info": info.address}
    r.launch(plan, dtype=A.dtype, batch=batch, n=n, a=A, **outputs)


def eigvals(r: CudaRecorder, results: list[View], A: View) -> None:
    w, info = results
    eig(r, [w, None, info], A)
