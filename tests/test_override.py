"""override_torch, with real clients. Without a GPU it is put on the CPU key, over the emulator."""

from concurrent.futures import ThreadPoolExecutor

import gpytorch
import pytest
import torch
from support import assert_same

import torch_fastlinalg as fl
from torch_fastlinalg import _override
from torch_fastlinalg._backends import native as launchers
from torch_fastlinalg.bench import families


@pytest.fixture
def launches(native, monkeypatch):
    """The names of the kernels that have been launched."""
    monkeypatch.setattr(_override, "_DISPATCH_KEY", native.upper())
    names, launch = [], launchers._launch
    monkeypatch.setattr(launchers, "_launch", lambda *a: (names.append(a[1]), launch(*a))[1])
    return names


@pytest.fixture
def A(native):
    return families.make("wishart", 3, 6, torch.float64, native)


def all_four(A):
    linalg = torch.linalg
    return (
        *linalg.eigh(A, "U"),
        linalg.eigvalsh(A),
        linalg.cholesky(A),
        *linalg.cholesky_ex(A, upper=True),
    )


def ours(A):
    return *fl.eigh(A, "U"), fl.eigvalsh(A), fl.cholesky(A), *fl.cholesky_ex(A, upper=True)


def test_eager_compiled_and_in_other_threads(A, launches):
    with fl.override_torch(), ThreadPoolExecutor() as pool:
        results = all_four(A), torch.compile(all_four)(A), pool.submit(all_four, A).result()
    assert len(launches) == 12
    for result in results:
        assert_same(result, ours(A))


def test_out_arguments(A, launches):
    w, V, L = A.new_empty(0), A.new_empty(0), torch.empty_like(A)
    info = A.new_empty(0, dtype=torch.int32)
    with fl.override_torch():
        assert torch.linalg.eigh(A, out=(w, V))[1] is V
        assert_same(torch.linalg.eigvalsh(A, out=A.new_empty(0)), w)
        assert_same(torch.linalg.cholesky(A, out=A.new_empty(0)), fl.cholesky(A))
        torch.linalg.cholesky_ex(A, upper=True, out=(L, info))
    assert len(launches) == 5 and V.mT.is_contiguous()
    assert_same((w, V, L, info), (*fl.eigh(A), *fl.cholesky_ex(A, upper=True)))


def test_it_lasts_until_the_last_one_is_removed(A, launches):
    outer = fl.override_torch()
    with fl.override_torch() as inner:
        inner.remove()
    torch.linalg.cholesky(A)
    outer.remove()
    torch.linalg.cholesky(A)
    assert launches == ["cholesky_warp"]


def test_torchs_errors_stay(A, launches):
    with fl.override_torch():
        with pytest.raises(torch.linalg.LinAlgError, match="not positive-definite"):
            torch.linalg.cholesky(-A)
        with pytest.raises(RuntimeError, match="linalg.eigh: A must be batches of square"):
            torch.linalg.eigh(A[:, :2])
        with pytest.raises(RuntimeError, match="Half"):
            torch.linalg.cholesky_ex(A.half())


def test_the_cusolver_backend_still_reaches_cusolver(cuda, monkeypatch):
    monkeypatch.setattr(launchers, "_launch", None)
    with fl.override_torch():
        assert fl.cholesky(4 * torch.eye(1, device=cuda), backend="cusolver") == 2


def normal(A):
    return torch.distributions.MultivariateNormal(A[:, 0], A).log_prob(A[:, 1]).sum(), [A]


def pseudo_inverse(A):
    return torch.linalg.pinv(A, hermitian=True).sin().sum(), [A]


def exact_gp(A):
    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(x, x.sum(1).sin(), gpytorch.likelihoods.GaussianLikelihood())
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], self.kernel(x))

    x = torch.arange(300).to(A).cos().view(150, 2)
    model = Model().to(A)
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    return likelihood(model(x), model.train_targets), list(model.parameters())


@pytest.mark.parametrize("client", [normal, pseudo_inverse, exact_gp])
def test_clients_match_their_stock_run(A, launches, client):
    def run():
        loss, leaves = client(A.requires_grad_())
        return loss, torch.autograd.grad(loss, leaves)

    stock = run()
    assert not launches
    with fl.override_torch():
        torch.testing.assert_close(run(), stock)
    assert launches
