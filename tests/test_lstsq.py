"""lstsq and pinv: ranks, scales, failure and sharing, on both sides of the fused kernel's limit."""

import numpy as np
import pytest
import torch
from support import DTYPES, GPUS, assert_same, name, poison

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, tolerances

SHAPES = [(1, 1), (8, 3), (3, 8), (45, 13), (13, 45), (32, 32), (40, 33), (33, 40), (34, 34)]
FEW_SHAPES = [(8, 3), (3, 8), (40, 33), (33, 40), (34, 34)]
PLAIN_RANKS = ["gaussian", "zero", "constant", "rank-deficient", "duplicate-columns", "zero-rows"]


def of_families(kinds, shape, dtype, device, each=1):
    return torch.cat([families.rectangular(f, (each, *shape), dtype, device) for f in kinds])


def close(found, expected, digits):
    assert (found.cpu() - expected.cpu()).norm() <= 10**-digits * expected.norm().cpu()


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("shape", [*SHAPES, (1030, 2)], ids=str)
def test_mixed_ranks_get_numpys_solution(device, shape, dtype):
    A = of_families(PLAIN_RANKS, shape, dtype, device)
    B = torch.randn(len(A), shape[0], 1 + shape[0] % 2, dtype=dtype).to(device)
    (X, rank, info), P = fl.lstsq(A, B), fl.pinv(A)
    rcond, digits = max(shape) * torch.finfo(dtype).eps, 3 if dtype is torch.float32 else 11
    assert not info.any()
    for i, (a, b) in enumerate(
        zip(*(tolerances.wide(x).cpu().numpy() for x in (A, B)), strict=True)
    ):
        solution, _, count, _ = np.linalg.lstsq(a, b, rcond)
        assert rank[i] == count
        close(X[i], torch.from_numpy(solution), digits)
        close(P[i], torch.from_numpy(np.linalg.pinv(a, rcond)), digits)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("shape", [(4, 3), (3, 4), (2, 2)], ids=str)
def test_a_thread_for_each_matrix(native, pretend, shape, dtype):
    # Well conditioned, or one matrix decides both the yardstick and the reference's own error.
    kinds = "constant-plus-identity", "identity", "constant", "zero", "zero-rows"
    A = of_families(kinds, shape, dtype, native, 20)
    B = torch.randn(100, shape[0], 2, dtype=dtype).to(native)
    with pretend(GPUS["h100"]._replace(multiprocessors=1)):
        assert "thread" in fl.explain("lstsq", A).algorithm
        assert tolerances.lstsq(A, B, fl.lstsq(A, B).solution, full_rank=False) <= 1
        assert tolerances.pinv(A, fl.pinv(A)) <= 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name)
@pytest.mark.parametrize("shape", [(4, 4), (17, 4), (33, 5), (9, 8), (65, 9), (128, 16)], ids=str)
def test_gram_schmidt_leaves_the_hard_ones_to_householder(native, shape, dtype):
    A = families.rectangular("gaussian", (11, *shape), dtype, native)
    A += 4 * torch.eye(*shape, device=native)
    B = torch.randn(11, shape[0], 4, dtype=dtype).to(native)
    mixed = A.clone()
    mixed[1, :, 0], mixed[2, 0, 0], mixed[3] = A[1, :, 1], torch.nan, A[3] * torch.finfo(dtype).tiny
    assert "Gram-Schmidt" in fl.explain("lstsq", A).algorithm
    for M in (A, A.mT.contiguous().mT):
        assert tolerances.lstsq(M, B, fl.lstsq(M, B).solution) <= 1
        assert max(tolerances.pinv(M, fl.pinv(M)), tolerances.pinv(M.mT, fl.pinv(M.mT))) <= 1
    X, rank, info = fl.lstsq(mixed, B)
    assert rank[:4].tolist() == [shape[1], shape[1] - 1, 0, shape[1]]
    assert info[:4].tolist() == [0, 0, 1, 0]
    assert_same(X[4:], fl.lstsq(A, B).solution[4:])


@pytest.mark.parametrize("shape", [(20, 6), (50, 34)], ids=str)
def test_the_units_of_the_columns_change_nothing(device, shape):
    A, B = families.rectangular("gaussian", (2, *shape), torch.float32, device).split(
        [shape[1] - 1, 1], -1
    )
    units = 2.0 ** torch.randint(-50, 50, (shape[1] - 1,)).to(device)
    X, rank, _ = fl.lstsq(A * units, B)
    assert (rank == shape[1] - 1).all()
    close(X * units[:, None], fl.lstsq(A, B).solution, 5)
    assert (fl.lstsq(A * units, B, 1e-6).rank < rank).all()


@pytest.mark.parametrize("shape", [(3, 4), (33, 36)], ids=str)
def test_a_wide_matrix_is_judged_by_its_unit_columns(device, shape):
    A = families.rectangular("gaussian", (2, *shape), torch.float32, device)
    A[0, :, 1:] *= 1e-9
    A[1, 1:] *= 1e-9
    assert fl.lstsq(A, A[..., 0]).rank.tolist() == [shape[0], 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name)
@pytest.mark.parametrize("rows", [30, 1000, 5000])
def test_an_intercept_beside_all_indicators_lacks_rank(device, rows, dtype):
    """Equal entries give a QR its largest errors."""
    first = (torch.arange(rows) < rows // 3).to(dtype)
    A = torch.stack([first**0, first, 1 - first], -1) * (1 + torch.rand(6, 1, 3, dtype=dtype))
    for M in (A.to(device), A.to(device).mT):
        assert (fl.lstsq(M, M[..., :1]).rank == 2).all()


def test_a_polynomial_fit_keeps_the_digits_of_lapacks_qr(device):
    A = torch.vander(torch.linspace(-9, -3, 82, dtype=torch.float64), 11)
    c = torch.randn(16, 11, 1, dtype=torch.float64) * 4.0 ** torch.arange(11)[:, None]
    X, rank, _ = fl.lstsq(A.to(device), (A @ c).to(device))
    theirs = torch.linalg.lstsq(A[None], A @ c, driver="gels").solution
    assert rank == 11 > fl.lstsq(A, A, 82 * 2.0**-52).rank
    assert (X.cpu() / c - 1).norm() <= 10 * (theirs / c - 1).norm()


def test_light_rows_keep_their_digits_in_any_order(native):
    A = families.rectangular("constant-plus-identity", (8, 6, 6), torch.float32, native)
    rows = torch.logspace(-5, 0, 6, device=native)[:, None]
    close(fl.pinv(A * rows, rtol=0) * rows.mT, tolerances.wide(A).inverse(), 5.5)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("shape", FEW_SHAPES, ids=str)
def test_extreme_scales(device, shape, scale):
    A = of_families(["gaussian", "duplicate-columns"], shape, torch.float32, device)
    B = torch.randn(2, shape[0], 2).to(device)

    def results(scale):
        scaled = (A * scale).requires_grad_()
        X, P = fl.lstsq(scaled, B * scale).solution, fl.pinv(scaled) * scale
        return X, P, torch.autograd.grad(X.sum(), scaled)[0] * scale

    for found, expected in zip(results(scale), results(1), strict=True):
        close(found, expected, 3)


@pytest.mark.parametrize("shape", FEW_SHAPES, ids=str)
def test_a_matrix_fails_alone(device, shape):
    clean = of_families(["gaussian", "rank-deficient"], shape, torch.float32, device, 2)
    A, B = clean.clone(), torch.randn(4, shape[0], 1).to(device)
    A[0, -1, -1], A[3, 1, 0] = torch.nan, torch.inf
    (X, rank, info), P = fl.lstsq(A.requires_grad_(), B), fl.pinv(A)
    assert info.tolist() == [1, 0, 0, 1] and not rank[::3].any()
    assert X[::3].isnan().all() and P[::3].isnan().all()
    assert_same((X[1:3], P[1:3]), (fl.lstsq(clean, B).solution[1:3], fl.pinv(clean)[1:3]))
    (gradient,) = torch.autograd.grad(X[1:3].sum() + P[1:3].sum(), A)
    assert gradient.isfinite().all() and not gradient[::3].any()


@pytest.mark.parametrize("shape", FEW_SHAPES, ids=str)
def test_nan_stays_in_its_right_hand_side(device, shape):
    A, B = (
        of_families(["gaussian"], shape, torch.float32, device),
        torch.ones(1, shape[0], 3).to(device),
    )
    B[0, 1, 1] = torch.nan
    X, _, info = fl.lstsq(A, B)
    assert X.isnan().any(-2).tolist() == [[False, True, False]] and not info.any()


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (35, 33)], ids=str)
@pytest.mark.parametrize(
    ("ours", "theirs"), [((), (7,)), ((2, 1), (1, 3)), ((3,), ()), ((1,), (0,))]
)
def test_batches_broadcast(device, shape, ours, theirs):
    A, B = (torch.randn(size).to(device) for size in ((*ours, *shape), (*theirs, shape[0], 2)))
    X, rank, info = fl.lstsq(A, B)
    assert rank.shape == info.shape == ours and (rank == min(shape)).all()
    close(X, torch.linalg.pinv(A.double()) @ B.double(), 4)


@pytest.mark.parametrize("sizes", [(0, 3, 2), (3, 0, 2), (3, 2, 0), (40, 33, 0)], ids=str)
def test_empty_sides(device, sizes):
    rows, columns, nrhs = sizes
    A, B = (torch.randn(2, rows, k).to(device).requires_grad_() for k in (columns, nrhs))
    X, rank, _ = fl.lstsq(A, B)
    assert_same(X, X.new_zeros(2, columns, nrhs))
    assert (rank == min(rows, columns)).all() and fl.pinv(A).shape == A.mT.shape
    assert not torch.autograd.grad(X.sum() + 0 * fl.pinv(A).sum(), A)[0].any()


@pytest.mark.parametrize("hermitian", [False, True])
@pytest.mark.parametrize("n", [6, 34])
def test_tolerances_are_torchs(device, n, hermitian):
    A = families.make("even", 2, n, torch.complex128, device) + 0.01 * torch.eye(n).to(device)
    each = torch.tensor([[0.3], [0.7]], device=device)
    for options in ({}, {"atol": 0.5}, {"rtol": 0.3, "atol": 0.1}, {"atol": each[:, 0]}):
        found = fl.pinv(poison(A, False) if hermitian else A, **options, hermitian=hermitian)
        close(found, torch.linalg.pinv(A, **options), 11)
    found = fl.pinv(A, rtol=each, hermitian=hermitian)
    close(found, torch.stack([torch.linalg.pinv(A, rtol=x) for x in (0.3, 0.7)]), 11)


@pytest.mark.parametrize("top", [0, 30])
def test_a_value_just_under_the_cut_of_a_nearly_diagonal_triangle(device, top):
    """With entries at the `top`, the diagonal says little of the largest value."""
    A = torch.eye(50, 40, dtype=torch.float64, device=device)
    A[0, 1:] = top
    A[1:, 1:] *= 1 + top
    A[:, 39] = 0
    A[39, 39] = 0.9e-5 * torch.linalg.matrix_norm(A, 2)
    assert fl.lstsq(A, A[:, :1], rcond=1e-5).rank == 39
    close(fl.pinv(A, rtol=1e-5), torch.linalg.pinv(A, rtol=1e-5), 9)


def test_the_gradient_of_a_truncation_is_not_that_at_constant_rank(device):
    A = torch.tensor([2.0, 1], device=device).diag().requires_grad_()
    # The leading left and right vectors turn by 2/3 and 1/3 of a change below the diagonal.
    (gradient,) = torch.autograd.grad(fl.pinv(A, rtol=0.75)[0, 1], A)
    torch.testing.assert_close(gradient.cpu(), torch.tensor([[0, 1 / 6], [1 / 3, 0]]))


def test_the_override_takes_the_rank_to_be_full_as_torch_does(native, launches):
    A = torch.vander(torch.linspace(1, 2, 30, device=native), 8)
    b, options = A[:, :1].sin(), {"driver": "gels"}
    expected = torch.linalg.lstsq(A, b, **options)
    with fl.override_torch():
        found = torch.linalg.lstsq(A, b, **options)
    assert launches and fl.lstsq(A, b).rank < 8 and not found.rank.numel()
    assert found.residuals <= 4 * expected.residuals


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("shape", [(70, 40), (40, 40), (35, 50)], ids=str)
def test_the_override_beyond_one_kernel(native, launches, shape, dtype):
    A = torch.randn(2, *shape, dtype=dtype, device=native) + 20 * torch.eye(*shape, device=native)
    B = torch.randn(2, shape[0], 3, dtype=dtype, device=native)
    for operands in ((A, B), (A[0], B[0, :, 0]), (A, B[..., 0]), (A[:1], B)):
        expected = torch.linalg.lstsq(*operands, driver="gels")
        launches.clear()
        with fl.override_torch():
            found = torch.linalg.lstsq(*operands, driver="gels")
        assert launches and found.solution.stride() == expected.solution.stride()
        torch.testing.assert_close(tuple(found), tuple(expected))
    with fl.override_torch(), pytest.raises(RuntimeError, match="same dtype"):
        torch.linalg.lstsq(A, B.real.double(), driver="gels")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda A: fl.lstsq(A, A.mT), "lstsq: B must have as many rows"),
        (lambda A: fl.lstsq(A, A.double()), "lstsq: A and B must have one dtype"),
        (lambda A: fl.lstsq(A, A, torch.nan), "lstsq: rcond must not be NaN"),
        (lambda A: fl.pinv(A, hermitian=True), "pinv: A must be a batch of square"),
        (lambda A: fl.pinv(A.requires_grad_()[0]), "pinv: A must have at least 2"),
        (lambda A: fl.pinv(A, atol=torch.tensor(1j)), "pinv: atol and rtol must be real"),
        (lambda A: fl.pinv(A[:1, :1].expand(20000, 20000)), "pinv: A is 20000x20000, above"),
    ],
)
def test_errors(call, message):
    with pytest.raises(RuntimeError, match=f"fastlinalg.{message}"):
        call(torch.ones(3, 2))
