"""Small cases of faults that other libraries have."""

import threading

import pytest
import torch
from support import DTYPES, assert_same, name
from torch import func
from torch.utils.flop_counter import FlopCounterMode

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, tolerances

B = [[2.0, 1, 0], [1, 3, 1], [0, 1, 5]]
NAN = torch.nan


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("n", "period"), [(32, 3), (64, 5)])
def test_rank_one_with_zero_rows(device, n, period, dtype):
    v = (torch.arange(n, device=device) % period == 0).to(dtype)
    A = torch.outer(v, v)
    assert tolerances.eigh(A, *fl.eigh(A)) <= 1


def low_rank(n, scale, device):
    i = torch.arange(n, device=device)[:, None]
    X = torch.cos(i * torch.arange(1.0, 4, device=device)) * (i % 5 == 0)
    return scale * X @ X.T


@pytest.mark.parametrize("scale", [1, 1e-8, 1e-14])
def test_low_rank_with_zero_rows(device, scale):
    for n in (32, 600 if device == "cuda" else 90):
        A = low_rank(n, scale, device)
        assert tolerances.eigh(A, *fl.eigh(A)) <= 1


def test_cusolver_is_caught_on_low_rank(cuda):
    A = torch.stack([low_rank(600, scale, cuda) for scale in (1, 1e-8, 1e-14)])
    A = torch.cat([A, families.make("random", 1, 600, A.dtype, cuda)])
    w, V, info = fl.eigh_ex(A, backend="cusolver")
    assert info[3] == 0
    for i in range(4):
        assert info[i] == 2 or tolerances.eigh(A[i], w[i], V[i]) <= 1


def test_nan_input(device):
    A = torch.tensor([[NAN, 1], [1, 1]], device=device)
    with pytest.raises(torch.linalg.LinAlgError, match="NaN or Inf"):
        fl.eigvalsh(A)
    w, V, info = fl.eigh_ex(A)
    assert info == 1 and w.isnan().all() and V.isnan().all()


@pytest.mark.parametrize("A", [[[1, NAN], [NAN, 1]], [[4.0, 6], [6, 1]]])
def test_failed_factor(device, A):
    for backend in ["auto"] + ["cusolver"] * (device == "cuda"):
        L, info = fl.cholesky_ex(torch.tensor(A, device=device), backend=backend)
        assert info == 2 and L.isnan().all()


def test_almost_diagonal(device):
    A = torch.eye(512 if device == "cuda" else 70, device=device)
    A[0, 1] = A[1, 0] = 1e-3
    for w in (fl.eigh(A).eigenvalues, fl.eigvalsh(A)):
        torch.testing.assert_close(w[[0, 1, -1]].tolist(), [0.999, 1.0, 1.001], rtol=0, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_extreme_scale(device, scale):
    A = torch.tensor(B, device=device)
    torch.testing.assert_close(fl.eigvalsh(A * scale) / scale, fl.eigvalsh(A))
    torch.testing.assert_close(fl.cholesky(A * scale) / scale**0.5, fl.cholesky(A))


def test_subnormal_pivot(device):
    L = fl.cholesky(torch.full((1, 1), 2.0**-140, device=device))
    torch.testing.assert_close(L.item(), 2.0**-70, rtol=1e-6, atol=0)


@pytest.mark.parametrize(("function", "batch"), [(fl.eigh_ex, 70_000), (fl.cholesky_ex, 600_000)])
def test_huge_batch_in_little_memory(cuda, function, batch):
    A = torch.tensor(B, device=cuda)
    torch.cuda.reset_peak_memory_stats()
    result = function(A.expand(batch, 3, 3))
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
    for many, one in zip(result, function(A), strict=True):
        assert_same(many, one.expand_as(many))


def test_cusolver_takes_a_huge_batch_in_chunks(cuda):
    A = torch.tensor(B, device=cuda).expand(70_000, 3, 3)
    assert tolerances.eigh(A, *fl.eigh(A, backend="cusolver")) <= 1


@pytest.mark.parametrize("function", [fl.eigh_ex, fl.cholesky_ex, fl.inv_ex])
@pytest.mark.parametrize("n", [4, 16, 64, 200])
@pytest.mark.xdist_group("memory")
def test_more_than_2_to_the_31_elements(cuda, function, n):
    if torch.cuda.get_device_properties(0).total_memory < 70 * 2**30:
        pytest.skip("needs 70 GiB")
    A = families.make("wishart", 1, n, torch.float32, cuda).repeat(2**31 // n**2 + 9, 1, 1)
    for output in function(A):
        assert_same(output[-1], output[0])
    assert not output.any()
    del A, output


def test_stale_memory(device):
    A = families.make("random", 50, 8, torch.complex64, device)
    first = fl.eigh(A)
    for size in (2**10, 2**14, 2**22):
        torch.full((size,), NAN, device=device)
    assert_same(fl.eigh(A), first)


def test_a_tie_that_the_loss_ignores(device):
    A = torch.diag(torch.tensor([1.0, 1, 3], device=device)).requires_grad_()
    top = fl.eigh(A).eigenvectors[:, -1]
    (grad,) = torch.autograd.grad(top.sum() ** 2, A)
    assert grad.tolist() == [[0, 0, 0.5], [0, 0, 0.5], [0.5, 0.5, 0]]


def test_a_tie_that_the_loss_touches_is_not_finite(device):
    A = torch.eye(3, device=device, requires_grad=True)
    w, V = fl.eigh(A)
    assert not torch.autograd.grad(((V * w.sqrt()) @ V.T).sum(), A)[0].isfinite().all()


@pytest.mark.parametrize("function", [fl.eigh_ex, fl.cholesky_ex, fl.cholesky_jittered])
def test_a_failed_matrix_has_zero_gradient(device, function):
    good = torch.tensor(B, device=device)
    A = torch.stack([good, torch.full_like(good, NAN)]).requires_grad_()
    for loss in (lambda x: x[0].sum(), lambda x: x.square().sum()):
        (grad,) = torch.autograd.grad(sum(map(loss, function(A)[:-1])), A)
        assert grad[0].isfinite().all() and grad[0].any() and not grad[1].any()


def test_a_singular_neighbour_has_zero_gradient(device):
    A = torch.stack([torch.eye(2), torch.ones(2, 2)]).to(device).requires_grad_()
    (grad,) = torch.autograd.grad(fl.cholesky_ex(A).L[0].sum(), A)
    assert grad.tolist() == [[[0.5, 0.5], [0.5, 0.5]], [[0, 0], [0, 0]]]


def test_first_use_from_two_threads(cuda):
    from torch_fastlinalg._runtime.target import targets

    A = families.make("wishart", 8, 70, torch.float32, cuda)
    torch.cuda.synchronize()
    targets.clear()
    start, errors = threading.Barrier(2), []

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            start.wait()
            results = fl.eigh(A), fl.eigh(A, backend="cusolver"), fl.cholesky(A)
            errors.extend(tolerances.eigh(A, *r) for r in results[:2])
            errors.append(tolerances.cholesky(A, results[2]))

    tolerances.cholesky(A, torch.linalg.cholesky(A))  # torch's own lazy set-up is not thread-safe.
    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 6 and max(errors) <= 1


def second_derivatives(f, device):
    t, orders = torch.zeros((), dtype=torch.float64, device=device), (func.jacrev, func.jacfwd)
    eye = torch.eye(2).to(t)
    return [
        outer(inner(lambda t: f(eye + t * (1 - eye))))(t) for outer in orders for inner in orders
    ]


def test_a_second_derivative_at_a_tie_is_right_or_not_finite(device):
    for x in second_derivatives(lambda A: fl.eigvalsh(A).log().square().sum(), device):
        assert x == 4 or not x.isfinite()
    for x in second_derivatives(lambda A: fl.spectral.log(A).square().sum(), device):
        assert x.item() == pytest.approx(4)


def test_a_second_derivative_beside_a_tie(device):
    A = torch.tensor([1.0, 1, 3], device=device).diag()
    E = 1 - torch.eye(3, device=device)
    twice = func.grad(func.grad(lambda t: fl.eigvalsh(A + t * E)[-1]))
    assert twice(torch.zeros((), device=device)) == 2


@pytest.mark.parametrize("n", [3, 12, 40])
@pytest.mark.parametrize("rotated", [False, True])
def test_a_loss_on_a_tied_subspace(device, n, rotated):
    w = torch.tensor([1.0, 1, *range(3, n + 1)], dtype=torch.float64, device=device)
    Q = torch.linalg.qr(torch.randn(n, n).to(w)).Q if rotated else torch.eye(n).to(w)
    A, seed = ((Q * w) @ Q.T).requires_grad_(), torch.randn(n, n).to(w)
    low = (w < 2).to(w)
    K = ((low[:, None] - low) / (w[:, None] - w)).nan_to_num(0)
    expected = Q @ (K * (Q.T @ (seed + seed.T) @ Q) / 2) @ Q.T
    V = fl.eigh(A, broadening=1e-12).eigenvectors[:, :2]
    for projector in (V @ V.T, fl.spectral.apply(A, lambda w: (w < 2) + 0 * w)):
        torch.testing.assert_close(torch.autograd.grad(projector, A, seed)[0], expected)


def test_jitter_is_positive_and_finite(device):
    for A in (
        torch.tensor([[-1e-9]]),
        torch.zeros(3, 3),
        torch.zeros(20, 20),
        torch.zeros(130, 130),
    ):
        L, jitter, info = fl.cholesky_jittered(A.to(device))
        assert info == 0 and jitter == 1e-6 and L.isfinite().all()
    for n in (3, 20, 50, 130):
        A = torch.eye(n, device=device)
        A[2, 2] = torch.inf
        assert fl.cholesky_jittered(A, max_tries=64 if n < 100 else 2).info == 3


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", [2, 7, 20, 50, 130])
def test_an_exactly_singular_matrix_fails(native, n, dtype):
    squares = torch.arange(1, 33 if n < 100 or native == "cuda" else 9, device=native) ** 2
    A = torch.eye(n, dtype=dtype, device=native) * squares[:, None, None]
    A[:, 0, -1] = A[:, -1, 0] = squares
    assert (fl.cholesky_ex(A).info == n).all()


def test_errors_hold_torchs_words(device):
    with pytest.raises(torch.linalg.LinAlgError, match="input is not positive-definite"):
        fl.cholesky(torch.tensor([[1.0, 2], [2, 1]], device=device))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", [2, 4, 8, 30, 45])
def test_signs_are_the_same_everywhere(device, n, dtype):
    A = families.make("even", 1, n, dtype)
    if n == 2:
        A = torch.tensor([[[2, -1], [-1, 2]]], dtype=dtype)
    expected = fl.eigh(A.to(torch.promote_types(dtype, torch.float64))).eigenvectors.to(A)
    crowd = 5000 if device == "cuda" else 2
    found = [fl.eigh(A.to(device).expand(count, n, n)).eigenvectors[-1:] for count in (1, crowd)]
    if device == "cuda":
        found.append(fl.eigh(A.cuda(), backend="cusolver").eigenvectors)
    for V in found:
        peaks = V.gather(-2, V.abs().argmax(-2, keepdim=True))
        assert (peaks == peaks.real.abs()).all()
        torch.testing.assert_close(V.cpu(), expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("n", [3, 20, 70])
def test_the_inverse_is_hermitian_to_the_bit(device, n):
    X = fl.cholesky_inverse(fl.cholesky(families.make("wishart", 2, n, torch.complex64, device)))
    assert_same(X, X.mH)


def test_our_functions_in_place_of_torchs(device, monkeypatch):
    A = torch.tensor(B, device=device)
    names = ("eigh", "eigvalsh", "cholesky_ex", "solve_triangular")
    for function in names:
        monkeypatch.setattr(torch.linalg, function, getattr(fl, function))
    torch.testing.assert_close(torch.linalg.eigh(A)[0], torch.linalg.eigvalsh(A))
    L = torch.linalg.cholesky_ex(A).L
    torch.testing.assert_close(torch.linalg.solve_triangular(L, A, upper=False), L.mT)


def test_a_long_sum_keeps_its_digits(device):
    L = fl.cholesky(families.make("wishart", 8, 3, torch.float32, device))
    rhs = 1 + torch.rand(8, 3, 500_000 if device == "cuda" else 20_000, device=device)

    def gradient(lib, L):
        return func.grad(lambda L: lib.solve_triangular(L, rhs.to(L), upper=False).sum())(L)

    exact, L = gradient(torch.linalg, L.double()), L.requires_grad_()
    (fused,) = torch.autograd.grad(fl.solve_triangular(L, rhs, upper=False).sum(), L)
    for found in (fused, gradient(fl, L)):
        assert ((found - exact).norm(dim=(1, 2)) <= 1e-5 * exact.norm(dim=(1, 2))).all()


@pytest.mark.parametrize(
    ("family", "n", "dtype"),
    [
        ("star", 2100, torch.float64),
        ("wheel", 128, torch.float64),
        ("wheel", 4096, torch.float64),
        ("ones-plus-identity", 512, torch.float64),
        ("ones", 3200, torch.float64),
        ("ones", 8192, torch.float32),
    ],
)
def test_many_equal_entries(cuda, family, n, dtype):
    A = families.make(family, 1, n, dtype, cuda)
    assert tolerances.eigh(A, *fl.eigh(A)) <= 1


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_many_equal_entries_in_cholesky(cuda, dtype):
    index = torch.arange(1, 4001, device=cuda)
    A = 1.7 * index.minimum(index[:, None]).to(dtype)
    assert tolerances.cholesky(A, fl.cholesky(A)) <= 1


@pytest.mark.parametrize("offset", [0, 9])
@pytest.mark.parametrize("function", [fl.cholesky, fl.eigh, fl.qr, lambda A: fl.matmul(A, A)])
def test_freed_storage(device, function, offset):
    A = torch.tensor([B, B], device=device).view(-1)[offset : offset + 9].view(3, 3)
    function(A)
    A.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="fastlinalg.*its data is not allocated"):
        function(A)


def test_jitter_does_not_hide_a_wrong_model(device):
    A = 1.54 * torch.eye(3, device=device) - 0.54  # Its least eigenvalue is -0.08.
    _, jitter, info = fl.cholesky_jittered(A)
    assert info > 0 and jitter.item() == pytest.approx(1e-3)


def test_errors_within_tol_are_no_failure(device):
    x = torch.linspace(0, 2, 12, device=device)
    K = (-((x[:, None] - x) ** 2) / 2).exp().round(decimals=3)
    L, _, _, info = fl.cholesky_pivoted(K, tol=1e-2)
    assert info == 0 and (L @ L.T - K).abs().max() <= 1e-2
    assert fl.cholesky_pivoted(K - 0.1 * torch.eye(12, device=device), tol=1e-2).info > 0


def test_a_warm_cache_still_checks_types(device):
    A = torch.tensor(B, device=device)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="max_rank"):
            fl.cholesky_pivoted(A, 2.0)
        fl.cholesky_pivoted(A, 2)


@pytest.mark.parametrize("n", [3, 40])
def test_lazy_views_under_a_mode(device, n):
    L = fl.cholesky(families.make("wishart", 1, n, torch.complex64, device))
    views = L.mH, torch._neg_view(L)
    with FlopCounterMode(display=False):
        found = fl.solve_triangular(*views, upper=True)
    assert_same(found, fl.solve_triangular(*views, upper=True))
