"""The Cholesky factorisation, the Gaussian's two terms, and their gradients."""

from typing import Any

from ..._plan import SMALL, plan_cholesky
from ..._plan.cpu import plan_lanes
from ..jitter import Jitter
from .failures import expose, failure_flags
from .inverse import Middle, adjoint_times, invert_triangle, mirrored_gemm, small_congruence
from .product import Part, Result, product, summed_gemm
from .recorder import Recorder
from .solve import substitute
from .view import View


def factor(
    r: Recorder,
    A: View,
    L: View,
    info: View,
    upper: bool = False,
    with_lo_lo: bool = False,
    **retries: Any,
) -> None:
    with r.scope():
        A, L = r.flat(A.mH if upper else A), r.flat(L.mH if upper else L)
        batch, n, _ = A.shape
        if r.target.vector_bytes:
            plan = plan_lanes("cholesky", n, n, r.target)
        else:
            plan = plan_cholesky(A.dtype, batch, n, r.gpu, with_lo_lo)
        r.launch(plan, dtype=A.dtype, batch=batch, n=n, a=A, factor=L, info=info.address, **retries)


def cholesky(r: Recorder, results: list[View], A: View, upper: bool, *_: object) -> None:
    L, info = results
    factor(r, A, L, info, upper)


def cholesky_jittered(r: Recorder, results: list[View], A: View, *options: Any) -> None:
    (L, amounts, info), (*retries, upper) = results, options
    jitter = Jitter.of(amounts.dtype, *retries)._asdict() | {"amounts": amounts.address}
    factor(r, A, L, info, upper, jitter=jitter)


def _gradient(r: Recorder, L: View, grad: View, out: View) -> None:
    """Mᴴ S M with M = L⁻¹. Every product has a triangular operand and result: 5n³/3 in all."""
    if L.shape[-1] <= SMALL:
        return small_congruence(r, Middle.CHOLESKY, L, out, cotangent=grad)
    M, W = r.matrices(L.shape, L.dtype), r.matrices(L.shape, L.dtype)
    invert_triangle(r, L, M)
    if L.dtype.is_complex:
        # As in torch, S keeps a complex diagonal, so neither it nor the result is Hermitian.
        r.copy(mirrored_gemm(r, L, grad, out, factor=0.5), out.diagonal())
        product(r, out, M, W, b_part=Part.LOWER)
        return product(r, M.mH, W, out, a_part=Part.UPPER, failure_flag=L)
    adjoint_times(r, L, grad, out, factor=0.5, result=Result.HERMITIAN)
    product(r, out, M, W, b_part=Part.LOWER, result=Result.LOWER_ONLY)
    adjoint_times(r, M, W, out, result=Result.HERMITIAN, failure_flag=L)


def cholesky_backward(
    r: Recorder, results: list[View], L: View, grad: View, upper: bool, as_torch: bool
) -> None:
    out = results[0].in_column_order()
    if upper:
        L, grad = L.mH, grad.mH
    _gradient(r, L, grad, out)
    if as_torch:
        expose(r, out, L, grad)


def _column_sums(r: Recorder, X: View, sums: View, logarithms: bool = False) -> None:
    X = r.flat(X)
    r.launch("column_sums", **X.as_problem(), source=X, sums=sums.address, logarithms=logarithms)


def gaussian(r: Recorder, results: list[View], A: View, B: View) -> None:
    inv_quad, logdet, info, *kept = results
    shapes = A.shape, (*inv_quad.shape[:-1], *B.shape[-2:])
    L, Z = kept or [r.matrices(shape, A.dtype) for shape in shapes]
    # With fewer products, the quadratic form of a Brownian covariance can miss its tolerance by 15%.
    factor(r, A, L, info, with_lo_lo=True)
    _column_sums(r, L.diagonal(), logdet, logarithms=True)
    if Z.numel():
        substitute(r, L, B, Z)
        _column_sums(r, Z, inv_quad)


def gaussian_backward(
    r: Recorder, results: list[View], L: View, Z: View, gq: View | None, gl: View | None, _: bool
) -> None:
    """With α = L⁻ᴴ Z: gB = 2 α diag(gq), and gA = gl A⁻¹ - α diag(gq) αᴴ."""
    gA, gB = results
    gA, gq, gl = gA and gA.in_column_order(), gq and gq.as_row(), gl and gl.as_matrices()
    n, nrhs = Z.shape[-2:]
    small = n <= SMALL
    if gA and gq and small and nrhs <= n and Z.batch == L.batch:
        cotangents = {"cotangent": Z, "columns": nrhs, "scale": gl, "weights": gq}
        return small_congruence(r, Middle.GAUSSIAN, L, gA, solved=gB.address, **cotangents)
    if gA and gl and small:
        small_congruence(r, Middle.GAUSSIAN, L, gA, scale=gl)
    if gq:
        with r.scope():
            alpha, failure_flag = r.matrices(Z.shape, Z.dtype), failure_flags(r, Z.row(-1))
            substitute(r, L.mH, Z, alpha, upper=True)
            r.copy(alpha, gB, scales=gq, failure_flag=failure_flag, factor=2)
            if gA:
                result = Result.LOWER_ONLY if gl and not small else Result.HERMITIAN
                options = {"factor": -0.5, "addend": gA if gl and small else None}
                summed_gemm(r, gB, alpha.mH, gA, failure_flag, result=result, **options)
    if gA and gl and not small:
        M = r.matrices(L.shape, L.dtype)
        invert_triangle(r, L, M)
        adjoint_times(
            r, M, M, gA, result=Result.HERMITIAN, scale=gl, failure_flag=L, addend=gq and gA
        )
