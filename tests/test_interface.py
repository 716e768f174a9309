"""Schemas, plans and error messages, word for word. EXPECTTEST_ACCEPT=1 rewrites them."""

import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from expecttest import assert_expected_inline
from support import GPUS, emulated

import torch_fastlinalg as fl
from torch_fastlinalg._runtime import target as _target
from torch_fastlinalg._runtime.registry import runners


def test_schemas():
    """Exported programs hold these, so they may only gain trailing arguments with defaults."""
    assert_expected_inline(
        "\n".join(
            sorted(str(getattr(torch.ops.fastlinalg, name).default._schema) for name in runners)
        ),
        """\
fastlinalg::_as_gels_leaves_it(Tensor A, Tensor B, Tensor X) -> (Tensor padded, Tensor residuals)
fastlinalg::_cholesky_backward(Tensor L, Tensor grad, bool upper, bool as_torch) -> Tensor
fastlinalg::_cholesky_inverse_backward(Tensor L, Tensor X, Tensor grad, bool upper) -> Tensor
fastlinalg::_cholesky_solve_backward(Tensor L, Tensor X, Tensor grad, bool upper, bool for_L, bool as_torch) -> (Tensor, Tensor?)
fastlinalg::_constant(Tensor x) -> Tensor
fastlinalg::_det_backward(Tensor A, Tensor value, Tensor grad) -> Tensor
fastlinalg::_det_with_factors(Tensor A) -> (Tensor value, Tensor LU, Tensor pivots)
fastlinalg::_eigh_backward(Tensor w, Tensor V, Tensor? gw, Tensor? gV, float broadening, bool as_torch) -> Tensor
fastlinalg::_eigvals_ex(Tensor A) -> Tensor
fastlinalg::_eigvalsh_ex(Tensor A, str UPLO="L", str backend="auto", int subset_lo=0, int? subset_hi=None) -> Tensor
fastlinalg::_first_order(Tensor V, Tensor A, Tensor values) -> Tensor
fastlinalg::_gaussian(Tensor A, Tensor B) -> (Tensor inv_quad, Tensor logdet, Tensor info, Tensor L, Tensor Z)
fastlinalg::_gaussian_backward(Tensor L, Tensor Z, Tensor? gq, Tensor? gl, bool for_A) -> (Tensor?, Tensor?)
fastlinalg::_lu(Tensor A) -> (Tensor P, Tensor L, Tensor U, Tensor pivots)
fastlinalg::_lu_backward(Tensor L, Tensor U, Tensor pivots, Tensor gL, Tensor gU, bool as_torch) -> Tensor
fastlinalg::_lu_solve_backward(Tensor LU, Tensor pivots, Tensor X, Tensor grad, bool left, bool adjoint, bool for_LU, bool as_torch) -> (Tensor?, Tensor)
fastlinalg::_lyapunov(Tensor H, Tensor X, Tensor? w=None, Tensor? V=None, Tensor? size=None, str equation="skew") -> Tensor
fastlinalg::_matmul(Tensor A, Tensor B, bool triangular=False) -> Tensor
fastlinalg::_matmul_backward(Tensor A, Tensor B, Tensor grad, bool for_A, bool for_B) -> (Tensor?, Tensor?)
fastlinalg::_matrix_function(Tensor A, str backend, str kind, float power, float eps, bool relative, float? low, float? high) -> Tensor
fastlinalg::_matrix_function_backward(Tensor A, Tensor w, Tensor V, Tensor grad, str kind, float power, float eps, bool relative, float? low, float? high) -> Tensor
fastlinalg::_matrix_function_ex(Tensor A, str backend, str kind, float power, float eps, bool relative, float? low, float? high) -> (Tensor, Tensor w, Tensor V)
fastlinalg::_pinv_with_rank(Tensor A, Tensor? rank, float? atol=None, float? rtol=None, bool hermitian=False) -> (Tensor, Tensor, Tensor)
fastlinalg::_polar_backward(Tensor U, Tensor H, Tensor? gU, Tensor? gH) -> Tensor
fastlinalg::_qr_backward(Tensor Q, Tensor R, Tensor? gQ, Tensor? gR) -> Tensor
fastlinalg::_qr_backward_as_torch(Tensor Q, Tensor R, Tensor? gQ, Tensor? gR) -> Tensor
fastlinalg::_refuse(Tensor x) -> Tensor
fastlinalg::_row_order(Tensor pivots, Tensor like) -> Tensor
fastlinalg::_scaled_inverse(Tensor A, Tensor LU, Tensor pivots, Tensor scale) -> Tensor
fastlinalg::_slogdet_with_factors(Tensor A) -> (Tensor sign, Tensor logabsdet, Tensor LU, Tensor pivots)
fastlinalg::_solve_backward(Tensor A, Tensor LU, Tensor pivots, Tensor X, Tensor grad, bool left, bool for_A, bool as_torch) -> (Tensor?, Tensor)
fastlinalg::_solve_triangular_backward(Tensor A, Tensor X, Tensor grad, bool upper, bool left, bool unitriangular, bool for_A, bool as_torch) -> (Tensor?, Tensor)
fastlinalg::_solve_with_factors(Tensor A, Tensor B, bool left=True, bool check_errors=False, bool strict=True) -> (Tensor result, Tensor LU, Tensor pivots, Tensor info)
fastlinalg::_spectral(Tensor A, Tensor V, Tensor w, Tensor values, Tensor slopes, Tensor? curvatures=None) -> Tensor
fastlinalg::_spectral_slope(Tensor E, Tensor A, Tensor V, Tensor w, Tensor values, Tensor slopes, Tensor? curvatures=None) -> Tensor
fastlinalg::_svd_backward(Tensor U, Tensor S, Tensor Vh, Tensor? gU, Tensor? gS, Tensor? gVh, float broadening, bool as_torch) -> Tensor
fastlinalg::_svdvals_ex(Tensor A, int subset_lo=0, int? subset_hi=None) -> Tensor
fastlinalg::cholesky(Tensor A, bool upper=False, str backend="auto") -> Tensor
fastlinalg::cholesky_ex(Tensor A, bool upper=False, bool check_errors=False, str backend="auto") -> (Tensor L, Tensor info)
fastlinalg::cholesky_inverse(Tensor L, bool upper=False) -> Tensor
fastlinalg::cholesky_jittered(Tensor A, float? jitter=None, int max_tries=6, bool relative=True, bool upper=False) -> (Tensor L, Tensor jitter, Tensor info)
fastlinalg::cholesky_pivoted(Tensor A, int? max_rank=None, float? tol=None) -> (Tensor L, Tensor pivots, Tensor rank, Tensor info)
fastlinalg::cholesky_solve(Tensor B, Tensor L, bool upper=False) -> Tensor
fastlinalg::cholesky_update(Tensor L, Tensor V, bool downdate=False, bool upper=False) -> (Tensor L, Tensor info)
fastlinalg::det(Tensor A) -> Tensor
fastlinalg::eig(Tensor A) -> (Tensor eigenvalues, Tensor eigenvectors)
fastlinalg::eig_ex(Tensor A) -> (Tensor eigenvalues, Tensor eigenvectors, Tensor info)
fastlinalg::eigh(Tensor A, str UPLO="L", str backend="auto", float broadening=0., int subset_lo=0, int? subset_hi=None) -> (Tensor eigenvalues, Tensor eigenvectors)
fastlinalg::eigh_ex(Tensor A, str UPLO="L", str backend="auto", float broadening=0., int subset_lo=0, int? subset_hi=None) -> (Tensor eigenvalues, Tensor eigenvectors, Tensor info)
fastlinalg::eigvals(Tensor A) -> Tensor
fastlinalg::eigvalsh(Tensor A, str UPLO="L", str backend="auto", int subset_lo=0, int? subset_hi=None) -> Tensor
fastlinalg::geqrf(Tensor A) -> (Tensor a, Tensor tau)
fastlinalg::inv(Tensor A) -> Tensor
fastlinalg::inv_ex(Tensor A, bool check_errors=False, bool strict=True) -> (Tensor inverse, Tensor info)
fastlinalg::inv_quad_logdet(Tensor A, Tensor B) -> (Tensor inv_quad, Tensor logdet, Tensor info)
fastlinalg::lstsq(Tensor A, Tensor B, float? rcond=None, bool strict=True) -> (Tensor solution, Tensor rank, Tensor info)
fastlinalg::lu_factor(Tensor A) -> (Tensor LU, Tensor pivots)
fastlinalg::lu_factor_ex(Tensor A, bool check_errors=False, bool strict=True) -> (Tensor LU, Tensor pivots, Tensor info)
fastlinalg::lu_solve(Tensor LU, Tensor pivots, Tensor B, bool left=True, bool adjoint=False) -> Tensor
fastlinalg::matmul(Tensor A, Tensor B) -> Tensor
fastlinalg::matrix_exp(Tensor A) -> Tensor
fastlinalg::pinv(Tensor A, float? atol=None, float? rtol=None, bool hermitian=False) -> Tensor
fastlinalg::polar(Tensor A, bool special=False, str side="right") -> (Tensor U, Tensor H, Tensor info)
fastlinalg::qr(Tensor A, str mode="reduced") -> (Tensor Q, Tensor R)
fastlinalg::slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)
fastlinalg::solve(Tensor A, Tensor B, bool left=True) -> Tensor
fastlinalg::solve_ex(Tensor A, Tensor B, bool left=True, bool check_errors=False, bool strict=True) -> (Tensor result, Tensor info)
fastlinalg::solve_triangular(Tensor A, Tensor B, bool upper, bool left=True, bool unitriangular=False) -> Tensor
fastlinalg::svd(Tensor A, bool full_matrices=True, float broadening=0., int subset_lo=0, int? subset_hi=None) -> (Tensor U, Tensor S, Tensor Vh)
fastlinalg::svd_ex(Tensor A, bool full_matrices=True, float broadening=0., int subset_lo=0, int? subset_hi=None) -> (Tensor U, Tensor S, Tensor Vh, Tensor info)
fastlinalg::svdvals(Tensor A, int subset_lo=0, int? subset_hi=None) -> Tensor""",
    )


def shaped(batch, n, dtype=torch.float32):
    return torch.empty((), dtype=dtype).expand(batch, n, n)


def test_a_printed_plan():
    with emulated(GPUS["h100"]):
        assert_expected_inline(
            str(fl.explain("eigh", shaped(640, 512))),
            """\
backend:    native
algorithm:  Householder reduction from 512 in 2x2 blocks, from 384 in one block, from 128 in one block, from 64 in one block; divide and conquer; back-transformation by strips on tensor cores
workspace:  1389471232 bytes
capturable: yes""",
        )


def test_plans():
    lines = []
    for gpu, op, batch, n in [
        ("h100", "eigh", 10**6, 3),
        ("h100", "eigh", 20, 32),
        ("h100", "eigh", 4096, 32),
        ("h100", "eigvalsh", 1024, 64),
        ("h100", "eigh", 1, 4096),
        ("a100", "eigh", 640, 512),
        ("consumer", "eigh", 8, 2048),
        ("h100", "cholesky", 10**6, 3),
        ("h100", "cholesky", 4096, 32),
        ("h100", "cholesky", 256, 128),
        ("h100", "cholesky", 640, 512),
        ("h100", "cholesky", 1, 32768),
        ("a100", "cholesky", 1, 32768),
        ("h100", "cholesky_solve", 640, 512),
        ("h100", "cholesky_inverse", 640, 512),
        ("h100", "qr", 640, 512),
        ("h100", "qr", 1, 4096),
        ("h100", "svd", 10**6, 3),
        ("h100", "polar", 256, 128),
        ("consumer", "svdvals", 256, 128),
        ("h100", "cholesky_pivoted", 1, 16384),
        ("h100", "inv", 10**6, 3),
        ("h100", "lu_factor", 1, 4096),
    ]:
        with emulated(GPUS[gpu]):
            lines.append(f"{gpu} {op} {batch}x{n}: {fl.explain(op, shaped(batch, n)).algorithm}")
    assert_expected_inline(
        "\n".join(lines),
        """\
h100 eigh 1000000x3: Jacobi in registers, a thread per matrix
h100 eigh 20x32: parallel Jacobi, a block per matrix
h100 eigh 4096x32: Householder and implicit QL in a few lanes' registers
h100 eigvalsh 1024x64: Householder reduction from 64 in one block; bisection
h100 eigh 1x4096: Householder reduction from 4096 in 11x11 blocks, from 512 in a cluster of 4x4 blocks, from 192 in one block; divide and conquer; back-transformation by panels of 256 as products
a100 eigh 640x512: Householder reduction from 512 in 2x2 blocks, from 320 in one block, from 192 in one block, from 64 in one block; divide and conquer; back-transformation by strips on tensor cores
consumer eigh 8x2048: Householder reduction from 2048 in global memory, from 1536 in 6x6 blocks, from 1024 in 4x4 blocks, from 768 in 3x3 blocks, from 512 in 2x2 blocks, from 256 in one block; divide and conquer; back-transformation by panels of 256 as products
h100 cholesky 1000000x3: in registers, a thread per matrix
h100 cholesky 4096x32: in registers, a row per lane
h100 cholesky 256x128: in registers, a block per matrix
h100 cholesky 640x512: 64x64 tiles in dependency order, multiplied from split fp16
h100 cholesky 1x32768: recursive, with updates from split fp16; panels of 1024 by 64x64 tiles in dependency order
a100 cholesky 1x32768: 64x64 tiles in dependency order
h100 cholesky_solve 640x512: 64 unknowns at a time in dependency order, streaming the triangle
h100 cholesky_inverse 640x512: 64x64 tiles in dependency order; then 128x128 products
h100 qr 640x512: left-looking Householder QR by 64 columns, with updates on tensor cores
h100 qr 1x4096: Householder QR of 3072 columns by CholeskyQR, or else in panels of 64, each in 32 blocks, then strips in registers; Q by panels of 256 as products
h100 svd 1000000x3: one-sided Jacobi in registers, a thread per matrix
h100 polar 256x128: eigenproblem of the Gram matrix in double precision; then 128x128 products; then Householder reduction from 128 in one block; divide and conquer; back-transformation by strips in registers; then Householder QR in registers, a thread per column
consumer svdvals 256x128: eigenproblem of the Hermitian dilation; then Householder reduction from 256 in one block, from 192 in one block, from 64 in one block; bisection
h100 cholesky_pivoted 1x16384: left-looking, a thread per row, in 64 blocks per matrix
h100 inv 1000000x3: in registers, a thread per matrix
h100 lu_factor 1x4096: blocked, down to panels of 32 in 16 blocks; then 64x64 products; then 64x64 tiles in dependency order; then 128x128 products; then 64 unknowns at a time in dependency order, streaming the triangle for groups of vectors; then 32x32 squares in registers""",
    )


def messages(kind, *calls):
    lines = []
    for call in calls:
        with pytest.raises(kind) as caught:
            call()
        lines.append(str(caught.value))
    return "\n".join(lines)


def test_bad_arguments():
    A = torch.eye(3)
    text = messages(
        RuntimeError,
        lambda: fl.eigh(A[0]),
        lambda: fl.eigh_ex(A[:2]),
        lambda: fl.eigvalsh(A.long()),
        lambda: fl.eigh(A, "X"),
        lambda: fl.eigh(A, backend="magma"),
        lambda: fl.eigh(shaped(1, 32769)),
        lambda: fl.cholesky(shaped(1, 65537)),
        lambda: fl.cholesky(A, backend="native"),
        lambda: fl.cholesky_ex(A, backend="cusolver"),
        lambda: fl.cholesky_jittered(A, jitter=-1.0),
        lambda: fl.cholesky_jittered(A, max_tries=-1),
        lambda: fl.cholesky_solve(A[:2], A),
        lambda: fl.cholesky_solve(A.double(), A),
        lambda: fl.cholesky_solve(A.to("meta"), A),
        lambda: fl.cholesky_solve(A[:, :1].expand(3, 2**27), A),
        lambda: fl.solve_triangular(shaped(2, 3), shaped(4, 3), upper=True),
        lambda: fl.cholesky_inverse(A[:2]),
        lambda: fl.inv_quad_logdet(A, A[:2]),
        lambda: fl.inv_quad_logdet(A, A.double()),
        lambda: fl.matmul(A, A[0]),
        lambda: fl.matmul(A, A[:2]),
        lambda: fl.matmul(A, A.to("meta")),
        lambda: fl.eigh(A, broadening=-1.0),
        lambda: fl.cholesky(A.to_sparse_csr()),
        lambda: fl.spectral.foreach_power([A, A], [1]),
        lambda: fl.spectral.foreach_power([A, A.long()], 1),
        lambda: fl.explain("expm", A),
        lambda: fl.solve(A, A[:2]),
        lambda: fl.inv(A[:2]),
        lambda: fl.det(A.long()),
        lambda: fl.lu_factor(shaped(1, 65537)),
        lambda: fl.lu_solve(A, A[0].long(), A),
        lambda: fl.lu_solve(A, A[0, :2].int(), A),
        lambda: fl.qr(A, "full"),
        lambda: fl.qr(A[:, :1].expand(3, 2**25)),
        lambda: fl.qr(A[:1].expand(2**17, 3), "complete"),
        lambda: fl.geqrf(A[0]),
        lambda: fl.svdvals(shaped(1, 16385)),
        lambda: fl.polar(A[:2], special=True),
        lambda: fl.eigh(A, subset_by_index=(1, 4)),
        lambda: fl.eigvalsh(A, subset_by_index=2),
        lambda: fl.cholesky_update(A, A[:2]),
        lambda: fl.cholesky_update(A, A[0]),
        lambda: fl.cholesky_pivoted(A, -1),
        lambda: fl.cholesky_pivoted(A, tol=-1.0),
        lambda: fl.spectral.log(A[:2]),
        lambda: fl.spectral.clamp(A),
        lambda: fl.spectral.apply(A, torch.sum),
        lambda: fl.eigh_generalized(A, A[:2, :2]),
        lambda: fl.foreach_eigh([A, A[0]]),
    )
    assert_expected_inline(
        text,
        """\
fastlinalg.eigh: A must have at least 2 dimensions, got shape (3,)
fastlinalg.eigh_ex: A must be a batch of square matrices, got shape (2, 3)
fastlinalg.eigvalsh: A must be float16, bfloat16, float32, float64, complex64 or complex128, got torch.int64
fastlinalg.eigh: UPLO must be one of 'L', 'U', got 'X'
fastlinalg.eigh: backend must be one of 'auto', 'native', 'cusolver', got 'magma'
fastlinalg.eigh: A is 32769x32769, above the limit of n = 32768
fastlinalg.cholesky: A is 65537x65537, above the limit of n = 65536
fastlinalg.cholesky: backend 'native' needs a CUDA tensor, but A is on cpu
fastlinalg.cholesky_ex: backend 'cusolver' needs a CUDA tensor, but A is on cpu
fastlinalg.cholesky_jittered: jitter must be positive and finite, got -1.0
fastlinalg.cholesky_jittered: max_tries must be 0 to 64, got -1
fastlinalg.cholesky_solve: B must have as many rows as L, got shapes (2, 3) and (3, 3)
fastlinalg.cholesky_solve: L and B must have one dtype, got torch.float32 and torch.float64
fastlinalg.cholesky_solve: L and B must be on one device, got cpu and meta
fastlinalg.cholesky_solve: B has 134217728 right-hand sides, above the limit of 67108864
fastlinalg.solve_triangular: the batch dimensions of A and B do not broadcast, got shapes (2, 3, 3) and (4, 3, 3)
fastlinalg.cholesky_inverse: L must be a batch of square matrices, got shape (2, 3)
fastlinalg.inv_quad_logdet: B must have as many rows as A, got shapes (2, 3) and (3, 3)
fastlinalg.inv_quad_logdet: A and B must have one dtype, got torch.float32 and torch.float64
fastlinalg.matmul: B must have at least 2 dimensions, got shape (3,)
fastlinalg.matmul: B must have as many rows as A has columns, got shapes (3, 3) and (2, 3)
fastlinalg.matmul: A and B must be on one device, got cpu and meta
fastlinalg.eigh: broadening must be finite and not negative, got -1.0
fastlinalg.cholesky: A must be dense, got layout torch.sparse_csr
fastlinalg.spectral.foreach_power: p must be one number, or one for each of 2 matrices, got 1
fastlinalg.spectral.foreach_power: matrices[1] must be float16, bfloat16, float32, float64, complex64 or complex128, got torch.int64
fastlinalg.explain: op_name must be one of 'cholesky', 'cholesky_ex', 'cholesky_inverse', 'cholesky_jittered', 'cholesky_pivoted', 'cholesky_solve', 'cholesky_update', 'det', 'eig', 'eig_ex', 'eigh', 'eigh_ex', 'eigvals', 'eigvalsh', 'geqrf', 'inv', 'inv_ex', 'inv_quad_logdet', 'lstsq', 'lu_factor', 'lu_factor_ex', 'lu_solve', 'matmul', 'matrix_exp', 'pinv', 'polar', 'qr', 'slogdet', 'solve', 'solve_ex', 'solve_triangular', 'svd', 'svd_ex', 'svdvals', got 'expm'
fastlinalg.solve: B must have as many rows as A, got shapes (2, 3) and (3, 3)
fastlinalg.inv: A must be a batch of square matrices, got shape (2, 3)
fastlinalg.det: A must be float16, bfloat16, float32, float64, complex64 or complex128, got torch.int64
fastlinalg.lu_factor: A is 65537x65537, above the limits of 65536 on its shorter side and 16777216 on its longer
fastlinalg.lu_solve: pivots must be int32 on cpu, got torch.int64 on cpu
fastlinalg.lu_solve: pivots must have an entry for each row of LU, got shapes (2,) and (3, 3)
fastlinalg.qr: mode must be one of 'reduced', 'complete', 'r', got 'full'
fastlinalg.qr: A is 3x33554432, above the limits of 65536 on its shorter side and 16777216 on its longer
fastlinalg.qr: A is 131072x3, above the limit of 65536 for a complete basis
fastlinalg.geqrf: A must have at least 2 dimensions, got shape (3,)
fastlinalg.svdvals: A is 16385x16385, above the limits of 16384 on its shorter side and 16777216 on its longer
fastlinalg.polar: special needs real square matrices, got torch.float32 of shape (2, 3)
fastlinalg.eigh: subset_by_index must be a range of at least one of the 3 eigenvalues, got (1, 4)
fastlinalg.eigvalsh: subset_by_index must be a pair (lo, hi) of integers, got 2
fastlinalg.cholesky_update: V must have as many rows as L, got shapes (2, 3) and (3, 3)
fastlinalg.cholesky_update: V must have at least 2 dimensions, got shape (3,)
fastlinalg.cholesky_pivoted: max_rank must be 0 to 65536, got -1
fastlinalg.cholesky_pivoted: tol must be finite and not negative, got -1.0
fastlinalg.spectral.log: A must be a batch of square matrices, got shape (2, 3)
fastlinalg.spectral.clamp: give min, max or both
fastlinalg.spectral.apply: f must give one real number for each eigenvalue, but it turned shape (3,) into torch.float64 ()
fastlinalg.eigh_generalized: A and B must have one size, got shapes (3, 3) and (2, 2)
fastlinalg.foreach_eigh: matrices[1] must have at least 2 dimensions, got shape (3,)""",
    )


def test_failed_matrices():
    A = torch.eye(2).repeat(2, 3, 1, 1)
    A[1, 2, 1, 0] = torch.nan
    text = messages(
        torch.linalg.LinAlgError,
        lambda: fl.eigh(A),
        lambda: fl.eigvalsh(torch.full((2, 2), 3e38)),
        lambda: fl.eigvalsh(torch.full((2, 2), 3e38, requires_grad=True)),
        lambda: fl.svd(A),
        lambda: fl.svdvals(torch.full((2, 2), 3e38, requires_grad=True)),
        lambda: fl.cholesky(A[1]),
        lambda: fl.cholesky_ex(-A[0, 0], check_errors=True),
        lambda: fl.eigh_generalized(A[0], A[1]),
        lambda: fl.eigh_generalized(A[1], A[0]),
    )
    assert_expected_inline(
        text,
        """\
fastlinalg.eigh: batch element (1, 2): the input holds NaN or Inf. The algorithm failed to converge
fastlinalg.eigvalsh: no accurate result: the eigenvalues overflow, or the algorithm did not converge. The algorithm failed to converge
fastlinalg.eigvalsh: no accurate result: the eigenvalues overflow, or the algorithm did not converge. The algorithm failed to converge
fastlinalg.svd: batch element (1, 2): The algorithm failed to converge because the input matrix contained non-finite values
fastlinalg.svdvals: no accurate result: the singular values overflow, or the algorithm failed to converge
fastlinalg.cholesky: batch element 2: the leading minor of order 2 is not positive definite, or holds NaN or Inf (the input is not positive-definite)
fastlinalg.cholesky_ex: the leading minor of order 1 is not positive definite, or holds NaN or Inf (the input is not positive-definite)
fastlinalg.eigh_generalized: in B: batch element 2: the leading minor of order 2 is not positive definite, or holds NaN or Inf (the input is not positive-definite)
fastlinalg.eigh_generalized: in A: batch element 2: the input holds NaN or Inf. The algorithm failed to converge""",
    )


def test_a_gpu_that_the_build_cannot_serve():
    def open_with(module):
        with (
            mock.patch.dict(sys.modules, _fastlinalg_cuda=module),
            mock.patch("torch.cuda.get_device_capability", return_value=(7, 5)),
        ):
            _target._open(torch.device("cuda:0"))

    refusing = SimpleNamespace(
        device_properties=mock.Mock(side_effect=RuntimeError("no kernel image"))
    )
    assert_expected_inline(
        messages(RuntimeError, lambda: open_with(None), lambda: open_with(refusing)),
        """\
torch_fastlinalg was built without its CUDA kernels. They need Linux; there, reinstall with `pip install .` and leave build isolation on, or set CUDACXX.
torch_fastlinalg cannot run on cuda:0 (compute capability 7.5): no kernel image. It needs capability 8.0 or newer. If you have that, reinstall with TORCH_CUDA_ARCH_LIST=7.5, and for a driver before 580 with CUDACXX set to the nvcc of CUDA 12.""",
    )
