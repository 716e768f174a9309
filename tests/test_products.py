"""The product family alone: each kernel, layout and split, beside products in higher precision."""

import itertools

import forced_plans
import pytest
import torch
from support import DTYPES, GPUS, assert_same, emulated, layouts, name

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, tolerances

# (rows, depth, columns): each size of square, skinny results, tiles, and split depths for both.
SHAPES = [(1, 1, 1), (3, 3, 3), (4, 2, 3), (7, 9, 5), (16, 3, 11), (32, 40, 29), (70, 3, 2)]
SHAPES += [(6, 70, 40), (3, 5000, 2), (20, 700, 20), (64, 64, 64), (67, 35, 130), (40, 1100, 33)]

SM90_DTYPES = [torch.float32, torch.float64, torch.complex128]


def operands(rows, size_k, columns, dtype, device, batch=3):
    return [
        torch.randn(batch, *s, dtype=dtype, device=device)
        for s in ((rows, size_k), (size_k, columns))
    ]


def error(A, B, found):
    """As a fraction of 4 times torch's error, or of 4 eps."""
    errors = [tolerances.residual(A, B, C).norm() for C in (found, A @ B)]
    return errors[0] / (4 * errors[1].clamp(min=torch.finfo(A.dtype).eps * found.norm()))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_each_kernel_in_each_order(device, dtype):
    for shape in SHAPES:
        A, B = operands(*shape, dtype, device, 35 if shape[0] * shape[1] < 100 else 2)
        for X, Y in itertools.product((A, A.mT.contiguous().mT), (B, B.mT.contiguous().mT)):
            found = fl.matmul(X, Y)
            assert found.is_contiguous() and error(A, B, found) <= 1, shape


@pytest.mark.parametrize(
    "shape",
    [(128, 32, 128), (130, 100, 257), (40, 1100, 33), (33, 1, 33), (260, 300, 64), (50, 300, 200)],
)
@pytest.mark.parametrize("dtype", SM90_DTYPES, ids=name)
def test_sm90_gemm(native, pretend, shape, dtype):
    A, B = operands(*shape, dtype, native, 2)
    # On so small a GPU, a block has several tiles.
    with forced_plans.sm90_gemms(), pretend(GPUS["h100"]._replace(multiprocessors=5)):
        for X, Y in itertools.product((A, A.mT.contiguous().mT), (B, B.mT.contiguous().mT)):
            assert error(A, B, fl.matmul(X, Y)) <= 1


@pytest.mark.parametrize("dtype", SM90_DTYPES, ids=name)
def test_sm90_gemm_of_triangles(native, dtype):
    L = (torch.randn(2, 260, 260, dtype=dtype) / 30).tril(-1).add(torch.eye(260)).to(native)

    def results():
        A = (L @ L.mH).requires_grad_()
        return fl.cholesky_inverse(L), torch.autograd.grad(fl.cholesky(A), A, L.cos())

    expected = results()
    with forced_plans.sm90_gemms():
        torch.testing.assert_close(results(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=name)
@pytest.mark.parametrize("side", [2, 20, 40])
def test_the_error_of_equal_terms_does_not_grow(native, side, dtype):
    for size_k in (1000, 2**20 if native == "cuda" else 8000):
        A = (1 + torch.rand(side, 1, dtype=dtype, device=native)).expand(side, size_k)
        found = fl.matmul(A, A.mT)
        worst = (tolerances.residual(A, A.mT, found) / found).abs().max()
        assert worst <= 40 * torch.finfo(dtype).eps


@pytest.mark.parametrize("n", [3, 20, 70])
def test_layouts_and_scales_change_nothing(native, n):
    A, B = operands(n, n, n, torch.complex64, native)
    expected = fl.matmul(A, B)
    for view in layouts(A):
        assert_same(fl.matmul(view, B), expected)
    assert_same(fl.matmul(A * 2.0**90, B * 2.0**-60), expected * 2.0**30)


def test_empty_and_half_operands(device):
    A = torch.ones(2, 3, device=device)
    assert_same(fl.matmul(A[:, :0], A[:0]), 0 * A)
    assert fl.matmul(A.expand(0, 2, 3), A.T).shape == (0, 2, 2)
    assert_same(fl.matmul(A.bfloat16(), A.T), A @ A.T)


def test_many_batch_dimensions_that_do_not_merge(device):
    A = torch.randn(*[2] * 8, 3, 3, device=device).permute(*range(7, -1, -1), 8, 9)
    assert error(A, A, fl.matmul(A, A)) <= 1


@pytest.mark.parametrize("n", [3, 70])
def test_the_released_private_product(device, n):
    A, B = operands(n, n, n, torch.float32, device)
    found = torch.ops.fastlinalg._matmul(A.triu(), B, True)
    assert found.mT.is_contiguous()
    torch.testing.assert_close(found.tril(), (A.triu() @ B).tril(), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES[::2], ids=name)
def test_a_consumer_card_multiplies_in_plain_arithmetic(dtype):
    A, B = operands(67, 135, 70, dtype, "cpu", 1)
    C = torch.cat([families.make(family, 1, 200, dtype) for family in families.CHOLESKY])
    with emulated(GPUS["a100"]):
        by_tensor_cores = fl.matmul(A, B)
    with emulated(GPUS["consumer"]):
        for X, Y in zip(layouts(A), reversed([*layouts(B)]), strict=True):
            found = fl.matmul(X, Y)
            assert error(A, B, found) <= 1 and not found.equal(by_tensor_cores)
        assert tolerances.cholesky(C, fl.cholesky(C)) <= 1
