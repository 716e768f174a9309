"""What could go wrong under the override that torch's own samples do not show."""

import contextlib
import threading
from functools import partial

import pytest
import torch
from support import assert_same
from torch.utils.checkpoint import checkpoint

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families


@pytest.fixture
def A(native):
    return families.make("wishart", 3, 6, torch.float64, native)


def leaf_gradient(function, A):
    A = A.detach().requires_grad_()
    return torch.autograd.grad(function(A), A)[0]


def test_a_masked_observation(A, launches):
    y = torch.randn(5, 6).to(A)
    y[0, 0] = torch.nan

    def loss(A):
        normal = torch.distributions.MultivariateNormal(0 * A[0], A, validate_args=False)
        return normal.log_prob(y).nansum()

    stock = leaf_gradient(loss, A[0])
    with fl.override_torch():
        torch.testing.assert_close(leaf_gradient(loss, A[0]), stock, equal_nan=True)


OVERFLOWS = {
    "qr": lambda A: torch.linalg.qr(A).Q,
    "solve": lambda A: torch.linalg.solve_triangular(A, torch.ones_like(A), upper=False),
    "cholesky": lambda A: torch.linalg.cholesky_ex(A).L,
    "eigh": lambda A: torch.linalg.eigh(A).eigenvectors,
    "eigvalsh": torch.linalg.eigvalsh,
    "svd": lambda A: torch.linalg.svd(A).Vh,
    "svdvals": torch.linalg.svdvals,
}


@pytest.mark.parametrize("n", [3, 20, 70])
@pytest.mark.parametrize("value", [torch.inf, torch.nan])
@pytest.mark.parametrize("op", OVERFLOWS)
def test_overflow_reaches_the_gradient(native, launches, op, value, n):
    A = (torch.arange(1.0, n + 1).diag() + 0.1).repeat(2, 1, 1).to(native)
    A[1, 1:, 0] = value
    with fl.override_torch(wait=False):
        grad = leaf_gradient(lambda A: OVERFLOWS[op](A).sum(), A)
    assert launches and grad[0].isfinite().all() and not grad[1].isfinite().all()


def test_a_failed_factor_that_the_loss_leaves_out(A, launches):
    A[1] *= -1
    with fl.override_torch():
        assert not leaf_gradient(lambda A: torch.linalg.cholesky_ex(A).L[0].sum(), A)[1].any()


def outcome(function, *arguments):
    try:
        return all(
            x.isfinite().all() for x in torch.utils._pytree.tree_leaves(function(*arguments))
        )
    except RuntimeError as error:
        return type(error), str(error)


@pytest.mark.parametrize("n", [4, 40])
@pytest.mark.parametrize("op", ["svd", "svdvals", "pinv", "eigh", "eigvalsh"])
def test_a_failure_ends_as_in_torch(native, launches, op, n):
    A = torch.randn(n, n, device=native)
    A[2, 1] = torch.nan
    stock = outcome(getattr(torch.linalg, op), A)
    with fl.override_torch():
        assert outcome(getattr(torch.linalg, op), A) == stock


@pytest.mark.parametrize("op", ["eigh", "svd"])
def test_a_loss_that_reads_a_phase_raises_as_in_torch(A, launches, op):
    def loss(A):
        return getattr(torch.linalg, op)(A)[-1].imag.sum()

    A = A + 1j * (A.triu() - A.tril())
    for setting in (contextlib.nullcontext, fl.override_torch):
        with setting(), pytest.raises(RuntimeError, match="specified up to multiplication"):
            leaf_gradient(loss, A)
    assert launches


def test_info_is_written_before_the_error(A, launches):
    outs = torch.empty_like(A), A.new_zeros(3, dtype=torch.int32)
    with fl.override_torch(), pytest.raises(torch.linalg.LinAlgError):
        torch.linalg.cholesky_ex(-A, check_errors=True, out=outs)
    assert outs[1].tolist() == [1, 1, 1]


def test_entering_and_leaving_beside_another_thread(A, launches):
    done, expected, found = threading.Event(), torch.linalg.cholesky(A), []

    def work():
        while not done.is_set():
            found.append(torch.linalg.cholesky_ex(A).L)

    fl.override_torch().remove()
    thread = threading.Thread(target=work)
    thread.start()
    while len(found) < 300 and thread.is_alive():
        with fl.override_torch():
            torch.linalg.cholesky_ex(A)
    done.set()
    thread.join()
    torch.testing.assert_close(found[:300], [expected] * 300)


def vectors(A):
    return (
        torch.linalg.eigh(A).eigenvectors * 2,
        torch.linalg.svd(A).U * 2,
        torch.linalg.cholesky(A),
    )


def nested(A):
    return [x * 2 for x in checkpoint(vectors, A * 2, use_reentrant=False)]


class Recomputing(torch.autograd.Function):
    """Its `forward` is not given the node."""

    @staticmethod
    def forward(A):
        return vectors(A)

    @staticmethod
    def setup_context(ctx, inputs, _):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, *grads):
        with torch.enable_grad():
            A = ctx.saved_tensors[0].detach().requires_grad_()
            return torch.autograd.grad(vectors(A), A, grads)


REGIONS = {
    "function": Recomputing.apply,
    "checkpoint": partial(checkpoint, vectors, use_reentrant=False),
    "reentrant": partial(checkpoint, vectors, use_reentrant=True),
    "nested": partial(checkpoint, nested, use_reentrant=False),
    "compiled": torch.compile(
        lambda A: checkpoint(vectors, A, use_reentrant=False), backend="aot_eager"
    ),
}


@pytest.mark.parametrize("forward_inside", [True, False])
@pytest.mark.parametrize("region", REGIONS)
def test_a_checkpoint_keeps_the_signs_of_its_forward_pass(A, launches, region, forward_inside):
    def loss():
        return sum((x.square() * weights).sum() for x in REGIONS[region](A))

    weights = torch.randn_like(A.requires_grad_())
    loss().backward()
    expected, A.grad = A.grad, None
    if forward_inside:
        with fl.override_torch():
            total = loss()
        total.backward()
    else:
        total = loss()
        with fl.override_torch():
            total.backward()
    torch.testing.assert_close(A.grad, expected)


def test_a_checkpoint_inside_the_override_runs_our_kernels_twice(A, launches):
    with fl.override_torch():
        V = checkpoint(
            lambda A: torch.linalg.eigh(A)[1].square(), A.requires_grad_(), use_reentrant=False
        )
        V.sum().backward()
    assert len(launches) == 3
    assert_same(V, fl.eigh(A)[1].square())
