"""override_torch, with real clients. Without a GPU it is put on the CPU key, over the emulator."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from support import assert_same, counted_runs, retargeted
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families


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


def test_the_compiler_leaves_our_kernels_alone(A, launches):
    @torch.compiler.disable(recursive=False)
    def skipped(A):
        return torch.linalg.cholesky(A)

    graphs = []
    with fl.override_torch():
        torch.compile(lambda A: skipped(A), backend=lambda graph, _: graphs.append(graph) or graph)(
            A
        )
    assert launches and not graphs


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


@pytest.mark.parametrize("compiled", [False, True])
def test_qr_and_svd_in_every_form(A, launches, compiled):
    def calls(lib, A):
        return *lib.qr(A, "complete"), *lib.qr(A, "r"), *lib.svd(A), lib.svdvals(A)

    A = A[..., :4]
    with fl.override_torch():
        results = (torch.compile(calls) if compiled else calls)(torch.linalg, A)
        outs = torch.linalg.svd(A, out=[A.new_empty(0) for _ in range(3)])
    assert len(launches) == 5
    assert_same((results, tuple(outs)), (calls(fl, A), tuple(fl.svd(A))))


def test_it_lasts_until_the_last_one_is_removed(A, launches):
    outer = fl.override_torch()
    with fl.override_torch() as inner:
        inner.remove()
    torch.linalg.cholesky(A)
    outer.remove()
    torch.linalg.cholesky(A)
    assert len(launches) == 1


def test_torchs_errors_stay(A, launches):
    with fl.override_torch():
        with pytest.raises(torch.linalg.LinAlgError, match="not positive-definite"):
            torch.linalg.cholesky(-A)
        with pytest.raises(RuntimeError, match="linalg.eigh: A must be batches of square"):
            torch.linalg.eigh(A[:, :2])
        with pytest.raises(RuntimeError, match="Half"):
            torch.linalg.cholesky_ex(A.half())


def the_solves(A):
    L = A.tril()
    return (
        torch.linalg.solve_triangular(A, A[0], upper=True, left=False),
        torch.cholesky_solve(A[0], L),
        torch.cholesky_inverse(L.mT, upper=True),
        torch.linalg.cholesky(A),
        torch.linalg.eigh(A).eigenvectors.square(),
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_values_and_gradients_are_torchs(A, launches, compiled):
    def run(function):
        outputs = function(A.requires_grad_())
        return outputs, torch.autograd.grad(outputs, A, [x.detach().cos() for x in outputs])

    stock = run(the_solves)
    with fl.override_torch():
        torch.testing.assert_close(
            run(torch.compile(the_solves) if compiled else the_solves), stock
        )
    assert len(launches) >= 9


def test_transforms_and_second_derivatives(A, launches):
    def both(A):
        def loss(A):
            return sum(x.sin().sum() for x in the_solves(A + A.mT)[::3])

        return torch.func.hessian(loss)(A[:1]), torch.autograd.functional.hvp(loss, A, A.cos())

    stock = both(A)
    with fl.override_torch():
        torch.testing.assert_close(both(A), stock)


def test_without_waiting_a_failure_is_nan(A, launches):
    A[1] = torch.nan
    with fl.override_torch(wait=False):
        for result in (*all_four(A)[:-1], torch.linalg.cholesky_ex(A, check_errors=True).L):
            assert result[0].isfinite().all() and result[1].isnan().all()
        assert torch.linalg.inv(torch.zeros_like(A)).isnan().all()
        assert not torch.linalg.lu_factor(torch.zeros_like(A)).LU.any()
        with pytest.raises(torch.linalg.LinAlgError):  # For an op that we do not serve.
            torch.ops.aten._linalg_check_errors(A.new_ones(1).int(), "inv", is_matrix=False)
        with fl.override_torch(), pytest.raises(torch.linalg.LinAlgError):
            torch.linalg.cholesky(-A)
        assert torch.linalg.cholesky(A)[1].isnan().all()


def test_without_waiting_nothing_synchronises(cuda):
    A = families.make("wishart", 3, 6, torch.float64, cuda)
    with fl.override_torch(wait=False):
        torch.cuda.set_sync_debug_mode("error")
        try:
            results = all_four(A)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert_same(results, ours(A))


def outcome(function, *arguments):
    try:
        return [x.tolist() for x in torch.utils._pytree.tree_leaves(function(*arguments))]
    except RuntimeError as error:
        return str(error)


def test_what_we_do_not_serve_is_as_in_torch(A, launches):
    solve = partial(torch.linalg.solve_triangular, upper=False)
    calls = [
        (f, A.bfloat16())
        for f in (torch.linalg.cholesky, torch.linalg.eigh, torch.cholesky_inverse)
    ]
    calls += [
        (f, A, B) for f in (solve, torch.cholesky_solve) for B in (A.float(), A[0, :2], A[0, 0])
    ]
    calls.append((solve, A.half(), A.half()))
    stock = [outcome(*call) for call in calls]
    with fl.override_torch():
        assert [outcome(*call) for call in calls] == stock
    assert not launches


FUSED_GRADIENTS = {
    "lu_factor": lambda A, _: torch.linalg.lu_factor(A).LU,
    "tall lu": lambda A, _: torch.cat(torch.linalg.lu(A[..., :20])[1:], -2),
    "wide lu": lambda A, _: torch.linalg.lu(A[..., :20, :]).U,
    "lu_solve": lambda A, pivots: torch.linalg.lu_solve(A, pivots, A[..., :2]),
    "det": lambda A, _: torch.linalg.det(A),
    "qr": lambda A, _: torch.cat(torch.linalg.qr(A[..., :20]), -2),
    "Q": lambda A, _: torch.linalg.qr(A).Q,
    "R": lambda A, _: torch.linalg.qr(A).R,
    "cholesky_solve": lambda A, _: torch.cholesky_solve(A + 1, A),
    "one vector": lambda A, _: torch.cholesky_solve(A[..., :1], A, upper=True),
    "shared factor": lambda A, _: torch.cholesky_solve(A, A[0], upper=True),
}


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("case", FUSED_GRADIENTS)
def test_gradients_are_torchs_in_one_call(native, launches, case, create_graph):
    A = families.rectangular("gaussian", (2, 35, 35), torch.complex128, native) / 4
    X, pivots = torch.linalg.lu_factor(A + 2 * torch.eye(35, device=native))

    def gradient():
        Y = FUSED_GRADIENTS[case](X.requires_grad_(), pivots)
        (first,) = torch.autograd.grad(Y, X, Y.detach().sgn() + 1j, create_graph=create_graph)
        return torch.autograd.grad(first, X, A) if create_graph else first

    expected = gradient()
    with fl.override_torch():
        torch.testing.assert_close(gradient(), expected)
    assert create_graph or len(launches) == 2


@pytest.mark.parametrize(("rows", "columns", "nrhs"), [(90, 40, 1), (30, 20, 3), (40, 90, 2)])
def test_least_squares_beyond_one_kernel(native, launches, rows, columns, nrhs):
    A, B = (torch.randn(2, rows, k, dtype=torch.complex128).to(native) for k in (columns, nrhs))
    fit = partial(torch.linalg.lstsq, driver="gels")
    expected = fit(A, B)
    A_without_rank = A.clone()
    A_without_rank[1] = 0
    failure = outcome(fit, A_without_rank, B)
    with fl.override_torch():
        torch.testing.assert_close(fit(A, B), expected, check_stride=True)
        assert 1 <= len(launches) <= 2
        assert str(outcome(fit, A_without_rank, B)) == str(failure)


def test_a_device_without_kernels_goes_to_torch(A, launches):
    stock = all_four(A)
    with retargeted(A.device, None), fl.override_torch():
        assert_same(all_four(A), stock)


def test_the_cusolver_backend_still_reaches_cusolver(cuda):
    with fl.override_torch(), counted_runs(cuda) as runs:
        assert fl.cholesky(4 * torch.eye(1, device=cuda), backend="cusolver") == 2
    assert not runs


def normal(A):
    return torch.distributions.MultivariateNormal(A[:, 0], A).log_prob(A[:, 1]).sum(), [A]


def pseudo_inverse(A):
    return torch.linalg.pinv(A, hermitian=True).sin().sum(), [A]


def qr_and_svd(A):
    B = A[..., :4]
    U, _, Vh = torch.linalg.svd(B, full_matrices=False)
    results = *torch.linalg.qr(B), U @ Vh, torch.linalg.svdvals(B), torch.linalg.pinv(B)
    return sum(x.sin().sum() for x in (*results, torch.linalg.matrix_norm(B, "nuc"))), [A]


def exact_gp(A):
    try:
        import gpytorch
    except AttributeError as error:  # It uses torch.jit.script, which torch 2.16 lacks.
        pytest.skip(f"GPyTorch cannot be imported: {error}")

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


@pytest.mark.parametrize("client", [normal, pseudo_inverse, qr_and_svd, exact_gp])
def test_clients_match_their_stock_run(A, launches, client):
    def run():
        loss, leaves = client(A.requires_grad_())
        return loss, torch.autograd.grad(loss, leaves)

    stock = run()
    assert not launches
    with fl.override_torch():
        torch.testing.assert_close(run(), stock)
    assert launches


def test_a_complex_pinv_under_a_dispatch_mode(native, launches):
    A = torch.randn(2, 5, 5, dtype=torch.complex128, device=native)
    with fl.override_torch(), FlopCounterMode(display=False):
        X = torch.linalg.pinv(A)
    assert launches
    torch.testing.assert_close(X, torch.linalg.inv(A))


def test_the_residuals_of_lazy_views_in_a_subclass(native, launches):
    A, B = torch.randn(2, 6, 3, dtype=torch.complex64).to(native)
    expected = torch.linalg.lstsq(A, B, driver="gels").residuals
    for lazy in (torch._neg_view(-B), B.conj().resolve_conj().conj()):
        with fl.override_torch():
            found = torch.linalg.lstsq(TwoTensor(A, A), TwoTensor(lazy, lazy), driver="gels")
        torch.testing.assert_close(found.residuals.a, expected)
    assert launches
