"""Subsets of the SVD, its broadening, the randomised SVD, and polar's other side."""

import pytest
import torch
from support import DTYPES, assert_same, captured, name

import torch_fastlinalg as fl
from torch_fastlinalg.bench import tolerances


def planted(values, rows, columns, dtype, device):
    values = torch.tensor(values, dtype=dtype.to_real())
    U, V = (torch.linalg.qr(torch.randn(2, n, len(values), dtype=dtype)).Q for n in (rows, columns))
    return ((U * values) @ V.mH).to(device, dtype)


@pytest.mark.parametrize("shape", [(4, 4), (9, 40), (40, 9)], ids=str)
@pytest.mark.parametrize("subset", [(0, 2), (1, -1), (-1, None), (0, None)], ids=str)
def test_a_subset_is_a_slice(device, shape, subset):
    A, part = torch.randn(3, *shape, dtype=torch.complex64, device=device), slice(*subset)
    A[1, 0, 0] = torch.nan
    U, S, Vh, info = fl.svd_ex(A, False)
    expected = U[..., part], S[:, part], Vh[:, part], info
    assert_same(tuple(fl.svd_ex(A, subset_by_index=subset)), expected)
    assert_same(fl.svdvals(A[0], subset_by_index=subset), fl.svdvals(A[0])[part])
    for function in (fl.svd, fl.svdvals):
        with pytest.raises(torch.linalg.LinAlgError, match=f"{function.__name__}: batch element 1"):
            function(A, subset_by_index=subset)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda A: fl.svd(A, subset_by_index=(0, 4)), "svd: .* of the 3 singular values"),
        (lambda A: fl.svdvals(A, subset_by_index=2), "svdvals: subset_by_index must be a pair"),
        (lambda A: fl.svd_ex(A, broadening=-1.0), "svd_ex: broadening must be finite"),
        (lambda A: fl.polar(A, side="top"), "polar: side must be one of"),
        (lambda A: fl.svd_lowrank(A, 0), "svd_lowrank: q must be"),
        (lambda A: fl.svd_lowrank(A[0]), "svd_lowrank: A must have at least 2"),
    ],
)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_bad_arguments(call, message, requires_grad):
    with pytest.raises(RuntimeError, match=message):
        call(torch.randn(3, 5, requires_grad=requires_grad))


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_truncation_has_its_gradient_beside_ties_and_zeros(device, create_graph):
    A = planted([3, 2, 2, 1, 1], 40, 9, torch.float64, device)
    seed, direction = torch.randn(2, *A.shape, dtype=A.dtype, device=device)

    def loss(A):
        U, S, Vh = fl.svd(A, subset_by_index=(0, 3))
        return ((U * S[:, None]) @ Vh * seed).sum()

    (grad,) = torch.autograd.grad(loss(A.requires_grad_()), A, create_graph=create_graph)
    slope = (loss(A + 1e-6 * direction) - loss(A - 1e-6 * direction)) / 2e-6
    torch.testing.assert_close((grad * direction).sum(), slope, rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=name)
@pytest.mark.parametrize("n", [3, 40])
def test_broadening(device, n, dtype):
    seed, direction = torch.randn(2, 2, n + 2, n, dtype=dtype, device=device)

    def slopes(A, broadening):
        def loss(A):
            return (fl.svd(A, False, broadening=broadening).U * seed).real.sum()

        A = A.clone().requires_grad_()
        grads = (torch.autograd.grad(loss(A), A, create_graph=x)[0] for x in (False, True))
        found = [(grad.conj() * direction).real.sum() for grad in grads]
        return torch.stack([*found, torch.func.jvp(loss, (A.detach(),), (direction,))[1]]).detach()

    tied, apart = (planted([k, *range(2, n + 1)], n + 2, n, dtype, device) for k in (2, 1))
    assert slopes(tied, 0).isnan().all()
    found = slopes(tied, 1e-2)
    torch.testing.assert_close(found, found[:1].expand(3))
    torch.testing.assert_close(slopes(apart, 1e-12), slopes(apart, 0))
    assert not torch.allclose(slopes(apart, 1.0), slopes(apart, 0))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("shape", [(70, 40), (40, 70), (4, 5)], ids=str)
def test_lowrank_recovers_a_low_rank(device, shape, dtype):
    A = planted([9, 3, 1], *shape, dtype, device)
    U, S, V = fl.svd_lowrank(A, 6)
    assert (U.shape[-1], V.shape[-2]) == (min(6, *shape), shape[1])
    assert tolerances.svd(A, U, S, V.mH) <= 1
    A[1, 2, 2] = torch.inf
    assert all(x[0].isfinite().all() and x[1].isnan().all() for x in fl.svd_lowrank(A))


def test_lowrank_improves_with_power_steps_and_follows_its_generator(plain):
    A = planted([0.8**k for k in range(30)], 50, 30, torch.float64, plain)

    def top(niter, A=A):
        return fl.svd_lowrank(A, 8, niter, generator=torch.Generator(plain).manual_seed(0))[1][
            :, :2
        ]

    assert_same(top(1), top(1))
    errors = [(top(niter) - A.new_tensor([1, 0.8])).abs().max() for niter in (0, 1, 6)]
    assert errors[0] > errors[1] > 1e-12 > errors[2]
    assert torch.autograd.gradcheck(lambda A: top(1, A), A.requires_grad_(), fast_mode=True)


def test_lowrank_never_waits(cuda):
    A = planted([9, 3, 1], 300, 200, torch.float32, cuda)
    U, S, V = captured(fl.svd_lowrank, A)(2 * A)
    assert tolerances.svd(2 * A, U, S, V.mH) <= 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("shape", [(3, 3), (5, 70), (40, 6)], ids=str)
def test_polar_on_the_left(device, shape, dtype):
    A = torch.randn(2, *shape, dtype=dtype, device=device)
    U, H, info = fl.polar(A, side="left")
    assert H.shape[-1] == shape[0] and not info.any()
    assert tolerances.polar(A.mH, U.mH, H) <= 1
