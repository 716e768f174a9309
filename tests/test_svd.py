"""The SVD and the polar decomposition: tolerances, signs, failure, and gradients at ties."""

import forced_plans
import pytest
import scipy.linalg
import torch
from support import DTYPES, GPUS, assert_same, every_rectangle, layouts, name

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, tolerances


def check(A, forms=(False, True)):
    for full in forms:
        U, S, Vh, info = fl.svd_ex(A, full)
        assert not info.any()
        assert tolerances.svd(A, U, S, Vh) <= 1
        peaks = Vh.real.where(Vh == Vh.real, 0).amax(-1, keepdim=True)
        assert (peaks >= Vh.abs() * (1 - 4 * torch.finfo(A.dtype).eps)).all()
    assert tolerances.svdvals(A, S) <= 1 and tolerances.svdvals(A, fl.svdvals(A)) <= 1


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_a_thread_for_each_matrix(device, dtype):
    for shape in [(1, 1), (2, 2), (3, 3), (4, 4), (1, 3), (4, 1), (2, 3), (4, 3), (3, 4)]:
        check(every_rectangle(shape, dtype, device, each=20))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("shape", [(5, 5), (8, 7), (9, 13), (16, 16), (32, 17), (29, 29)], ids=str)
def test_a_few_lanes_for_each_matrix(device, shape, dtype):
    check(every_rectangle(shape, dtype, device, share=1 if min(shape) < 9 else 3))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("shape", [(9, 1), (3, 12), (17, 11), (20, 33), (40, 40)], ids=str)
def test_by_the_eigensolver(device, shape, dtype):
    check(every_rectangle(shape, dtype, device, share=1 if min(shape) < 20 else 3))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("shape", [(33, 33), (70, 35), (300, 310)], ids=str)
def test_by_iteration(native, shape, dtype):
    """The polar factor of a matrix whose rank is in doubt comes from the SVD, in the same batch."""
    if max(shape) > 100 and native != "cuda":
        pytest.skip("slow to emulate")
    A = every_rectangle(shape, dtype, native, share=6)
    with forced_plans.qdwh():
        assert "QDWH" in fl.explain("polar", A).algorithm
        U, H, info = fl.polar(torch.cat([A, A[:1] * torch.nan]))
        assert info.tolist() == [0] * len(A) + [1] and U[-1].isnan().all()
        assert tolerances.polar(A, U[:-1], H[:-1]) <= 1
        if dtype.to_real() is torch.float64:
            assert "QDWH" in fl.explain("svd", A).algorithm
            check(A, [False])


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=name)
@pytest.mark.parametrize("family", ["gaussian", "rank-deficient", "mixed-columns"])
def test_a_lone_large_polar(cuda, family, dtype):
    """Its steps invert their triangles in blocks, which all share the matrix's flag."""
    A = families.rectangular(family, (1, 2300, 2100), dtype, cuda)
    assert tolerances.polar(A, *fl.polar(A)[:2]) <= 1


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=name)
def test_a_batch_in_chunks(native, dtype):
    A = families.rectangular("gaussian", (5, 40, 34), dtype, native)
    A[3, :, 7] = 0  # Only for this one does `pinv` need an SVD.
    whole = *fl.svd(A, False), fl.pinv(A)
    with forced_plans.svd_chunks(2):
        torch.testing.assert_close((*fl.svd(A, False), fl.pinv(A)), whole)


@pytest.mark.parametrize("dtype", DTYPES[::2], ids=name)
def test_a_consumer_card_stays_in_single_precision(native, pretend, dtype):
    with pretend(GPUS["consumer"]):
        A = every_rectangle((34, 19), dtype, native, share=2)
        assert "dilation" in fl.explain("svd", A).algorithm
        check(A)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("shape", [(128, 128), (513, 513), (3000, 70), (200, 1100)], ids=str)
def test_large_shapes(cuda, shape, dtype):
    A = every_rectangle(shape, dtype, cuda)
    check(A, [False])
    assert tolerances.polar(A[:, :300, :300], *fl.polar(A[:, :300, :300])[:2]) <= 1


@pytest.mark.parametrize("family", ["gaussian", "geometric", "duplicate-columns", "constant"])
@pytest.mark.xdist_group("memory")
def test_huge_shapes(cuda, family):
    for shape in [(1, 3000, 3000), (1, 262144, 128)]:
        A = families.rectangular(family, shape, torch.float32, cuda)
        assert tolerances.svd(A, *fl.svd(A, False)) <= 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("shape", [(3, 3), (6, 9)], ids=str)
@pytest.mark.parametrize("function", [fl.svd_ex, fl.polar])
def test_a_matrix_fails_alone_in_any_layout(device, function, shape, dtype):
    clean = families.rectangular("gaussian", (5, *shape), dtype, device)
    A = clean.clone()
    A[0, 1, 2], A[2, 0, 0], A[3] = torch.nan, torch.inf, torch.finfo(dtype).max
    for view in [A, *layouts(A)]:
        *results, info = function(view)
        assert info.tolist() == [1, 0, 1, 2, 0]
        assert all(x[info != 0].isnan().all() for x in results)
        torch.testing.assert_close(
            [x[1::3] for x in results], [x[1::3] for x in function(clean)[:-1]]
        )
    outputs = function(A.requires_grad_())[:-1]
    (grad,) = torch.autograd.grad(sum(x[1::3].abs().sum() for x in outputs), A)
    assert grad.isfinite().all() and grad[1].any() and not grad[info != 0].any()


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 3), (2, 3, 0), (2, 1, 6, 3), (3, 4)], ids=str)
@pytest.mark.parametrize("full", [False, True])
def test_shapes_are_torchs(device, shape, full):
    A = torch.randn(shape, device=device)
    ours, theirs = fl.svd(A, full), torch.linalg.svd(A, full)
    assert [x.shape for x in ours] == [x.shape for x in theirs]
    torch.testing.assert_close((ours.S, fl.svdvals(A)), (theirs.S, theirs.S))
    if not A.numel():
        assert_same(tuple(ours), tuple(theirs))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (4, 2), (2, 4), (9, 9), (7, 20)], ids=str)
def test_polar(device, shape, dtype):
    A = every_rectangle(shape, dtype, device)
    U, H, info = fl.polar(A)
    assert not info.any() and tolerances.polar(A, U, H) <= 1
    if dtype in DTYPES[1::2]:
        theirs = map(torch.from_numpy, scipy.linalg.polar(A[0].cpu().numpy()))
        torch.testing.assert_close([U[0].cpu(), H[0].cpu()], list(theirs))


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=name)
@pytest.mark.parametrize("n", [1, 2, 3, 4, 7, 20])
def test_the_nearest_rotation(device, n, dtype):
    A = every_rectangle((n, n), dtype, device, each=4 if n < 7 else 1)
    A = torch.cat([A, A.flip(-1), -A])
    assert tolerances.polar(A, *fl.polar(A, special=True)[:2], special=True) <= 1


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("values", [(1, 1, 1), (2, 2, 1), (3, 2, -1), (2, 2, 2, 2, 2, 1)], ids=str)
def test_polars_gradients_at_repeated_singular_values(device, values, special):
    A = torch.tensor(values, dtype=torch.float64, device=device).diag().requires_grad_()

    def function(A):
        return fl.polar(A, special=special)[:2]

    assert torch.autograd.gradcheck(function, A, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, A, fast_mode=True)


def test_the_nearest_rotation_of_a_flat_cloud_has_a_gradient(device):
    A = torch.tensor([1.0, 1, 0], dtype=torch.float64, device=device).diag().requires_grad_()
    assert torch.autograd.gradcheck(lambda A: fl.polar(A, special=True).U, A)
