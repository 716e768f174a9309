"""Subsets of the SVD, its broadening, the randomised SVD, and polar's other side."""

import forced_plans
import pytest
import torch
from support import DTYPES, assert_same, captured, every_rectangle, name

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


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("shape", [(45, 36), (34, 70)], ids=str)
def test_leading_triplets(native, shape, dtype):
    """The graded matrix and the one of rank 1 need the whole SVD."""
    A = torch.randn(4, *shape, dtype=dtype, device=native)
    A[1, 2:] *= 1e-9
    A[2], A[3, 0, 0] = 1, torch.nan
    whole = fl.svd_ex(A, False)
    with forced_plans.leading_triplets():
        U, S, Vh, info = fl.svd_ex(A, subset_by_index=(0, 3))
        values = fl.svdvals(A[:3], subset_by_index=(0, 3))
    assert tolerances.leading_triplets(A[:3], U[:3], S[:3], Vh[:3]) <= 1
    assert (
        tolerances.leading_triplets(A[:1], whole.U[:1, :, 1:4], whole.S[:1, 1:4], whole.Vh[:1, 1:4])
        > 1
    )
    assert_same((U[1:], S[1:], info), (whole.U[1:, :, :3], whole.S[1:, :3], whole.info))
    torch.testing.assert_close(values[:2], S[:2], rtol=1e-5, atol=0)
    torch.testing.assert_close(Vh[0], whole.Vh[0, :3], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=name)
def test_leading_triplets_of_large_matrices(cuda, dtype):
    for shape in ((2100, 2100), (300, 900)):
        A = every_rectangle(shape, dtype, cuda)
        assert tolerances.leading_triplets(A, *fl.svd(A, subset_by_index=(0, 16))) <= 1


@pytest.mark.parametrize("dtype", DTYPES[::3], ids=name)
def test_graded_rows_are_solved_as_columns(native, dtype):
    B = torch.randn(2, 66, 66, dtype=dtype, device=native) + 30 * torch.eye(66, device=native)
    B[0] *= torch.logspace(0, -8, 66, device=native)[:, None]
    (U, S, Vh), turned = fl.svd(B), fl.svd(B.mH.resolve_conj())
    assert tolerances.svd(B, U, S, Vh) <= 1
    torch.testing.assert_close(S, turned.S, rtol=100 * torch.finfo(dtype).eps, atol=0)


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
