"""What every backend promises beyond accuracy: layouts, failures, types and repeatability."""

import pytest
import torch
from support import DTYPES, GPUS, assert_same, layouts, name, poison

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, tolerances

# One size for each kind of kernel.
SIZES = [3, 11, 40, 146]
OPS = {
    "eigh": lambda A, upper=False: fl.eigh_ex(A, "U" if upper else "L"),
    "cholesky": lambda A, upper=False: fl.cholesky_ex(A, upper=upper),
}


@pytest.fixture(params=OPS.values(), ids=OPS)
def op(request):
    return request.param


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("n", SIZES)
def test_layout_and_unread_triangle_change_nothing(device, op, n, upper, dtype):
    if n > 100 and device != "cuda" and dtype.is_complex and op is OPS["eigh"]:
        n = 70  # A group of blocks is slow to emulate.
    A = families.make("wishart", 2, n, dtype, device)
    expected = op(A, upper)
    for view in layouts(poison(A, upper)):
        before = view.clone()
        result = op(view, upper)
        assert_same(result, expected)
        assert result[-2].stride() == (n * n, 1, n)
        assert_same(view, before)


@pytest.mark.parametrize("n", SIZES)
def test_upper_triangle_of_complex_eigh(device, n):
    A = families.make("random", 2, n, torch.complex64, device)
    with_imaginary_diagonal = A + 1j * torch.eye(n, device=device)
    assert tolerances.eigh(A, *fl.eigh(poison(with_imaginary_diagonal, True), "U")) <= 1


@pytest.mark.parametrize("batch", [(), (1,), (2, 3), (0,), (2, 0)])
@pytest.mark.parametrize("n", [0, 1, 5])
def test_shapes_and_strides_are_torchs(device, batch, n):
    A = torch.eye(n, device=device).expand(*batch, n, n)
    ours = [*fl.eigh(A), fl.eigvalsh(A), *fl.cholesky_ex(A)]
    theirs = [*torch.linalg.eigh(A), torch.linalg.eigvalsh(A), *torch.linalg.cholesky_ex(A)]
    for x, y in zip(ours, theirs, strict=True):
        torch.testing.assert_close(x, y)
        assert x.numel() <= 1 or n == 1 or x.stride() == y.stride()
    assert_same(fl.eigh_ex(A).info, ours[-1])


def test_batch_dimensions_that_do_not_merge(device, op):
    A = families.make("wishart", 6, 5, torch.float32, device).view(2, 3, 5, 5).transpose(0, 1)
    assert_same(op(A), op(A.contiguous()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=name)
def test_half_input_is_computed_in_float32(device, op, dtype):
    A = (families.make("wishart", 2, 6, torch.float32, device) + torch.eye(6).to(device)).to(dtype)
    assert_same(op(A), op(A.float()))
    A.requires_grad_()
    assert torch.autograd.grad(op(A)[0].sum(), A)[0].dtype == dtype


def check_eigh_failures(device, n):
    clean = families.make("random", 9, n, torch.float32, device)
    A = clean.clone()
    A[1, n - 1, 0], A[4, 1, 1], A[6] = torch.nan, -torch.inf, 3e38
    w, V, info = fl.eigh_ex(A)
    assert info.tolist() == [0, 1, 0, 0, 1, 0, 2, 0, 0]
    assert w[info != 0].isnan().all() and V[info != 0].isnan().all()
    expected = fl.eigh(clean)
    assert_same((w[info == 0], V[info == 0]), tuple(x[info == 0] for x in expected))


@pytest.mark.parametrize("n", SIZES)
def test_eigh_fails_per_matrix(device, n):
    check_eigh_failures(device, n)


@pytest.mark.parametrize("n", [6, 20])
def test_matrices_that_share_a_warp_fail_alone(native, pretend, n):
    with pretend(GPUS["h100"]._replace(multiprocessors=0)):
        check_eigh_failures(native, n)


@pytest.mark.parametrize("n", SIZES)
def test_torchs_precision_settings_change_nothing(plain, op, n):
    A = families.make("wishart", 3, n, torch.float32, plain).requires_grad_()

    def run():
        outputs = op(A)[:-1]
        return outputs, torch.autograd.grad(outputs, A, [x.detach().cos() for x in outputs])

    expected = run()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(plain, torch.bfloat16):
            found = run()
        if plain == "cpu" and n > 32:  # BLAS then multiplies in double precision.
            assert (found[1][0] - expected[1][0]).norm() <= 1e-5 * expected[1][0].norm()
            found, expected = found[0], expected[0]
        assert_same(found, expected)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("function", [fl.pinv, fl.matrix_exp, lambda A: fl.lstsq(A, A.mT).solution])
def test_precision_settings_cost_the_general_ops_no_digits(plain, function):
    A = torch.randn(2, 40, 40).to(plain) / 20 + torch.eye(40, device=plain)
    expected = function(A)
    torch.set_float32_matmul_precision("medium")
    try:
        torch.testing.assert_close(function(A), expected)
    finally:
        torch.set_float32_matmul_precision("highest")
    with torch.autocast(plain, torch.bfloat16):
        assert_same(function(A), expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("gpu", ["a100", "consumer"])
def test_tiles_fit_the_shared_memory_of_other_gpus(native, pretend, gpu, dtype):
    A = families.make("wishart", 1, 150, dtype, native)
    with pretend(GPUS[gpu]):
        L = fl.cholesky(A)
        X = fl.cholesky_solve(A, L)
        w, V = fl.eigh(A)
    torch.testing.assert_close(L @ L.mH, A)
    torch.testing.assert_close(A @ X, A)
    torch.testing.assert_close(A @ V, V * w.unsqueeze(-2))
