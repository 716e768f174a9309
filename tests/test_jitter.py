"""cholesky_jittered retries each matrix on its own."""

import pytest
import torch
from support import assert_same, name

import torch_fastlinalg as fl
from torch_fastlinalg._runtime.registry import runners
from torch_fastlinalg.bench import families, tolerances


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("relative", [True, False])
@pytest.mark.parametrize("n", [3, 7, 30, 70, 130])
def test_each_matrix_gets_the_first_amount_that_works(device, n, relative, dtype):
    A = families.make("wishart", 5, n, dtype, device)
    eye = torch.eye(n, device=device)
    # Two matrices need the first and the second retry, and the last is beyond help.
    A += 4 * eye
    for matrix, smallest in {1: -0.01, 2: -0.1, 4: -1e3}.items():
        A[matrix, -1, -1] += smallest - 1 / torch.linalg.inv(A[matrix])[-1, -1].real
    mean = A.diagonal(dim1=-2, dim2=-1).real.mean(-1)
    first = 0.01 if relative else 0.05
    L, jitter, info = fl.cholesky_jittered(
        A, jitter=first, max_tries=3, relative=relative, upper=n == 130
    )
    L = L.mH if n == 130 else L

    steps = torch.tensor([0, 1, 10, 0], device=device)
    torch.testing.assert_close(jitter[:4], steps * first * (mean if relative else mean**0)[:4])
    assert not info[:4].any() and info[4] > 0 and L[4].isnan().all()
    assert tolerances.cholesky(A[:4] + jitter[:4, None, None] * eye, L[:4]) <= 1


def test_one_program_serves_every_jitter(device):
    A, runs = -torch.ones(2, 1, 1, device=device), runners["cholesky_jittered"].runs
    runs.clear()
    for amount in (2.0, 3.0, 5.5):
        assert (
            fl.cholesky_jittered(A, jitter=amount, relative=False).jitter.tolist() == [amount] * 2
        )
    assert len(runs) == 1
    with pytest.raises(RuntimeError, match="jitter must be positive"):
        fl.cholesky_jittered(A, jitter=-2.0, relative=False)


def test_without_failures_it_is_cholesky(device):
    for n in (20, 150):
        A = families.make("wishart", 2, n, torch.float32, device)
        L, jitter, info = fl.cholesky_jittered(A)
        assert_same(L, fl.cholesky(A))
        assert not jitter.any() and not info.any()


def test_relative_jitter_follows_the_scale(device):
    x = torch.linspace(0, 1, 100, device=device)
    K = torch.exp(-0.5 * (x[:, None] - x) ** 2)
    assert fl.cholesky_ex(K).info > 0
    _, jitter, info = fl.cholesky_jittered(torch.stack([K, K * 1e4, K * 2.0**14]))
    assert not info.any()
    assert jitter[2] == jitter[0] * 2**14 and 1e-2 <= jitter[1] <= 1.1
