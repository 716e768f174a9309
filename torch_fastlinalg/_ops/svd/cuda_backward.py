"""The gradient of the SVD: see csrc/gaps/gaps.h."""

from typing import Any

from ..._runtime.plan import is_roomy
from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..matmul.cuda import gemm
from ..shared.cuda_failures import expose
from ..shared.cuda_gaps import Basis, gap_problem, with_phases, with_terms


def _paired(r: CudaRecorder, basis: Basis, n: int) -> Basis:
    """The first n vectors, with their product by the cotangent."""
    vectors = basis.vectors.narrow(-1, 0, n)
    if not basis.cotangent:
        return Basis(vectors, None)
    cotangent, inner = (
        basis.cotangent.narrow(-1, 0, n),
        r.matrices((*vectors.batch, n, n), vectors.dtype),
    )
    gemm(r, vectors.mH, cotangent, inner)
    return Basis(vectors, cotangent, inner)


def _outside(r: CudaRecorder, whole: Basis, paired: Basis) -> View:
    """What turns the paired vectors out of their span. The extra ones turn the other way."""
    assert whole.cotangent and paired.inner
    batch, rows, n = paired.vectors.shape
    part = r.matrices((batch, rows, n), paired.vectors.dtype)
    gemm(r, paired.vectors, paired.inner, part, factor=-1, addend=paired.cotangent)
    if extra := whole.vectors.shape[-1] - n:
        coupling = r.matrices((batch, extra, n), part.dtype)
        gemm(r, whole.cotangent.narrow(-1, n, extra).mH, paired.vectors, coupling)
        gemm(r, whole.vectors.narrow(-1, n, extra), coupling, part, factor=-1, addend=part)
    return part


def _through_vectors(
    r: CudaRecorder, problem: dict[str, Any], U: Basis, V: Basis, out: View
) -> None:
    batch, n = problem["batch"], problem["n"]
    V, tall = with_phases(r, problem, V, U), out.shape[-2] >= out.shape[-1]
    if is_roomy(out.shape, out.dtype):
        longer, shorter = (U, V) if tall else (V, U)
        bases = {"left": longer.as_field(), "right": shorter.as_field()}
        width = longer.vectors.shape[-1]
        return r.launch("svd_gradient", **problem, **bases, width=width, wide=not tall, out=out)
    left, right = _paired(r, U, n), _paired(r, V, n)
    problem, middle = (
        with_terms(r, problem, left=left, right=right),
        r.matrices((batch, n, n), out.dtype),
    )
    r.launch("divide_by_gaps", **problem, out=middle)
    whole, longer, shorter = (U, left, right) if tall else (V, right, left)
    half = r.matrices(longer.vectors.shape, out.dtype)
    gemm(r, longer.vectors, middle if tall else middle.mH, half)
    if whole.cotangent and (rows := half.shape[-2]) > n:
        r.launch("add_outside", **problem, rows=rows, part=_outside(r, whole, longer), out=half)
    a, b = (half, shorter.vectors.mH) if tall else (shorter.vectors, half.mH)
    gemm(r, a, b, out, failure_flag=U.vectors)


def svd_backward(
    r: CudaRecorder,
    results: list[View],
    U: View,
    S: View,
    Vh: View,
    gU: View | None,
    gS: View | None,
    gVh: View | None,
    broadening: float,
    as_torch: bool,
) -> None:
    out, n = r.flat(results[0]), S.shape[-1]
    problem = gap_problem(r, S, gS, out, singular=True, broadening=broadening, as_torch=as_torch)
    left, right = Basis(r.flat(U), gU and r.flat(gU)), Basis(r.flat(Vh.mH), gVh and r.flat(gVh.mH))
    if gU or gVh:
        _through_vectors(r, problem, left, right, out)
    else:
        paired = left.vectors.narrow(-1, 0, n)
        scaled = r.matrices(paired.shape, paired.dtype)
        r.copy(paired, scaled, scales=problem["value_cotangents"])
        gemm(r, scaled, right.vectors.narrow(-1, 0, n).mH, out, failure_flag=paired)
    if as_torch:
        expose(r, out, U, gU, gS and gS.as_row(), gVh)
