"""Each tolerance passes a right answer and rejects wrong ones."""

import mpmath
import pytest
import torch
from support import DTYPES, name

import torch_fastlinalg as fl
from torch_fastlinalg.bench import cases, families, precision, tolerances


@pytest.fixture(params=DTYPES, ids=name)
def dtype(request):
    return request.param


def nudged(x, roundings):
    return x * (1 + roundings * torch.finfo(x.dtype).eps * torch.randn(x.shape).to(x.real))


@pytest.mark.parametrize("n", [8, 600])
def test_eigh_and_eigvalsh(dtype, n):
    A = families.make("random", 1, n, dtype)
    w, V = torch.linalg.eigh(tolerances.wide(A))
    w, V = w.to(dtype.to_real()), V.to(dtype)
    assert tolerances.eigh(A, w, V) <= 1 and tolerances.eigvalsh(A, w) <= 1
    for wrong in [(w, 1.01 * V), (w, V.flip(-1)), (w.flip(-1), V.flip(-1)), (w, V * torch.nan)]:
        assert tolerances.eigh(A, *wrong) > 1
    for wrong in (w.half().to(w), w * (1 + 300 * torch.finfo(dtype).eps), w * torch.nan):
        assert tolerances.eigvalsh(A, wrong) > 1


@pytest.mark.parametrize("family", families.CHOLESKY)
def test_cholesky_and_the_solves(dtype, family):
    A = families.make(family, 2, 40, dtype)
    L, B = torch.linalg.cholesky(A), torch.randn(2, 40, 3, dtype=dtype)
    assert tolerances.cholesky(A, L) <= 1 < tolerances.cholesky(A, nudged(L, 100))
    solutions = torch.linalg.solve_triangular(L, B, upper=False), torch.cholesky_solve(B, L)
    for tolerance, X in zip((tolerances.solve, tolerances.cholesky_solve), solutions, strict=True):
        assert tolerance(L, B, X, X) <= 1
        for wrong in (-X, 1000 * X, 0 * X, nudged(X, 200), X * torch.nan):
            assert tolerance(L, B, wrong, X) > 1


@pytest.mark.parametrize("shape", [(5, 3), (40, 60)], ids=str)
def test_qr_svd_and_polar(dtype, shape):
    A = families.rectangular("gaussian", (2, *shape), dtype)
    Q, R = torch.linalg.qr(A)
    assert tolerances.qr(A, Q, R) <= 1
    turn = torch.eye(min(shape), dtype=dtype).flip(0)
    for wrong in [(2 * Q, R / 2), (Q, nudged(R, 3000)), (Q @ turn, turn @ R), (Q * torch.nan, R)]:
        assert tolerances.qr(A, *wrong) > 1
    U, S, Vh = torch.linalg.svd(A, full_matrices=False)
    assert tolerances.svd(A, U, S, Vh) <= 1 and tolerances.svdvals(A, S) <= 1
    unsorted = U.flip(-1), S.flip(-1), Vh.flip(-2)
    for wrong in [(2 * U, S / 2, Vh), (U, S / 2, 2 * Vh), (U, S, -Vh), (-U, -S, Vh), unsorted]:
        assert tolerances.svd(A, *wrong) > 1
    assert tolerances.svdvals(A, nudged(S, 300)) > 1
    W, H, _ = fl.polar(A)
    assert tolerances.polar(A, W, H) <= 1
    for wrong in [(-W, -H), (2 * W, H / 2), (W, 1.01 * H), (W, H.triu())]:
        assert tolerances.polar(A, *wrong) > 1


def test_a_reflection_is_no_rotation():
    A = torch.tensor([3.0, 2, -1]).diag()
    assert tolerances.polar(A, torch.eye(3), A, special=True) <= 1
    for signs in ([1.0, 1, -1], [-1.0, 1, -1]):
        U = torch.tensor(signs).diag()
        assert tolerances.polar(A, U, U @ A, special=True) > 1


def test_updates_and_pivots(dtype):
    A, V = families.make("wishart", 2, 20, dtype), torch.randn(2, 20, 1, dtype=dtype)
    L, right = torch.linalg.cholesky(A), torch.linalg.cholesky(A + V @ V.mH)
    assert tolerances.cholesky_update(L, V, right) <= 1
    assert min(tolerances.cholesky_update(L, V, wrong) for wrong in (L, nudged(right, 300))) > 1
    in_order, (P, pivots, *_) = torch.arange(5).expand(2, 5), fl.cholesky_pivoted(A, 5)
    assert tolerances.cholesky_pivoted(A, P, pivots) <= 1
    for wrong in [(nudged(P, 300), pivots), (L[..., :5], in_order), (P, 0 * pivots - 1)]:
        assert tolerances.cholesky_pivoted(A, *wrong) > 1


def test_a_solution_need_not_match_an_exact_one_of_torchs():
    one = torch.ones(1, 1)
    assert tolerances.solve(one, one, one + 2**-23, one) <= 1


def test_residuals_in_double_precision_see_a_last_bit():
    A = torch.tensor([[1 + 2.0**-30, -1]], dtype=torch.float64)
    B = torch.tensor([[1 + 2.0**-30], [1 + 2.0**-29]], dtype=torch.float64)
    assert tolerances.residual(A, B, torch.zeros(1, 1)) == 2.0**-60


@pytest.mark.parametrize(
    "op",
    [op for op in cases.CASES if "+" in op] + ["matmul", "shared_solve", "cholesky_inverse"],
)
def test_the_benchmark_checks_every_value_and_gradient(op, dtype):
    # Well conditioned, or one matrix decides both the yardstick and the reference's own error.
    case = cases.CASES[op](families.make("wishart", 20, 6, dtype) + torch.eye(6), 2)
    results = case.ours()
    assert case.error(results) <= 1
    for i, x in enumerate(results):
        assert (
            case.error((*results[:i], (1 + 1e5 * torch.finfo(dtype).eps) * x, *results[i + 1 :]))
            > 1
        )


def test_least_squares_and_the_exponential(dtype):
    A, B = families.rectangular("gaussian", (20, 9, 5), dtype).split([4, 1], -1)
    P, X = torch.linalg.pinv(A), torch.linalg.matrix_exp(A[:, :4].contiguous())
    for gate, right in (
        (lambda P: tolerances.pinv(A, P), P),
        (lambda X: tolerances.lstsq(A, B, X), P @ B),
        (lambda X: tolerances.matrix_exp(A[:, :4], X), X),
    ):
        assert gate(right) <= 1 < min(gate(nudged(right, 100)), gate(right * torch.nan))
    twice = A[..., [0, 0, 1]]
    not_least = torch.linalg.pinv(twice) @ B + torch.tensor([[1], [-1], [0]])
    assert tolerances.lstsq(twice, B, not_least, full_rank=False) > 1


def test_eig(dtype):
    A = families.rectangular("gaussian", (2, 5, 5), dtype)
    (w, V), repeated = torch.linalg.eig(A), [0, 0, 2, 3, 4]
    assert tolerances.eig(A, w, V) <= 1
    for wrong in [
        (w, 0 * V),
        (w.flip(-1), V),
        (nudged(w, 999), V),
        (w[:, repeated], V[..., repeated]),
    ]:
        assert tolerances.eig(A, *wrong) > 1


@mpmath.workdps(40)
def test_the_wider_results_have_more_bits():
    def matrix(x):
        return mpmath.matrix(x.tolist())

    def error(parts, exact):
        return mpmath.mnorm(matrix(parts[0]) + matrix(parts[1]) - exact) / mpmath.mnorm(exact)

    A = 3 * torch.randn(5, 5, dtype=torch.complex128)
    assert error(precision.wider_exp(A), mpmath.expm(matrix(A))) < 1e-19
    A = A[:3, :2] @ A[:2]
    U, S, Vh = mpmath.svd(matrix(A))
    exact = Vh[:2, :].H * mpmath.diag([1 / S[0], 1 / S[1]]) * U[:, :2].H
    assert error(precision.wider_pinv(A, 1e-9), exact) < 1e-19
