"""The matrix exponential: see csrc/expm/taylor.cuh."""

from typing import Any

import torch
from torch import Tensor

from ..._runtime.plan import SMALL, Plan
from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..._tensors import contiguous
from ..matmul.cuda import gemm

_METHOD = "a Taylor polynomial and its squarings"
_SMALL = Plan("native", "expm_small", f"{_METHOD} in the registers of a few lanes")
_LARGE = Plan("native", "scale", f"{_METHOD}, by products")


def loses_to_torch(A: Tensor) -> bool:
    """cuBLAS squares faster. With a norm of 300, 128x256 has 0.9 to 1.2 times torch's speed."""
    return A.shape[-1] > (256 if A.dtype.to_real() is torch.float32 else 128)


def _by_products(r: CudaRecorder, A: View, out: View) -> None:
    batch, n, _ = A.shape
    powers = r.matrices((3 * batch, n, n), A.dtype)
    first, second, third = (powers.narrow(0, k * batch, batch) for k in range(3))
    largest, counts, most = (r.temporary(contiguous([k], torch.int32)) for k in (batch, batch, 1))
    factors = r.temporary(contiguous([batch], A.dtype.to_real()))
    scaled = {"source": A, "target": first, "target_rows": n, "largest": largest.address}
    r.launch(_LARGE, **A.as_problem(), **scaled)
    gemm(r, first, first, second)
    gemm(r, first, second, third)

    parts = {"powers": powers, "largest": largest, "factors": factors, "counts": counts}
    problem: dict[str, Any] = {name: view.address for name, view in parts.items()}
    problem |= {"dtype": A.dtype, "batch": batch, "n": n, "most": most.address}
    r.launch("expm_count", **problem)
    Y = r.matrices(A.shape, A.dtype)
    r.launch("expm_terms", **problem, r=Y.address, s=out.address)
    gemm(r, out, out, Y, addend=Y)
    r.launch("expm_terms", **problem, r=Y.address)
    gemm(r, third, Y, second, addend=second)
    places = {"excess": second.address, "spare": first.address, "out": out.address}
    r.launch("expm_square", **problem, **places, blocks=4 * r.gpu.multiprocessors)


def matrix_exp(r: CudaRecorder, results: list[View], A: View) -> None:
    A, out = r.flat(A), r.flat(results[0])
    batch, n, _ = A.shape
    if n > SMALL:
        return _by_products(r, A.mT, out.mT)
    r.launch(_SMALL, dtype=A.dtype, batch=batch, n=n, a=A, out=out.address)
