"""The Gaussian's gradients on the CPU, by potri and trsm."""

import math

from torch import Tensor

from ..._runtime.declaration import fits_lanes
from ..._runtime.recorder import CpuRecorder
from ..._runtime.view import View
from ..cholesky_inverse.cuda import Middle


def supports_backward(L: Tensor, Z: Tensor, gq: Tensor | None, for_A: bool, **_: object) -> bool:
    """The formula uses the lanes, but its calls cost as much as 250 small matrices here."""
    few = math.prod(L.shape[:-2]) <= 256 or not fits_lanes(L=L)
    return few and for_A and gq is not None and L.shape[:-2] == Z.shape[:-2]


def gaussian_backward(
    r: CpuRecorder, results: list[View], L: View, Z: View, gq: View, gl: View | None, **_: bool
) -> None:
    (gA, gB), Z = results, r.flat(Z)
    batch, n, nrhs = Z.shape
    problem = {"dtype": L.dtype, "batch": batch, "n": n, "middle": Middle.GAUSSIAN, "columns": nrhs}
    cotangents = {"weights": r.flat(gq.as_row()), "scale": gl and r.flat(gl.as_matrices())}
    places = {"factor": r.flat(L), "cotangent": Z, "out": gA.address, "solved": gB.address}
    r.by_lapack("congruence", "potri", (n, max(n, nrhs)), **problem, **cotangents, **places)
