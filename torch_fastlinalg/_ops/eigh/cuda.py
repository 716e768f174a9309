"""The eigendecomposition and its gradient."""

from functools import partial

import torch

from ..._runtime.plan import SMALL
from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..._tensors import contiguous
from ..matmul.cuda import Output, gemm, scaled_outer_product
from ..shared.cuda_failures import expose
from ..shared.cuda_gaps import Basis, gap_problem, with_phases, with_terms
from . import cuda_subspace
from .cuda_plan import plan_eigh


def decompose(
    r: CudaRecorder,
    A: View,
    w: View,
    V: View | None,
    info: View,
    first: int = 0,
    slack: float = 0,
    skip: int | None = None,
) -> None:
    """Fills the dense w and V with the eigenpairs from the given one on. `slack` is Subspace's.

    Matrices to `skip` hold zeros, and may get no results. It is not for a few pairs.
    """
    with r.scope():
        A = r.flat(A)
        (batch, n, _), count = A.shape, w.shape[-1]
        wanted = range(first, first + count)
        width = cuda_subspace.block_width(batch, n, wanted)
        plan = plan_eigh(A.dtype, batch, n, r.target, V is not None, wanted, bool(skip or width))
        if count < n and "wanted" not in plan.settings:
            values = r.temporary(contiguous((*w.shape[:-1], n), w.dtype))
            vectors = V and r.matrices((*V.shape[:-1], n), V.dtype)
            decompose(r, A, values, vectors, info)
            for whole, part in ((values, w), (vectors, V)):
                if whole and part:
                    r.copy(whole.narrow(-1, first, count), part)
            return
        sizes = [("values", w, count), ("vectors", V, n * count), ("info", info, 1)]
        if skip and n > SMALL:
            assert not width
            sizes.append(("done", info._replace(address=skip), 1))
        if width:
            done = r.temporary(contiguous([batch], torch.int32))
            sizes.append(("done", done, 1))
            with r.scope():
                iteration = cuda_subspace.Iteration(r, A, width, partial(decompose, r))
                iteration.run(w, V, info, done, first > 0, slack)
        for start in range(0, batch, plan.chunk or batch):
            chunk = A.narrow(0, start, min(plan.chunk or batch, batch - start))
            outputs = {
                name: view and view.address + start * each * view.dtype.itemsize
                for name, view, each in sizes
            }
            r.launch(plan, dtype=A.dtype, batch=chunk.shape[0], n=n, a=chunk, **outputs)


def eigh(
    r: CudaRecorder, results: list[View], A: View, UPLO: str, subset_lo: int, **_: object
) -> None:
    w, V, info = results
    decompose(r, A.mH if UPLO in "Uu" else A, w, V, info, subset_lo % A.shape[-1])


def eigh_backward(
    r: CudaRecorder,
    results: list[View],
    w: View,
    V: View,
    gw: View | None,
    gV: View | None,
    broadening: float,
    as_torch: bool,
) -> None:
    out, basis = r.flat(results[0].in_column_order()), Basis(r.flat(V), gV and r.flat(gV))
    problem = gap_problem(r, w, gw, V, broadening=broadening, as_torch=as_torch)
    vectors = basis.vectors
    if gV:
        basis = with_phases(r, problem, basis)
    if V.shape[-1] <= SMALL:
        r.launch("eigh_gradient", **problem, left=basis.as_field(), out=out)
    elif not basis.cotangent:
        scaled_outer_product(r, vectors, problem["value_cotangents"], out, failure_flag=vectors)
    else:
        gemm(r, vectors.mH, basis.cotangent, out)
        r.launch(
            "divide_by_gaps", **with_terms(r, problem, left=basis._replace(inner=out)), out=out
        )
        half = r.matrices(out.shape, out.dtype)
        gemm(r, vectors, out, half)
        gemm(r, half, vectors.mH, out, result=Output.HERMITIAN, failure_flag=vectors)
    if as_torch:
        expose(r, out, V, gw and gw.as_row(), gV)
