"""The matrix exponential: see csrc/expm/taylor.cuh and schemes.cuh."""

from typing import Any

import torch

from ..._runtime.plan import SMALL, Plan, ceil_div
from ..._runtime.recorder import CudaRecorder
from ..._runtime.target import Gpu
from ..._runtime.view import View
from ..._tensors import contiguous
from ..matmul.cuda import LONGEST_RUN, gemm

_METHOD = "a Taylor polynomial and its squarings"
_SMALL = Plan("native", "expm_small", f"{_METHOD} in the registers of a few lanes")
_LARGE = Plan("native", "scale", f"{_METHOD}, by products")
_SQUARE, _CUBE, _SIXTH, _INNER, _OUTER = _PRODUCTS = range(5)


def _lowers_degree(batch: int, n: int) -> bool:
    """It loses tiny entries that only high powers reach, as torch does for a lone matrix."""
    return batch == 1 and n >= 1024


def _sm90_columns(dtype: torch.dtype, batch: int, n: int, gpu: Gpu) -> int:
    """Wide tiles gain only in float64. Those of 64x64 are quicker for a few small matrices."""
    narrow = batch * ceil_div(n, 128) * ceil_div(n, 64)
    if not gpu.warpgroups or n <= 64 or 2 * narrow <= gpu.multiprocessors:
        return 0
    return 128 if dtype is torch.float64 and narrow > 2 * gpu.multiprocessors else 64


def _plan_squarings(dtype: torch.dtype, batch: int, n: int, gpu: Gpu) -> Plan:
    columns = _sm90_columns(dtype, batch, n, gpu)
    settings = {"sm90_columns": columns, "blocks": gpu.multiprocessors * (1 if columns else 4)}
    tiles = f"128x{columns}" if columns else "64x64"
    algorithm = f"all squarings in one launch of {tiles} tiles"
    return Plan("native", "expm_square", algorithm, settings=settings, cooperative=columns > 0)


def _by_products(r: CudaRecorder, A: View, out: View) -> None:
    (batch, n, _), real = A.shape, A.dtype.to_real()
    places = 3 if real is torch.float32 else 4
    powers = r.matrices((places * batch, n, n), A.dtype)
    first, second, third, *sixth = (powers.narrow(0, k * batch, batch) for k in range(places))
    sizes = {"largest": batch, "counts": batch, "most": 1, "skips": len(_PRODUCTS) * batch}
    problem: dict[str, Any] = {
        name: r.temporary(contiguous([size], torch.int32)).address for name, size in sizes.items()
    }
    problem |= {"dtype": A.dtype, "batch": batch, "n": n, "powers": powers.address}
    problem["weights"] = r.temporary(contiguous((batch, 5, 5), real)).address
    problem["lowered"] = lowered = _lowers_degree(batch, n)

    def multiply(product: int, a: View, b: View, c: View, **options: View) -> None:
        skip = problem["skips"] + 4 * product * batch if lowered or product == _SIXTH else None
        gemm(r, a, b, c, skip=skip, run_terms=LONGEST_RUN, **options)

    scaled = {"source": A, "target": first, "target_rows": n, "largest": problem["largest"]}
    r.launch(_LARGE, **A.as_problem(), **scaled)
    if lowered:
        r.launch("expm_lower_degree", **problem)
    multiply(_SQUARE, first, first, second)
    multiply(_CUBE, first, second, third)
    r.launch("expm_count", **problem)
    if sixth:
        multiply(_SIXTH, third, third, sixth[0])

    r.launch("expm_terms", **problem, s=out.address)
    P, Q, Y, S, T = first, second, third, out, sixth[0] if sixth else out
    multiply(_INNER, S, T, Y, addend=Y)
    r.launch("expm_add", **problem)
    multiply(_OUTER, Q, Y, P, addend=P)
    r.launch(_plan_squarings(A.dtype, batch, n, r.gpu), **problem, out=out.address)


def matrix_exp(r: CudaRecorder, results: list[View], A: View) -> None:
    A, out = r.flat(A), r.flat(results[0])
    batch, n, _ = A.shape
    if n > SMALL:
        return _by_products(r, A.mT, out.mT)
    r.launch(_SMALL, dtype=A.dtype, batch=batch, n=n, a=A, out=out.address)
