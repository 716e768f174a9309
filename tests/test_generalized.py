"""eigh_generalized."""

import pytest
import torch
from support import DTYPES, name, poison

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families


def pencil(n, dtype, device):
    A = families.make("random", 3, n, dtype, device)
    return A, families.make("wishart", 1, n, dtype, device)[0] + torch.eye(n, device=device)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", [3, 40])
def test_the_defining_equations(device, n, dtype):
    A, B = pencil(n, dtype, device)
    w, V = fl.eigh_generalized(poison(A, False), poison(B, False))
    close = {"rtol": 0, "atol": 10 * n * torch.finfo(dtype).eps}
    assert (w.diff() >= 0).all()
    torch.testing.assert_close(A @ V, B @ V * w[:, None], **close)
    torch.testing.assert_close(V.mH @ B @ V, torch.eye(n).to(V).expand_as(V), **close)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=name)
def test_derivatives_in_both_arguments(plain, dtype):
    def function(X, Y):
        w, V = fl.eigh_generalized(X + X.mH, Y + Y.mH)
        return w, V.abs()

    inputs = [x.requires_grad_() for x in pencil(3, dtype, plain)]
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)
    for grad in torch.autograd.grad(fl.eigh_generalized(*inputs)[0].sin().sum(), inputs):
        torch.testing.assert_close(grad, grad.mH)


def test_it_compiles(plain):
    compiled = torch.compile(fl.eigh_generalized, fullgraph=True, backend="aot_eager")
    inputs = pencil(4, torch.float32, plain)
    torch.testing.assert_close(compiled(*inputs), fl.eigh_generalized(*inputs))
