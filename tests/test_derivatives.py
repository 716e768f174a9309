"""Reverse mode, forward mode, second derivatives and vmap, for every op."""

from functools import partial

import pytest
import torch
from op_db import LIKE_TORCH, SMOOTH
from support import name
from torch import func

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families


def inputs(dtype, device, *batch):
    A, B = torch.randn(2, *batch, 2, 3, 3, dtype=dtype).to(device)
    eye = torch.eye(3, device=device)
    return A + 5 * eye, B * (1 - eye)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=name)
@pytest.mark.parametrize("case", SMOOTH)
def test_against_finite_differences(plain, case, dtype):
    arguments = [x.requires_grad_() for x in inputs(dtype, plain)]
    options = {"fast_mode": True, "check_batched_grad": True}
    # torch cannot batch the tangent of a conjugate view.
    forward = {"check_forward_ad": True, "check_batched_forward_grad": not dtype.is_complex}
    assert torch.autograd.gradcheck(SMOOTH[case], arguments, **forward, **options)
    assert torch.autograd.gradgradcheck(SMOOTH[case], arguments, check_fwd_over_rev=True, **options)


TRANSFORMS = {
    "jacrev": func.jacrev,
    "jacfwd": func.jacfwd,
    "jacrev-jacrev": lambda f: func.jacrev(func.jacrev(f)),
    "jacfwd-jacrev": lambda f: func.jacfwd(func.jacrev(f)),
    "jacrev-jacfwd": lambda f: func.jacrev(func.jacfwd(f)),
    "jacfwd-jacfwd": lambda f: func.jacfwd(func.jacfwd(f)),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize("case", LIKE_TORCH)
def test_transforms_equal_torchs(plain, case, transform):
    arguments = inputs(torch.float64, plain)
    # torch's own eig and eigh give NaN in this order; the other has the same mixed derivatives.
    broken = case.startswith(("eigh", "eig-")) and transform is TRANSFORMS["jacrev-jacfwd"]
    reference = TRANSFORMS["jacfwd-jacrev"] if broken else transform
    # Its forward formulas of these hold the LU factors constant, so their derivatives are wrong.
    twice_forward = transform in (TRANSFORMS["jacrev-jacfwd"], TRANSFORMS["jacfwd-jacfwd"])
    if twice_forward and case.split("-")[0] in ("solve", "det", "slogdet"):
        reference = TRANSFORMS["jacrev-jacrev"]
    torch.testing.assert_close(
        transform(SMOOTH[case])(*arguments),
        reference(partial(LIKE_TORCH[case], torch.linalg))(*arguments),
    )


@pytest.mark.parametrize("case", SMOOTH)
def test_vmap(device, case):
    A, B = inputs(torch.float64, device, 4)
    mapped = func.vmap(SMOOTH[case], (2, None))(A.movedim(0, 2), B[0])
    leaves = torch.utils._pytree.tree_leaves
    for i in range(4):
        torch.testing.assert_close([x[i] for x in leaves(mapped)], leaves(SMOOTH[case](A[i], B[0])))


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=name)
@pytest.mark.parametrize("n", [5, 30, 70, 140])
@pytest.mark.parametrize("op", ["eigvalsh", "cholesky"])
def test_single_precision_gradients_keep_their_digits(device, op, n, dtype):
    A = families.make("wishart", 2, n, dtype, device) + torch.eye(n, device=device)

    def gradient(lib, A):
        return func.grad(lambda X: getattr(lib, op)(X).sin().real.sum())(A)

    exact = gradient(torch.linalg, A.to(torch.promote_types(dtype, torch.float64)))
    assert (gradient(fl, A) - exact).norm() <= 5e-6 * exact.norm()
