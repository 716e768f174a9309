"""Small values beside large ones keep their digits."""

import forced_plans
import graded_draws
import pytest
import torch
from draws import Draw
from support import DTYPES, GPUS, assert_same, emulated, name, poison, retargeted
from test_cholesky_accuracy import check_determinants, ridged, terms_from_factor

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, tolerances


def relative_error(found, exact):
    return (found.cpu() / exact - 1).abs().max()


@pytest.mark.parametrize("decades", [3, 4, -4])
@pytest.mark.parametrize("crowd", [False, True])
@pytest.mark.parametrize("n", [6, 13, 32])
def test_covariances_in_mixed_units(native, pretend, n, crowd, decades):
    """Every second matrix is well scaled, so that both kinds share a warp and a vector."""
    X = torch.randn(24, 4 * n, n)
    X[::2] *= torch.logspace(0, -decades, n)
    A = X.mT @ X
    exact = graded_draws.exact_singular_values(torch.linalg.cholesky(A.double())).flip(-1) ** 2
    gpu = GPUS["h100"]._replace(multiprocessors=1 if crowd else 132)
    for place, setting in ((native, pretend(gpu)), ("cpu", retargeted(A.device, None))):
        with setting:
            w, V = fl.eigh(A.to(place))
            assert max(relative_error(x, exact) for x in (w, fl.eigvalsh(A.to(place)))) <= 1e-4
        assert tolerances.eigh(A, w.cpu(), V.cpu()) <= 1


def test_larger_covariances(native):
    X = torch.randn(3, 256, 64) * torch.logspace(0, -3, 64)[torch.randperm(64)]
    A, exact = (X.mT @ X).to(native), torch.linalg.eigvalsh((X.mT @ X).double())
    w, V = fl.eigh(A)
    assert max(relative_error(x, exact) for x in (w, fl.eigvalsh(A))) <= 1e-4
    assert_same(fl.eigh(A, subset_by_index=(0, 5))[0], w[:, :5])
    assert (
        tolerances.eigh(A, *fl.eigh(A, subset_by_index=(0, 5))) <= 1
        and tolerances.eigh(A, w, V) <= 1
    )


@pytest.mark.parametrize("definite", [False, True])
@pytest.mark.parametrize(("n", "large"), [(35, 7), (70, 40), (300, 100), (512, 256)])
def test_scales_that_jump(native, n, large, definite):
    if n > 100 and native != "cuda":
        pytest.skip("slow to emulate")
    Q = torch.linalg.qr(torch.randn(3, n, n, dtype=torch.float64)).Q
    signs = torch.ones(n) if definite else torch.randn(n).sign()
    scales = torch.where(torch.randperm(n) < large, 1e3, 0.1)
    scales = torch.stack([scales, torch.ones(n), scales.flip(0)])[:, None]
    A = ((Q * torch.linspace(1, 9, n) * signs) @ Q.mT * scales * scales.mT).float()
    A = A.tril() + A.tril(-1).mT
    exact, given = torch.linalg.eigvalsh(A.double()), poison(A, False).to(native)
    limit = 100 * n * torch.finfo(A.dtype).eps
    for lo, hi in ((0, n), (n // 3, n // 2)):
        w, V = fl.eigh(given, subset_by_index=(lo, hi))
        assert relative_error(w, exact[:, lo:hi]) <= limit
        assert tolerances.eigh(A, w.cpu(), V.cpu()) <= 1
        assert (V.amax(-2) == V.abs().amax(-2)).all()
    assert relative_error(fl.eigvalsh(given), exact) <= limit


def test_columns_in_mixed_units(device):
    A = (torch.ones(3, 3) + torch.eye(3)) * torch.tensor([1, 1e-5, 1e-10])
    for matrix in (A, A.T):
        assert fl.svdvals(matrix.to(device))[-1].item() == pytest.approx(1.206045e-10, rel=1e-5)


def test_a_fit_in_mixed_units(native, launches):
    A = torch.linalg.vander(1.5e5 * torch.arange(1, 21, dtype=torch.float64, device=native), N=3)
    c = torch.tensor([1, 1e-6, 1e-12], dtype=A.dtype)
    with fl.override_torch():
        assert relative_error(torch.linalg.pinv(A) @ (A @ c.to(native)), c) <= 1e-13
    assert launches


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("shape", [(2, 1100, 40), (1, 70, 70)], ids=str)
def test_graded_matrices_in_several_blocks(native, shape, dtype):
    A = families.rectangular("mixed-columns", shape, dtype, native)
    U, S, Vh = fl.svd(A, False)
    assert tolerances.svd(A, U, S, Vh) <= 1
    assert relative_error(S, graded_draws.exact_singular_values(A)) <= 2000 * torch.finfo(dtype).eps


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name)
def test_noise_is_not_rounded_to_zero(device, dtype):
    A = torch.randn(100, 4, dtype=dtype) @ torch.randn(4, 40, dtype=dtype)
    assert fl.svdvals(A.to(device)).log().isfinite().all()
    assert fl.svd(A.to(device)).S.log().isfinite().all()


@pytest.mark.parametrize("weight", [1e8, 1e10, 1e12])
@pytest.mark.parametrize("heavy", [2, 30])
def test_heavily_weighted_rows(device, weight, heavy):
    A, x = torch.randn(400, 100), torch.randn(100, 1, dtype=torch.float64)
    A[:heavy] *= weight
    Q, R = (factor.cpu().double() for factor in fl.qr(A.to(device)))
    found = torch.linalg.solve_triangular(R, Q.T @ (A.double() @ x), upper=True)
    assert (found - x).norm() <= 2e-5 * x.norm()


def test_no_small_reflector_is_dropped(device):
    R = fl.qr(torch.tensor([[1, 1, 1], [0, 1e-12, 0], [0, 1e-12, 1e-12]], device=device)).R
    assert R[1, 1].abs().item() == pytest.approx(2**0.5 * 1e-12, rel=1e-6, abs=0)


def least_jitter(factor, K):
    amounts = 2e-7 * 1.15 ** torch.arange(48, device=K.device)
    low, high = -1, len(amounts) - 1
    while high - low > 1:
        middle = (low + high) // 2
        passes = factor((K + amounts[middle] * torch.eye(len(K)).to(K)).float()).info == 0
        low, high = (low, middle) if passes else (middle, high)
    return amounts[high]


def test_cholesky_needs_no_more_jitter_than_torchs(native):
    for n in (100, 300, 1000, 2000, 4000) if native == "cuda" else (300,):
        x = torch.rand(5 if native == "cuda" else 2, n, 2, dtype=torch.float64, device=native)
        ours, theirs = (
            sum(least_jitter(lib.cholesky_ex, K) for K in torch.exp(-2 * torch.cdist(x, x) ** 2))
            for lib in (fl, torch.linalg)
        )
        assert ours <= 1.5 * theirs, n


def test_the_log_determinant_as_an_a100_rounds():
    with emulated(GPUS["a100"]._replace(multiprocessors=2)):
        A = families.make("wishart", 2, 384, torch.float32)
        assert "split fp16" not in fl.explain("cholesky", A).algorithm
        check_determinants(A, terms_from_factor)
        check_determinants(ridged(2, 384, 150, "cpu"))


def test_powers_of_a_stochastic_matrix(native):
    P = torch.rand(256, 256, device=native)
    X = P = P / P.sum(-1, keepdim=True)
    for _ in range(16):
        X = fl.matmul(X, X)
    assert relative_error(X, torch.linalg.matrix_power(P.cpu().double(), 2**16)) <= 2e-4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name)
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("kind", ["least", "infinite", "nan"])
def test_extreme_entries_in_a_product(native, kind, wide, dtype):
    A, B = torch.rand(2, 40, 1100, dtype=dtype) - 0.5, torch.rand(2, 1100, 50, dtype=dtype) - 0.5
    A[1, 7, 3] = B[1, 5, 0] = {"least": torch.finfo(dtype).min, "infinite": torch.inf}.get(
        kind, torch.nan
    )
    with forced_plans.sm90_gemms() if wide else torch.no_grad():
        found = fl.matmul(A.to(native), B.to(native)).cpu()
    torch.testing.assert_close(found, (A.double() @ B.double()).to(dtype), equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize(("n", "nrhs"), [(3, 2), (20, 1), (20, 5), (70, 1), (70, 20), (70, 140)])
def test_subnormal_pivots(device, n, nrhs, dtype):
    T, X = (
        (torch.eye(n) + torch.rand(n, n).tril() / n).to(dtype),
        torch.ones(n, nrhs, dtype=dtype),
    )
    T[-2] *= torch.finfo(dtype).tiny / 64
    if device == "cpu" and fl.explain("solve_triangular", T).backend == "aten":
        pytest.skip("LAPACK's own")
    for upper, A in ((False, T), (True, T.flip(0, 1))):
        found = fl.solve_triangular(A.to(device), (A @ X).to(device), upper=upper)
        torch.testing.assert_close(found.cpu(), X, rtol=1e-3, atol=0)


@pytest.mark.parametrize("case", [graded_draws.graded_eigh, graded_draws.graded_svd])
def test_values_that_are_right_only_beside_the_largest_are_rejected(case, monkeypatch):
    def blurred(function):
        def call(A, *options):
            results = function(A, *options)
            values = results if torch.is_tensor(results) else results[-2]
            values += torch.finfo(A.dtype).eps * values.amax(-1, keepdim=True)
            return results

        return call

    for function in ("eigh", "eigvalsh", "svd", "svdvals"):
        monkeypatch.setattr(fl, function, blurred(getattr(fl, function)))
    assert sum(case(Draw(seed, "cpu", 32, 2**8)) > 1 for seed in range(30)) >= 10


@pytest.mark.parametrize("shape", [(100, 100), (104, 100)], ids=str)
def test_large_values_beside_graded_rows_keep_their_digits(native, shape):
    A = families.rectangular("mixed-rows", (1, *shape), torch.float64, native)
    assert tolerances.svdvals(A, fl.svdvals(A)) <= 0.5
    assert tolerances.polar(A, *fl.polar(A)[:2]) <= 0.4
