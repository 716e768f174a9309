"""Some of the eigenpairs, the update of a Cholesky factor, and the pivoted factor."""

import forced_plans
import pytest
import scipy.linalg
import torch
from support import DTYPES, assert_same, layouts, name, poison

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, tolerances


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", [3, 12, 45])
def test_subsets_that_cut_through_clusters(device, n, dtype):
    kinds = ("random", "clustered", "repeated", "diagonal", "ones")
    A = torch.cat([families.make(f, 1, n, dtype, device) for f in kinds])
    for subset in [(-2, None), (0, 1), (1, -1)]:
        w, V = fl.eigh(A, subset_by_index=subset)
        assert tolerances.eigh(A, w, V) <= 1
        for values in (w, fl.eigvalsh(A, subset_by_index=subset)):
            assert tolerances.eigvalsh(A, values, slice(*subset)) <= 1


@pytest.mark.parametrize("sm90_from", [0, 32])
def test_a_subset_is_scipys(native, sm90_from):
    A = families.make("random", 1, 75, torch.float64)[0]
    theirs = scipy.linalg.eigh(A.numpy(), subset_by_index=(30, 49))
    with forced_plans.merges(32, sm90_from), forced_plans.reflector_panels(32):
        for dtype, error in ((torch.float32, 1e-4), (torch.float64, 1e-12)):
            w, V = fl.eigh(A.to(native, dtype), subset_by_index=(30, 50))
            for ours, exact in zip((w, V.abs()), (theirs[0], abs(theirs[1])), strict=True):
                assert ours.cpu().numpy() == pytest.approx(exact, abs=error)


@pytest.mark.parametrize("family", families.EIGH)
def test_subsets_of_large_matrices(cuda, family):
    for batch, n, subset in [(20, 512, (-16, None)), (1, 2100, (600, 900)), (1, 2100, (-3, None))]:
        A = families.make(family, batch, n, torch.float32, cuda)
        w, V = fl.eigh(A, subset_by_index=subset)
        assert tolerances.eigh(A, w, V) <= 1
        assert tolerances.eigvalsh(A[:2], w[:2], slice(*subset)) <= 1


def test_ties_outside_the_subset_do_no_harm(device):
    A = torch.tensor([1.0, 1, 1, 2, 4], dtype=torch.float64, device=device).diag().requires_grad_()

    def top(A):
        w, V = fl.eigh(A + A.mT, subset_by_index=(-2, None))
        return w, V, fl.eigvalsh(A + A.mT, subset_by_index=(3, 4))

    assert torch.autograd.gradcheck(top, A, check_forward_ad=True, fast_mode=True)


@pytest.mark.parametrize("n", [4, 40])
def test_a_subset_fails_per_matrix(device, n):
    A = families.make("random", 2, n, torch.float32, device)
    A[0, 1, 0] = torch.nan
    w, V, info = fl.eigh_ex(A, subset_by_index=(1, 3))
    assert info.tolist() == [1, 0] and w[0].isnan().all() and V[0].isnan().all()
    assert tolerances.eigh(A[1], w[1], V[1]) <= 1


def factor_and_vectors(batch, n, vectors, dtype, device):
    A = families.make("wishart", batch, n, dtype) + torch.eye(n)
    return torch.linalg.cholesky(A).to(device), torch.randn(batch, n, vectors, dtype=dtype).to(
        device
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("upper", [False, True])
def test_updates_and_downdates(device, upper, dtype):
    sizes = [(1, 1), (3, 2), (8, 1), (9, 5), (32, 1), (33, 2), (100, 3)]
    for n, vectors in sizes + [(700, 1), (2049, 4)] * (device == "cuda"):
        L, V = factor_and_vectors(3, n, vectors, dtype, device)
        V = V / (2 * (n * vectors) ** 0.5 + 2)
        for sign in (1, -1):
            given = poison(L.mH if upper else L, upper)
            updated, info = fl.cholesky_update(given, V, downdate=sign < 0, upper=upper)
            assert not info.any()
            assert tolerances.cholesky_update(L, V, updated.mH if upper else updated, sign) <= 1


@pytest.mark.parametrize("n", [7, 35])
def test_an_update_broadcasts_and_takes_any_layout(device, n):
    L, V = factor_and_vectors(2, n, 2, torch.complex64, device)
    expected = fl.cholesky_update(L, V)
    for views in zip(layouts(L), layouts(V), strict=True):
        assert_same(fl.cholesky_update(*views), expected)
    assert_same(fl.cholesky_update(L[:, None], V).L[1, 1], expected.L[1])
    assert_same(fl.cholesky_update(L, V[..., :0]).L, L)


@pytest.mark.parametrize("downdate", [False, True])
@pytest.mark.parametrize("n", [4, 40])
def test_an_update_without_vectors_still_reports_nan(device, n, downdate):
    L, V = factor_and_vectors(3, n, 1, torch.complex128, device)
    L[0, n - 1, 1], L[2, 1, 1] = torch.nan, torch.inf
    updated, info = fl.cholesky_update(L, V[..., :0], downdate=downdate)
    assert info.tolist() == [n, 0, 2] and updated[::2].isnan().all()
    torch.testing.assert_close(updated[1], L[1], rtol=1e-15, atol=0)


def test_updates_build_a_factor_from_nothing(device):
    V = torch.randn(6, 9, dtype=torch.float64, device=device)
    L, info = fl.cholesky_update(V.new_zeros(6, 6), V)
    assert info == 0
    torch.testing.assert_close(L, torch.linalg.cholesky(V @ V.T))


@pytest.mark.parametrize("n", [4, 20, 100])
def test_a_downdate_that_loses_definiteness_fails_alone(device, n):
    L, V = factor_and_vectors(4, n, 2, torch.float32, device)
    V = V / (4 * n)
    expected = fl.cholesky_update(L, V, downdate=True).L
    V[0, n - 2, 1], V[2, 1, 0] = 100, torch.nan
    updated, info = fl.cholesky_update(L.requires_grad_(), V.requires_grad_(), downdate=True)
    assert info.tolist() == [n - 1, 0, 2, 0] and updated[::2].isnan().all()
    assert_same(updated[1::2], expected[1::2])
    for grad in torch.autograd.grad(updated[1::2].sum(), (L, V)):
        assert grad.isfinite().all() and grad[1].any() and not grad[::2].any()


def textbook_update(L, v, sign):
    L, v = L.copy(), v.copy()
    for k in range(len(v)):
        r = (L[k, k] ** 2 + sign * v[k] ** 2) ** 0.5
        c, s, L[k, k] = r / L[k, k], v[k] / L[k, k], r
        L[k + 1 :, k] = (L[k + 1 :, k] + sign * s * v[k + 1 :]) / c
        v[k + 1 :] = c * v[k + 1 :] - s * L[k + 1 :, k]
    return L


def test_a_thousand_steps_of_a_sliding_window(device):
    n, window = 12, 40
    X = torch.randn(500 + window, n)
    ours = torch.linalg.cholesky(X[:window].T @ X[:window])
    theirs, ours = ours.numpy(), ours.to(device)
    for leaving, entering in zip(X, X[window:], strict=False):
        for v, sign in ((entering, 1), (leaving, -1)):
            ours = fl.cholesky_update(ours, v[:, None].to(device), downdate=sign < 0).L
            theirs = textbook_update(theirs, v.numpy(), sign)
    last = X[-window:].double()
    exact = torch.linalg.cholesky(last.T @ last)
    assert theirs.dtype == "float32"
    assert (ours.cpu() - exact).norm() <= 4 * (torch.from_numpy(theirs) - exact).norm()


def low_rank(batch, n, rank, dtype, device):
    G = families.rectangular("gaussian", (batch, n, rank), torch.promote_types(dtype, DTYPES[1]))
    return (G @ G.mH).to(device, dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_the_pivoted_factor_finds_the_rank(device, dtype):
    for n, rank in [(1, 1), (6, 6), (20, 3), (70, 19)] + [(600, 70), (5000, 33)] * (
        device == "cuda"
    ):
        A = low_rank(2, n, rank, dtype, device)
        L, pivots, found, info = fl.cholesky_pivoted(poison(A, False), min(n, 100))
        assert found.tolist() == [rank] * 2 and not info.any()
        assert not L[..., rank:].any() and (pivots[:, rank:] == -1).all()
        assert tolerances.cholesky_pivoted(A, L, pivots) <= 1
        assert (L @ L.mH - A).abs().max() <= 2 * n * torch.finfo(dtype).eps * A.abs().max()


@pytest.mark.parametrize("family", families.CHOLESKY)
@pytest.mark.parametrize("group_size", [1, 3])
def test_the_pivoted_factor_on_every_family(native, family, group_size):
    A = families.make(family, 2, 100, torch.float32, native)
    with forced_plans.pivoting_group(group_size):
        L, pivots, _, info = fl.cholesky_pivoted(A, 40)
    assert not info.any() and tolerances.cholesky_pivoted(A, L, pivots) <= 1


def test_the_pivoted_factor_is_lapacks(device):
    A = low_rank(1, 30, 12, torch.float64, "cpu")[0]
    for tol in (1e-10, 0.3):
        largest = A.diagonal().max().item()
        factor, order, rank, _ = scipy.linalg.lapack.dpstrf(A.numpy(), tol * largest, lower=True)
        L, pivots, found, _ = (x.cpu() for x in fl.cholesky_pivoted(A.to(device), tol=tol))
        assert found == rank and pivots[:rank].tolist() == list(order[:rank] - 1)
        torch.testing.assert_close(L[order - 1, :rank], torch.tensor(factor).tril()[:, :rank])


def test_only_the_diagonal_and_the_picked_columns_are_read(device):
    A = families.make("wishart", 1, 40, torch.float32, device)[0]
    expected = fl.cholesky_pivoted(A, 5)
    read = torch.eye(40, dtype=torch.bool, device=device)
    read[expected.pivots] = read[:, expected.pivots] = True
    assert_same(fl.cholesky_pivoted(A.where(read, torch.nan), 5), expected)


def test_zero_nan_and_indefinite_matrices(device):
    A = low_rank(5, 8, 4, torch.float32, device)
    A[0], A[1, 3, 3], A[2, 5, 5] = 0, torch.nan, -1
    A[3] = torch.eye(8) + 2 * torch.eye(8).flip(0)
    L, pivots, rank, info = fl.cholesky_pivoted(A.requires_grad_())
    assert rank.tolist() == [0, 0, 0, 0, 4] and info.tolist() == [0, 1, 1, 2, 0]
    assert not L[0].any() and L[1:4].isnan().all() and (pivots[:4] == -1).all()
    (grad,) = torch.autograd.grad(L[::4].sum(), A)
    assert grad.isfinite().all() and grad[4].any() and not grad[:4].any()


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("downdate", [False, True])
@pytest.mark.parametrize("upper", [False, True])
def test_many_vectors_give_what_few_at_a_time_do(native, upper, downdate, dtype):
    n, sign = 40, -1 if downdate else 1
    L = torch.linalg.cholesky(families.make("wishart", 4, n, dtype) + torch.eye(n)).to(native)
    V = L @ torch.randn(4, n, 50, dtype=dtype, device=native) / 20
    V[1, 7, 3], V[2, 20:] = torch.nan, 30 * V[2, 20:]
    given, options = poison(L.mH if upper else L, upper), {"downdate": downdate, "upper": upper}
    found, info = fl.cholesky_update(given, V, **options)
    expected, _ = fl.cholesky_update(given, V[..., :25], **options)
    expected, _ = fl.cholesky_update(expected, V[..., 25:], **options)
    assert info.tolist() == [0, 8, 21 * downdate, 0] and found.stride() == expected.stride()
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3, equal_nan=True)
    found = found.mH if upper else found
    assert tolerances.cholesky_update(L[::3], V[::3], found[::3], sign) <= 1


@pytest.mark.parametrize("count", [5, 35])
def test_an_update_may_stay_singular(device, count):
    V = torch.randn(40, count, device=device)
    V[3] = 0
    L, info = fl.cholesky_update(torch.zeros(40, 40, device=device), V)
    assert info == 0
    torch.testing.assert_close(L @ L.T, V @ V.T, rtol=0, atol=1e-4)
