"""Small cases of faults that other libraries have."""

import threading

import pytest
import torch
from support import assert_same

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, gates

B = [[2.0, 1, 0], [1, 3, 1], [0, 1, 5]]
NAN = torch.nan


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("n", "period"), [(32, 3), (64, 5)])
def test_rank_one_with_zero_rows(device, n, period, dtype):
    v = (torch.arange(n, device=device) % period == 0).to(dtype)
    A = torch.outer(v, v)
    assert gates.eigh(A, *fl.eigh(A)) <= 1


def low_rank(n, scale, device):
    i = torch.arange(n, device=device)[:, None]
    X = torch.cos(i * torch.arange(1.0, 4, device=device)) * (i % 5 == 0)
    return scale * X @ X.T


@pytest.mark.parametrize("scale", [1, 1e-8, 1e-14])
def test_low_rank_with_zero_rows(device, scale):
    for n in (32, 600 if device == "cuda" else 90):
        A = low_rank(n, scale, device)
        assert gates.eigh(A, *fl.eigh(A)) <= 1


def test_cusolver_is_caught_on_low_rank(cuda):
    A = torch.stack([low_rank(600, scale, cuda) for scale in (1, 1e-8, 1e-14)])
    w, V, info = fl.eigh_ex(A, backend="cusolver")
    for i in range(3):
        assert info[i] == 2 or gates.eigh(A[i], w[i], V[i]) <= 1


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
    assert gates.eigh(A, *fl.eigh(A, backend="cusolver")) <= 1


@pytest.mark.parametrize("function", [fl.eigh_ex, fl.cholesky_ex])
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
    torch.cuda.empty_cache()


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
    from torch_fastlinalg._target import targets

    A = families.make("wishart", 8, 70, torch.float32, cuda)
    torch.cuda.synchronize()
    targets.clear()
    start, errors = threading.Barrier(2), []

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            start.wait()
            results = fl.eigh(A), fl.eigh(A, backend="cusolver"), fl.cholesky(A)
            errors.extend(gates.eigh(A, *r) for r in results[:2])
            errors.append(gates.cholesky(A, results[2]))

    gates.cholesky(A, torch.linalg.cholesky(A))  # torch's own lazy set-up is not thread-safe.
    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 6 and max(errors) <= 1
