"""Matrix functions: values, derivatives at and near ties, transforms, and refusals."""

from fractions import Fraction

import pytest
import torch
from support import assert_same, captured, name, poison
from torch import func
from torch.utils.checkpoint import checkpoint

from torch_fastlinalg import explain, spectral
from torch_fastlinalg.bench import families

# Each with the function that it applies to the eigenvalues.
CASES = {
    "power": (lambda A: spectral.power(A, -0.25, eps=0.5), lambda w: (w + 0.5) ** -0.25),
    "power-0": (lambda A: spectral.power(A, 0) + A, lambda w: 1 + w),
    "sqrt": (spectral.sqrt, torch.sqrt),
    "log": (spectral.log, torch.log),
    "exp": (spectral.exp, torch.exp),
    "clamp": (lambda A: spectral.clamp(A, 1.2, 2.5), lambda w: w.clamp(1.2, 2.5)),
    "apply": (lambda A: spectral.apply(A, torch.sin), torch.sin),
}


def planted(spectrum, dtype, device):
    source = families.Source(2, len(spectrum), dtype, "cpu", 0)
    return source.planted(torch.tensor(spectrum, dtype=torch.float64)).to(device, dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("case", CASES)
def test_values(device, case, dtype):
    ours, f = CASES[case]
    A = planted([1, 1, 1.5, 2, 3], dtype, device)
    w, V = torch.linalg.eigh(A.to(torch.complex128))
    expected = (V * f(w)[:, None]) @ V.mH
    torch.testing.assert_close(
        ours(A).to(expected), expected, rtol=0, atol=200 * torch.finfo(dtype).eps
    )


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=name)
@pytest.mark.parametrize("case", CASES)
def test_derivatives_at_ties(plain, case, dtype):
    X = planted([1, 1, 2, 2 + 1e-9, 3], dtype, plain).requires_grad_()
    function = CASES[case][0]
    assert torch.autograd.gradcheck(
        lambda X: function((X + X.mH) / 2),
        X,
        check_forward_ad=True,
        check_batched_grad=False,
        fast_mode=True,
    )


def test_the_square_root_of_the_identity(device):
    grad = func.grad(lambda A: spectral.sqrt(A).sum())(torch.eye(3, device=device))
    assert_same(grad, torch.full_like(grad, 0.5))


def test_the_logarithm_near_a_tie(device):
    A = torch.tensor([100, 100.00001, 300], device=device).diag()
    grad = func.grad(lambda A: spectral.log(A).sum())(A)
    torch.testing.assert_close(grad[0, 1].item(), 0.01, rtol=1e-6, atol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-7), (torch.float64, 3e-9)])
@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_every_gap_at_every_scale(plain, dtype, tolerance, scale):
    gaps = torch.logspace(-17, 2, 200, dtype=torch.float64, device=plain)
    w = (scale * torch.stack([torch.ones_like(gaps), 1 + gaps], -1)).to(dtype)
    a, b = w.double().T
    exact = torch.where(a == b, 1 / a, torch.log1p((b - a) / a) / (b - a))
    for function in (spectral.log, lambda A: spectral.apply(A, torch.log)):
        grad = func.grad(lambda A: function(A).sum())(w.diag_embed())  # noqa: B023
        torch.testing.assert_close(grad[:, 0, 1].double(), exact, rtol=tolerance, atol=0)


def test_parameters_of_f_get_gradients(plain):
    A = planted([1, 1, 3], torch.float64, plain)
    p = torch.tensor(0.3, dtype=torch.float64, device=plain, requires_grad=True)

    def function(p):
        return spectral.apply(A, lambda w: w**p)

    assert torch.autograd.gradcheck(function, p, check_forward_ad=True)
    ps = torch.stack([p, 2 * p])
    torch.testing.assert_close(func.vmap(function)(ps), torch.stack([function(q) for q in ps]))


def test_failures_and_the_domain_stay_with_their_matrix(device):
    A = torch.eye(3, device=device).repeat(3, 1, 1)
    A[1, 0, 0], A[2, 1, 0] = -1, torch.nan
    A = poison(A, False).requires_grad_()
    F = spectral.sqrt(A)
    assert F[0].isfinite().all() and F[1:].isnan().all()
    (grad,) = torch.autograd.grad(F.square().sum(), A)
    assert grad[0].any() and not grad[1:].any()


def test_half_and_empty_input(plain):
    A = torch.eye(3, device=plain, dtype=torch.bfloat16, requires_grad=True)
    assert spectral.exp(A).dtype == torch.float32
    assert torch.autograd.grad(spectral.exp(A).sum(), A)[0].dtype == A.dtype
    assert spectral.log(A.expand(0, 3, 3)).shape == (0, 3, 3)


def loss(A):
    return (spectral.log(A) * spectral.apply(A, torch.tanh)).sum()


ORDERS = [func.jacrev, func.jacfwd]


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=name)
@pytest.mark.parametrize("case", CASES)
def test_second_derivatives_at_ties(plain, case, dtype):
    X = planted([1, 1, 2, 2 + 1e-9, 3, 3 + 1e-5], dtype, plain).requires_grad_()
    assert torch.autograd.gradgradcheck(
        lambda X: CASES[case][0]((X + X.mH) / 2), X, check_fwd_over_rev=True, fast_mode=True
    )


@pytest.mark.parametrize("outer", ORDERS)
@pytest.mark.parametrize("inner", ORDERS)
def test_the_hessian_of_exp_at_every_gap(device, outer, inner):
    gaps = torch.tensor([0, *[10.0**-k for k in range(17)]], dtype=torch.float64, device=device)
    A = torch.stack([0 * gaps + 0.5, 0.5 + gaps, 0.5 + 3 * gaps, 2 + gaps], -1).diag_embed()
    E, t = planted([-1, 0, 1, 2], A.dtype, device), A.new_zeros(2)

    def hessian(exp):
        return outer(
            inner(lambda t: (exp(A + t[0] * E[0] + t[1] * E[1]) * E[0].cos()).sum((1, 2)))
        )(t)

    expected = hessian(torch.linalg.matrix_exp)
    torch.testing.assert_close(hessian(spectral.exp), expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize("outer", ORDERS)
@pytest.mark.parametrize("inner", ORDERS)
def test_mixed_derivatives_by_the_matrix_and_a_parameter(plain, outer, inner):
    A, E = planted([1, 1, 2], torch.float64, plain)

    def hessian(exp):
        return outer(inner(lambda t: exp(A + t[0] * E.cos(), t[1])))(A.new_tensor([0, 0.7]))

    torch.testing.assert_close(
        hessian(lambda X, c: spectral.apply(X, lambda w: (c * w).exp())),
        hessian(lambda X, c: torch.linalg.matrix_exp(c * X)),
    )


@pytest.mark.parametrize("outermost", ORDERS)
def test_third_derivatives_raise(plain, outermost):
    with pytest.raises(NotImplementedError, match="third derivatives"):
        outermost(func.hessian(lambda A: spectral.exp(A).sum()))(torch.eye(2, device=plain))


def test_a_function_with_one_derivative(plain):
    A = torch.eye(2, device=plain, requires_grad=True)
    F = spectral.apply(A, torch.nn.functional.hardsigmoid)
    (grad,) = torch.autograd.grad(F.sum(), A, create_graph=True)
    torch.testing.assert_close(grad, torch.full_like(A, 1 / 6))
    with pytest.raises(NotImplementedError, match="need a function that has them"):
        grad.sum().backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_and_offloading(plain, reentrant):
    A = planted([1, 1, 2], torch.float64, plain).requires_grad_()
    (expected,) = torch.autograd.grad(loss(A), A)
    checkpoint(loss, A, use_reentrant=reentrant).backward()
    with torch.autograd.graph.save_on_cpu():
        offloaded = loss(A)
    torch.testing.assert_close([A.grad, *torch.autograd.grad(offloaded, A)], [expected] * 2)


@pytest.mark.parametrize("n", [2, 4, 20, 70])
def test_semidefinite_input(device, n):
    ones = torch.ones(n, n, device=device)
    # A zero eigenvalue may come out as one rounding of the largest, which is n.
    roundings = 1
    if "LAPACK" in explain("eigh", ones).algorithm:  # LAPACK's own depend on the processor.
        roundings += torch.linalg.eigh(ones)[0][:-1].max().item() / (n * torch.finfo().eps)
    root_of_a_rounding = (roundings * n * torch.finfo().eps) ** 0.5
    torch.testing.assert_close(spectral.sqrt(ones), ones / n**0.5, rtol=0, atol=root_of_a_rounding)
    X = torch.randn(9, n, 1, device=device) * torch.logspace(-9, 9, 9, device=device)[:, None, None]
    assert spectral.power(X @ X.mT, -0.25, eps=1e-12).isfinite().all()
    assert spectral.log(X @ X.mT, eps=1e-12, relative=True).isfinite().all()
    assert spectral.sqrt(ones - 0.01 * n * torch.eye(n, device=device)).isnan().all()


@pytest.mark.parametrize("size", [3, 40])
def test_a_relative_shift(device, size):
    A = planted(torch.linspace(0, 5, size).tolist(), torch.float64, device)
    A = A * A.new_tensor([1, 1e8])[:, None, None]

    def by_hand(A):
        largest = torch.linalg.eigvalsh(A)[:, -1:, None]
        return spectral.power(A + 0.1 * largest * torch.eye(size, device=device), -0.5)

    def relative(A):
        return spectral.power(A, -0.5, eps=0.1, relative=True)

    torch.testing.assert_close(relative(A), by_hand(A), rtol=1e-9, atol=0)
    grads = (func.grad(lambda A: f(A).sin().sum())(A) for f in (relative, by_hand))  # noqa: B023
    torch.testing.assert_close(*grads)


def test_ordinary_arguments(device):
    A = planted([1, 2], torch.float32, device)
    assert_same(spectral.power(A, Fraction(-1, 4), eps=1), spectral.power(A, -0.25, eps=1.0))
    with pytest.raises(RuntimeError, match="spectral.sqrt: eps must be a number"):
        spectral.sqrt(A, eps=torch.ones(2, device=device))


def test_tensors_as_parameters(plain):
    A = planted([1, 1, 2], torch.float64, plain)
    p, eps = A.new_tensor(-0.5).requires_grad_(), A.new_tensor([[0.5], [3]]).requires_grad_()
    each = [spectral.power(A[i], -0.5, eps=eps[i].item()) for i in range(2)]
    torch.testing.assert_close(spectral.power(A, p, eps=eps), torch.stack(each))
    torch.testing.assert_close(spectral.clamp(A, eps)[1], spectral.clamp(A[1], 3))
    assert torch.autograd.gradcheck(lambda p, eps: spectral.power(A, p, eps=eps), (p, eps))


@pytest.mark.parametrize("n", [3, 20, 70])
@pytest.mark.parametrize("case", CASES)
def test_results_are_hermitian_to_the_bit(device, case, n):
    F = CASES[case][0](families.make("wishart", 2, n, torch.complex64, device))
    assert_same(F, F.mH)


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_compiled_gradient_at_a_tie(plain, compiler):
    A = planted([2, 2, 2], torch.float64, plain).requires_grad_()
    compiled = torch.compile(loss, fullgraph=True, backend=compiler)
    torch.testing.assert_close(torch.autograd.grad(compiled(A), A), torch.autograd.grad(loss(A), A))


def test_compiled_transforms_keep_the_rule(plain):
    def both(A):
        return func.jvp(loss, (A,), (A.cos(),))[1], func.vmap(func.grad(loss))(A)

    A = 2 * torch.eye(3, device=plain).repeat(2, 1, 1).requires_grad_()
    results = torch.compile(both, fullgraph=True, backend="aot_eager")(A)
    torch.testing.assert_close(results, both(A))
    second = (torch.autograd.grad(r[1].sum(), A) for r in (results, both(A)))
    torch.testing.assert_close(*second)


def test_graph_replay(cuda):
    def step(A):
        A = A.detach().requires_grad_()
        return torch.autograd.grad(loss(A), A)

    A, B = families.make("wishart", 2, 70, torch.float32, cuda)
    assert_same(captured(step, A)(B), step(B))


def test_a_changing_eps_needs_no_new_graph(plain):
    A = planted([1, 2], torch.float64, plain)
    compiled = torch.compile(
        lambda eps: spectral.log(A, eps=eps), fullgraph=True, backend="aot_eager"
    )
    for eps in range(1, 12):
        torch.testing.assert_close(compiled(eps / 8), spectral.log(A, eps=eps / 8))
