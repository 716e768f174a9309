"""matrix_exp, on both sides of the fused kernel's limit."""

import math

import forced_plans
import pytest
import torch
from support import DTYPES, GPUS, assert_same, name

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, tolerances

SIZES = [3, 7, 30, 33]


def gaussian(batch, n, dtype, device):
    return families.rectangular("gaussian", (batch, n, n), dtype, device) / n**0.5


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", SIZES)
def test_skew_matrices_of_every_norm_in_one_batch(native, n, dtype):
    G, norms = gaussian(max(1, 40 // n), n, dtype, native), [0, 1e-20, 1e-3, 1, 30, 1e4]
    A = torch.stack([(G - G.mH) * norm for norm in norms])
    X, eye = fl.matrix_exp(A), torch.eye(n, dtype=dtype, device=native)
    for norm, a, x in zip(norms, A, X, strict=True):
        assert tolerances.matrix_exp(a, x) <= 1
        assert (x @ x.mH - eye).abs().max() <= 8 * (1 + norm) * torch.finfo(dtype).eps
    assert_same(X[0], eye.expand_as(X[0]))


def test_squarings_pass_between_tiles(native):
    A = gaussian(3, 70, torch.float32, native) * torch.tensor([12, 0.1, 3]).view(3, 1, 1).to(native)
    assert max(map(tolerances.matrix_exp, A, fl.matrix_exp(A))) <= 1


@pytest.mark.parametrize(
    ("dtype", "columns"), [*((dtype, 64) for dtype in DTYPES), (torch.float64, 128)]
)
def test_squarings_pass_between_sm90_tiles(native, pretend, dtype, columns):
    A = gaussian(3, 131, dtype, native) * torch.tensor([1, 0.002, 0.4]).view(3, 1, 1).to(native)
    A[0].diagonal().sub_(torch.linspace(0, 5, 131).to(native))
    with forced_plans.sm90_squarings(columns), pretend(GPUS["h100"]._replace(multiprocessors=5)):
        assert max(map(tolerances.matrix_exp, A, fl.matrix_exp(A))) <= 1


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_each_degree_is_exact_up_to_its_reach(native, dtype):
    """A cyclic shift's powers have its norm, and each has entries of its own."""
    norms = torch.cat([torch.logspace(-17, -2, 31), torch.linspace(0.02, 3, 19)]).double()
    shift, eps = torch.eye(33).roll(1, 0), torch.finfo(dtype).eps
    A = (norms.view(-1, 1, 1) * shift).to(native, dtype)
    with forced_plans.low_degrees():
        X = fl.matrix_exp(torch.cat([A, A[:1] * 0, A[:1] * torch.nan]))
    terms = A[:, 1, :1].real.double().cpu() / torch.arange(1, 33)
    errors = (X[:-2, 1:, 0].cpu() - terms.cumprod(-1)).abs().amax(-1)
    assert (errors <= 4 * eps * norms.expm1()).all()
    assert X[-2].equal(torch.eye(33).to(X)) and X[-1].isnan().all()


@pytest.mark.parametrize("n", SIZES)
def test_a_nilpotent_matrix_gives_pascals_triangle(device, n):
    X = fl.matrix_exp(torch.arange(1, n, dtype=torch.float64, device=device).diag(-1))
    exact = X.new_tensor([[math.comb(i, j) for j in range(n)] for i in range(n)])
    torch.testing.assert_close(X, exact, rtol=1e-14, atol=0)


@pytest.mark.parametrize("n", SIZES)
def test_slow_modes_keep_their_digits_beside_fast_ones(native, n):
    rates = -torch.logspace(-3, 1, n, device=native)
    rates[-1] = -1e7
    A = torch.stack([rates.diag(), rates.diag()])
    A[1, 0, -1] = 1e30
    expected = rates.double().exp().expand(2, n)
    torch.testing.assert_close(
        fl.matrix_exp(A).diagonal(0, 1, 2).double(), expected, rtol=5e-6, atol=0
    )


@pytest.mark.parametrize("n", [1, *SIZES])
def test_overflow_and_nan_stay_in_their_matrix(device, n):
    clean = gaussian(5, n, torch.float32, device)
    A = clean.clone()
    A[0, -1, 0], A[2, 0, 0] = torch.nan, -torch.inf
    A[4] += 100 * torch.eye(n, device=device)
    X = fl.matrix_exp(A.requires_grad_())
    assert X[:3:2].isnan().all() and not X[4].isfinite().any()
    assert_same(X[1::2], fl.matrix_exp(clean)[1::2])
    (gradient,) = torch.autograd.grad(X[1::2].sum(), A)
    assert gradient[:4].isfinite().all() and not gradient[:3:2].any()


def test_the_largest_numbers_decay_to_zero(native):
    A = torch.tensor([[-3e38, 1e38], [0, -3e38]], device=native)
    assert not fl.matrix_exp(A).any()


@pytest.mark.parametrize("size", [0, 1e-30, 1, 1e30])
@pytest.mark.parametrize("n", [1, 3, 17])
def test_the_gradient_at_zero_is_the_cotangent(device, n, size):
    A, G = (
        torch.zeros(2, n, n, device=device, requires_grad=True),
        size * gaussian(2, n, torch.float32, device),
    )
    torch.testing.assert_close(torch.autograd.grad(fl.matrix_exp(A), A, G)[0], G, rtol=1e-6, atol=0)


def test_the_override_beyond_one_kernel(native, launches):
    A = gaussian(2, 40, torch.float64, native).requires_grad_()

    def results():
        X = torch.linalg.matrix_exp(A)
        return X, *torch.autograd.grad(X, A, A.detach().cos())

    expected = results()
    with fl.override_torch():
        found = results()
    assert len(launches) == 2 and found[0].stride() == expected[0].stride()
    torch.testing.assert_close(found, expected)
