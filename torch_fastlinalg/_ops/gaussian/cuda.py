"""The Gaussian's two terms, and their gradients."""

from ..._runtime.plan import SMALL
from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..cholesky.cuda import factor
from ..cholesky_inverse.cuda import Middle, adjoint_times, invert_triangle, small_congruence
from ..matmul.cuda import Output, summed_gemm
from ..shared.cuda_failures import failure_flags
from ..triangular.cuda import substitute


def _column_sums(r: CudaRecorder, X: View, sums: View, logarithms: bool = False) -> None:
    X = r.flat(X)
    r.launch("column_sums", **X.as_problem(), source=X, sums=sums.address, logarithms=logarithms)


def gaussian(r: CudaRecorder, results: list[View], A: View, B: View) -> None:
    inv_quad, logdet, info, *kept = results
    shapes = A.shape, (*inv_quad.shape[:-1], *B.shape[-2:])
    L, Z = kept or [r.matrices(shape, A.dtype) for shape in shapes]
    # Without lo·lo, the quadratic form of a Brownian covariance can be 15% over its tolerance.
    factor(r, A, L, info, with_lo_lo=True)
    _column_sums(r, L.diagonal(), logdet, logarithms=True)
    if Z.numel():
        substitute(r, L, B, Z)
        _column_sums(r, Z, inv_quad)


def gaussian_backward(
    r: CudaRecorder,
    results: list[View],
    L: View,
    Z: View,
    gq: View | None,
    gl: View | None,
    **_: bool,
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
                result = Output.LOWER_ONLY if gl and not small else Output.HERMITIAN
                options = {"factor": -0.5, "addend": gA if gl and small else None}
                summed_gemm(r, gB, alpha.mH, gA, failure_flag, result=result, **options)
    if gA and gl and not small:
        M = r.matrices(L.shape, L.dtype)
        invert_triangle(r, L, M)
        adjoint_times(
            r, M, M, gA, result=Output.HERMITIAN, scale=gl, failure_flag=L, addend=gq and gA
        )
