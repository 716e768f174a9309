"""The general eigenproblem: see csrc/eig/eig.h."""

from typing import Any

from ..._runtime.recorder import CudaRecorder, Recorder
from ..._runtime.view import View
from ..shared.cuda_teams import plan_teams

MOST_SWEEPS = 300  # For one eigenvalue or pair. LAPACK gives up at as many.


def problem(r: Recorder, results: list[View], A: View) -> dict[str, Any]:
    """The results may lack the vectors."""
    (w, *V, info), A = results, r.flat(A)
    outputs = {"values": w.address, "vectors": V[0].address if V else None, "info": info.address}
    return {"dtype": A.dtype, "batch": A.shape[0], "n": A.shape[-1], "a": A, **outputs}


def eig(r: CudaRecorder, results: list[View], A: View) -> None:
    fields = problem(r, results, A)
    batch, size = fields["batch"], A.shape[-1] ** 2 * A.dtype.itemsize
    plan = plan_teams("eig_small", "Hessenberg QR", batch, size, r.gpu, most_sweeps=MOST_SWEEPS)
    r.launch(plan, **fields)
