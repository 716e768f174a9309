"""QR: the tolerance on every family, kernel and shape, and LAPACK's signs and packed form."""

import contextlib

import forced_plans
import pytest
import torch
from support import DTYPES, GPUS, assert_same, every_rectangle, layouts, name

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, tolerances


def check(A, modes=("reduced", "complete")):
    for mode in modes:
        Q, R = fl.qr(A, mode)
        assert tolerances.qr(A, Q, R) <= 1, mode
    assert_same(fl.qr(A, "r").R, R[..., : min(A.shape[-2:]), :])


def strips_from(rows):
    return forced_plans.qr_panels(8, 2, rows) if rows else contextlib.nullcontext()


SMALL = [
    (1, 1),
    (3, 3),
    (4, 2),
    (1, 4),
    (5, 8),
    (8, 7),
    (16, 16),
    (9, 2),
    (17, 17),
    (2, 33),
    (33, 8),
]


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_small_shapes(device, dtype):
    for shape in [*SMALL, (32, 32), (45, 19)]:
        check(every_rectangle(shape, dtype, device))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_a_thread_for_each_column(native, dtype):
    most = 512 // dtype.itemsize
    for shape in [
        (most, most),
        (most - 1, 5),
        (most // 3, most - 3),
        (most // 2 + 1, most // 2 + 9),
    ]:
        A = every_rectangle(shape, dtype, native, share=5)
        assert fl.explain("qr", A).kernel == "qr_block"
        check(A)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("shape", [(130, 130), (131, 40), (37, 150), (300, 21)], ids=str)
def test_several_strips(native, shape, dtype):
    check(every_rectangle(shape, dtype, native, share=5), ["reduced"])


@pytest.mark.parametrize(("shape", "warps"), [((140, 33), 2), ((149, 70), 5)], ids=str)
def test_q_on_tensor_cores(native, shape, warps):
    A = every_rectangle(shape, torch.float32, native, share=5)
    with forced_plans.tensor_strips(warps):
        assert "tensor cores" in fl.explain("qr", A).algorithm
        check(A)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize(
    ("shape", "width", "group_size", "strip_rows"),
    [((50, 50), 8, 1, 20), ((101, 23), 16, 3, 16), ((41, 70), 32, 2, 0), ((90, 9), 4, 9, 0)],
    ids=str,
)
def test_panels(native, shape, width, group_size, strip_rows, dtype):
    with forced_plans.qr_panels(width, group_size, strip_rows), forced_plans.reflector_panels(32):
        A = every_rectangle(shape, dtype, native, share=5)
        assert fl.explain("qr", A).settings["group_size"] == group_size
        check(A)


@pytest.mark.parametrize(("shape", "width"), [((140, 100), 32), ((150, 150), 64)], ids=str)
def test_left_looking_blocks(native, shape, width):
    A = every_rectangle(shape, torch.float32, native)
    with forced_plans.left_looking_qr(width):
        assert "left-looking" in fl.explain("qr", A).algorithm
        check(A, ["reduced"])
        A = torch.randn(1, *shape, device=native)
        torch.testing.assert_close(fl.geqrf(A), tuple(torch.geqrf(A)), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("coupled", [False, True])
def test_left_looking_blocks_keep_the_digits_of_light_rows(native, coupled):
    A = torch.randn(140, 100) + 20 * torch.eye(140, 100)
    A[32:] *= 1e-10
    A[32:, :32] *= coupled
    with forced_plans.left_looking_qr(32):
        R = fl.qr(A.to(native)).R.cpu()
    expected = torch.linalg.qr(A.double()).R
    assert ((R - expected).norm(dim=1) / expected.norm(dim=1)).max() < 1e-5


GRAM_PANELS = [((290, 70), 64, 2, 0), ((203, 21), 8, 1, 0), ((330, 150), 16, 1, 128)]


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize(("shape", "width", "group_size", "outer_width"), GRAM_PANELS, ids=str)
def test_gram_panels(native, shape, width, group_size, outer_width, dtype):
    """Some matrices of the batch take them, and the others fall back."""
    A = families.rectangular("gaussian", (1, *shape), dtype, native)
    A = torch.cat([every_rectangle(shape, dtype, native, share=5), A])
    with forced_plans.qr_panels(width, group_size, 190, True, outer_width):
        assert "CholeskyQR" in fl.explain("qr", A).algorithm
        Q, R = fl.qr(A)
    assert tolerances.qr(A, Q, R) <= 1
    torch.testing.assert_close(R[-1], torch.linalg.qr(A[-1]).R, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_gram_panels_lose_no_orthogonality_at_any_condition(native, dtype):
    U, _, Vh = torch.linalg.svd(torch.randn(200, 40, dtype=dtype, device=native), False)
    decades = torch.tensor([0.3, 0.6, 1, 2, 3, 3.5, 4, 6], device=native)[:, None, None]
    A = U * 10 ** (-decades * torch.linspace(0, 1, 40, device=native)) @ Vh
    with forced_plans.qr_panels(64, 1, 0, gram=True):
        Q = tolerances.wide(fl.qr(A).Q)
    assert (Q.mH @ Q - torch.eye(40, device=native)).abs().max() < 16 * torch.finfo(dtype).eps


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("native", ["cuda"], indirect=True)
def test_large_shapes(native, pretend, gpu, dtype):
    with pretend(GPUS[gpu]):
        for shape in [(256, 256), (513, 513), (1100, 1100), (5000, 70), (300, 2000), (70001, 5)]:
            check(every_rectangle(shape, dtype, native), ["reduced"])


@pytest.mark.parametrize("shape", [(4096, 4096), (262144, 128)], ids=str)
@pytest.mark.xdist_group("memory")
def test_huge_shapes(cuda, shape):
    for family in families.RECTANGULAR:
        check(families.rectangular(family, (1, *shape), torch.float32, cuda), ["reduced"])


@pytest.mark.parametrize("dtype", DTYPES[1::2], ids=name)
@pytest.mark.parametrize("strip_rows", [None, 16, 1000])
@pytest.mark.parametrize("shape", [(3, 3), (7, 5), (6, 11), (40, 23), (20, 37)], ids=str)
def test_the_results_are_lapacks(native, shape, strip_rows, dtype):
    A = torch.cat([families.rectangular(f, (1, *shape), dtype) for f in ("gaussian", "triangular")])
    with strips_from(strip_rows):
        (packed, tau), (Q, R) = fl.geqrf(A.to(native)), fl.qr(A.to(native), "complete")
    theirs = *torch.geqrf(A), *torch.linalg.qr(A, "complete")
    torch.testing.assert_close((packed, tau, Q, R), theirs, check_device=False)
    count = min(shape)
    product = torch.linalg.householder_product(packed[..., :count], tau)
    torch.testing.assert_close(product, Q[..., :count])
    torch.testing.assert_close(torch.ormqr(packed[..., :count], tau, R), A.to(native))


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("shape", [(3, 2), (9, 12), (40, 36)], ids=str)
@pytest.mark.parametrize("strip_rows", [None, 16, 1000])
def test_layouts_and_a_neighbours_nan_change_nothing(native, shape, strip_rows, dtype):
    A = families.rectangular("gaussian", (3, *shape), dtype, native)
    with strips_from(strip_rows):
        expected = fl.qr(A)
        for view in layouts(A):
            assert_same(fl.qr(view), expected)
        A[1, 0, 0] = torch.nan
        Q, R = fl.qr(A)
    assert_same((Q[::2], R[::2]), tuple(x[::2] for x in expected))
    assert R[1].isnan().any()


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 3), (2, 3, 0), (2, 1, 4, 3), (3, 4)], ids=str)
@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
def test_shapes_are_torchs(device, shape, mode):
    A = torch.randn(shape, dtype=torch.float64, device=device)
    torch.testing.assert_close(tuple(fl.qr(A, mode)), tuple(torch.linalg.qr(A, mode)))


def test_a_failed_matrix_has_a_zero_gradient(device):
    A = torch.randn(2, 4, 3, device=device)
    A[1, 1, 1] = torch.nan
    Q, R = fl.qr(A.requires_grad_())
    (grad,) = torch.autograd.grad(Q[0].sum() + R[0].sum(), A)
    assert grad[0].isfinite().all() and not grad[1].any()


@pytest.mark.parametrize("rows", [12, 19])
def test_the_gradient_of_data_whose_rank_is_low_in_single_precision(device, rows):
    """Its later pivots lie around √eps of double precision, and would magnify rounding."""
    A = (torch.randn(300, rows, 1) * torch.randn(300, 1, 3).pow(3).add(0.001)).double()
    A[..., 0] /= A[..., 0].norm(dim=-1, keepdim=True)
    A, G = A.to(device).requires_grad_(), torch.randn(300, rows, rows).double().to(device)
    rest, first = (
        fl.qr(A, "complete").Q[..., 1:],
        A[..., :1] / A[..., :1].norm(dim=-2, keepdim=True),
    )
    found, expected = (torch.autograd.grad(P, A, G)[0] for P in (rest @ rest.mT, -first @ first.mT))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-9)
