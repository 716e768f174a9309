"""A gradient is right or not finite, and what the loss does not read does no harm."""

import pytest
import torch
from support import assert_same, name
from torch import func

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families

NAN = torch.nan


@pytest.fixture(params=["fused", "formula"])
def gradient(request, device):
    def of(loss, A, dtype=torch.float32):
        A = A.to(device) if torch.is_tensor(A) else torch.tensor(A, dtype=dtype, device=device)
        if request.param == "formula":
            return func.grad(loss)(A).cpu()
        A = A.detach().requires_grad_()
        return torch.autograd.grad(loss(A), A)[0].cpu()

    return of


def assert_near(found, expected, tolerance=1e-5):
    expected = torch.as_tensor(expected).to(found)
    torch.testing.assert_close(
        found, expected, rtol=0, atol=tolerance * expected.abs().max().item()
    )


def assert_right_or_not_finite(found, expected, tolerance=1e-5):
    assert_near(found.where(found.isfinite(), expected), expected, tolerance)


READERS = {
    "triangular": lambda L, B: fl.solve_triangular(L, B, upper=False),
    "upper-unit": lambda L, B: fl.solve_triangular(L.mT, B, upper=True, unitriangular=True),
    "cholesky_solve": lambda L, B: fl.cholesky_solve(B, L),
    "gaussian": lambda L, B: fl.inv_quad_logdet(L @ L.mT, B).inv_quad,
    "matmul": fl.matmul,
}


@pytest.mark.parametrize("n", [3, 6, 40])
@pytest.mark.parametrize("corner", [0, -1])
@pytest.mark.parametrize("op", READERS)
def test_nan_in_a_corner_is_no_failure(gradient, device, op, corner, n):
    L = (torch.eye(n) + torch.randn(n, n).tril() / n).to(device)
    B = torch.randn(n, 3, device=device)
    spoiled = B.clone()
    spoiled[corner, 0] = NAN

    def both(B):
        of_L = gradient(lambda L: READERS[op](L, B)[..., 1].sum(), L)
        return of_L, gradient(lambda B: READERS[op](L, B)[..., 1].sum(), B)

    for found, expected in zip(both(spoiled), both(B), strict=True):
        assert_right_or_not_finite(found, expected)


@pytest.mark.parametrize("n", [1, 3, 40])
def test_a_failed_unit_triangle_still_copies_the_first_unknown(gradient, device, n):
    T = torch.full((n, n), NAN, device=device)
    B = torch.ones(n, 2)
    found = gradient(
        lambda B: fl.solve_triangular(T, B, upper=False, unitriangular=True)[0].sum(), B
    )
    assert_same(found, torch.eye(n)[:, :1].expand(n, 2))


def leading_triplet(A):
    U, S, Vh = fl.svd(A)
    return (U[:, :1] * S[:1] @ Vh[:1]).sum()


def test_unread_singular_values(gradient):
    assert_near(gradient(leading_triplet, torch.arange(1.0, 41).view(8, 5))[0, 0], 0.92754)
    found = gradient(leading_triplet, torch.tensor([2.0, 0, 0]).diag())
    assert_near(found, [[1, 1, 1], [1, 0, 0], [1, 0, 0]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name)
def test_a_low_rank_matrix_rebuilt_from_all_its_triplets(gradient, dtype):
    A, C = torch.randn(20, 3, dtype=dtype) @ torch.randn(3, 12, dtype=dtype), torch.randn(20, 12)

    def loss(A):
        U, S, Vh = fl.svd(A, full_matrices=False)
        return (fl.matmul(U * S, Vh) * C.to(A)).sum()

    assert_near(gradient(loss, A), C, 1e-3)
    assert_right_or_not_finite(gradient(loss, torch.eye(20, 12) * (torch.arange(12) < 3)), C)


def test_polars_stretch_at_low_rank(gradient):
    U, V = (torch.linalg.qr(torch.randn(rows, 5)).Q for rows in (10, 5))
    graded = (U * torch.logspace(0, -5, 5)) @ V.T
    for A in ([[1.0, 2, 3], [2, 4, 6], [3, 6, 9]], [[1.0, 0], [2, 0], [2, 0]], graded, graded.T):
        A = torch.as_tensor(A)
        assert_near(gradient(lambda A: fl.polar(A).H.square().sum(), A), 2 * A, 3e-6)


def test_a_free_rotation(gradient, device):
    Q = torch.tensor([[0.0, 0, 0], [0, 2, 0]], device=device)

    def error(P):
        P, target = P - P.mean(0), Q - Q.mean(0)
        return (P @ fl.polar(P.T @ target, special=True).U - target).square().sum()

    assert_near(gradient(error, [[0.0, 0, 0], [1, 0, 0]]), [[1, 0, 0], [-1, 0, 0]])
    assert (
        not gradient(lambda A: fl.polar(A).U[1, 2], torch.eye(3) * torch.eye(3)[0]).isfinite().all()
    )


def test_a_null_vector(gradient):
    assert_near(gradient(lambda A: fl.svd(A).Vh[1].prod(), [[1.0, 0]]), [[0, -1]])
    assert_near(gradient(lambda A: fl.qr(A, "complete").Q[:, 1].prod(), [[1.0], [0]]), [[0], [-1]])


@pytest.mark.parametrize("unread", [0, NAN])
def test_qr_with_an_unread_column(gradient, unread):
    found = gradient(lambda A: fl.qr(A).R[0, 0].abs(), [[3.0, unread], [4, 0]])
    assert_near(found, [[0.6, 0], [0.8, 0]])


@pytest.mark.parametrize("shape", [(2, 1), (9, 5), (40, 35)])
def test_nan_on_a_pivot_reaches_q(device, shape):
    A = torch.ones(shape, device=device)
    A[0, 0] = NAN
    assert fl.qr(A).Q[:, 0].isnan().all()


def test_wide_qr_does_not_cancel(gradient):
    A, C = torch.randn(2, 2, 6)
    A[:, 1] *= 1e-6
    exact = func.grad(lambda A: (torch.linalg.qr(A).R.square() * C).sum())(A.double())
    assert_near(gradient(lambda A: (fl.qr(A).R.square() * C.to(A)).sum(), A), exact, 2e-6)


def tied(n, rotated, dtype=torch.float32):
    Q = torch.linalg.qr(torch.randn(n, n, dtype=dtype)).Q if rotated else torch.eye(n, dtype=dtype)
    return (Q * torch.tensor([1, 1, *range(3, n + 1)])) @ Q.mH


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("n", [3, 12, 40])
def test_losses_at_a_tie(gradient, device, n, rotated, dtype):
    A, C = tied(n, rotated, dtype), torch.randn(n, n, dtype=dtype, device=device)

    def by_vectors(f):
        def loss(A):
            w, V = fl.eigh(A)
            return (fl.matmul(V * f(w), V.mH) * C).real.sum()

        return gradient(loss, A)

    def as_a_whole(f):
        return gradient(lambda A: (fl.spectral.apply(A, f) * C).real.sum(), A)

    assert_near(by_vectors(lambda w: w < 2), as_a_whole(lambda w: (w < 2) + 0 * w), 1e-4)
    assert_near(by_vectors(torch.sqrt), as_a_whole(torch.sqrt), 1e-3)
    assert (
        not gradient(lambda A: (fl.eigh(A)[1][:, 0] * C[0]).real.sum(), tied(n, False))
        .isfinite()
        .all()
    )


@pytest.mark.parametrize("n", [2, 12, 40])
def test_seeds_that_do_not_tell_a_function_from_a_subspace(gradient, n):
    def rebuilt(A):
        w, V = fl.eigh(A)
        return fl.matmul(V * w, V.mH)

    corner = torch.eye(n)[:, :1] * torch.eye(n)[1]
    for A in (torch.eye(n), torch.zeros(n, n)):
        assert_right_or_not_finite(gradient(lambda A: rebuilt(A).sum(), A), torch.ones(n, n))
    found = gradient(lambda A: rebuilt(A)[0, 1], torch.eye(n))
    assert_right_or_not_finite(found, (corner + corner.T) / 2)


@pytest.mark.parametrize("n", [4, 40])
@pytest.mark.parametrize("op", ["eigh", "svd"])
def test_a_function_whose_tied_values_have_nearly_equal_seeds(gradient, op, n):
    A = torch.diag(torch.tensor([2.0, 2, *torch.linspace(0.5, 1, n - 2)]))
    seed = torch.zeros(n, n)
    seed[:2, :2] = torch.tensor([[1, 0.5], [0.5, 1.00025]])

    def loss(A):
        if op == "svd":
            U, S, Vh = fl.svd(A)
            return ((U * S) @ Vh * seed.to(A)).sum()
        w, V = fl.eigh(A)
        return ((V * w) @ V.mT * seed.to(A)).sum()

    torch.testing.assert_close(gradient(loss, A).cpu(), seed, rtol=0, atol=1e-5)


def test_tangents_at_a_split_tie(plain):
    A, E = tied(4, True).to(plain), families.make("random", 1, 4, torch.float32, plain)[0]
    _, (dw, dV) = func.jvp(lambda A: tuple(fl.eigh(A)), (A,), (E,))
    assert dw.isfinite().all() and dV[:, 2:].isfinite().all() and dV[:, :2].isnan().all()


@pytest.mark.parametrize("shape", [(3, 3), (7, 5), (5, 7), (36, 36)])
def test_a_loss_that_reads_a_phase(gradient, device, shape):
    A, E, C = torch.randn(3, *shape, dtype=torch.complex128, device=device)
    n = min(shape)

    def of_svd(A):
        U, _, Vh = fl.svd(A, full_matrices=False)
        return (U * C[:, :n]).real.sum() + (Vh * C[:n]).imag.sum()

    def of_eigh(A):
        return (fl.eigh(A[:n, :n] + A[:n, :n].mH)[1] * C[:n, :n]).real.sum()

    for loss in (of_svd, of_eigh):
        slope = (loss(A + 1e-7 * E) - loss(A - 1e-7 * E)) / 2e-7
        assert_near((gradient(loss, A).conj() * E.cpu()).real.sum(), slope)


def test_a_vectorised_hessian(device):
    A = torch.full((1, 1), 4.0, device=device)
    assert (
        torch.autograd.functional.hessian(lambda A: fl.cholesky(A).sum(), A, vectorize=True)
        == -1 / 32
    )
