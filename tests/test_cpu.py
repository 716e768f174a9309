"""The CPU's kernels in each instruction set and on several threads, and LAPACK above their sizes."""

import dataclasses
import itertools
import platform
from unittest import mock

import pytest
import torch
from draws import (
    Draw,
    cholesky,
    general_solve,
    lstsq,
    lu,
    pinv,
    pivoted,
    solve,
    update,
)
from op_db import DRAWS
from support import DTYPES, assert_same, every_rectangle, layouts, name, run_python

import torch_fastlinalg as fl
from torch_fastlinalg._runtime import replay
from torch_fastlinalg._runtime.registry import forget_plans
from torch_fastlinalg._runtime.target import cpu_target
from torch_fastlinalg.bench import families, steps, tolerances


@pytest.fixture(params=[32, 64] if platform.machine() == "x86_64" else [16])
def vector_bytes(request):
    target = cpu_target()
    if request.param > target.vector_bytes:
        pytest.skip("this CPU has narrower registers")
    forget_plans()
    with mock.patch.object(
        replay, "cpu_target", lambda: dataclasses.replace(target, vector_bytes=request.param)
    ):
        yield request.param
    forget_plans()


@pytest.mark.parametrize("case", DRAWS["tolerances"])
def test_random_cases_in_lanes(vector_bytes, case):
    assert f"{8 * vector_bytes}-bit" in fl.explain("cholesky", torch.empty(4, 32, 32)).algorithm
    draws = [Draw(seed, "cpu", 32, 2**13) for seed in range(80)]
    assert not {str(draw): error for draw in draws if not (error := case(draw)) <= 1}


@pytest.mark.parametrize("case", [cholesky, solve, lu, general_solve, lstsq, pinv])
def test_random_cases_by_lapack(case):
    assert "potrf" in fl.explain("cholesky", torch.eye(33)).algorithm
    draws = [Draw(seed, "cpu", 150, 2**15) for seed in range(60)]
    assert not {str(draw): error for draw in draws if not (error := case(draw)) <= 1}


@pytest.mark.parametrize("case", [update, pivoted])
def test_random_cases_by_columns(vector_bytes, case):
    assert "columns" in fl.explain(f"cholesky_{case.__name__}", torch.eye(200)).algorithm
    draws = [Draw(seed, "cpu", 200, 2**13) for seed in range(30)]
    assert not {str(draw): error for draw in draws if not (error := case(draw)) <= 1}


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("make", [steps.cholesky, steps.inverse, steps.matmul, steps.shared_solve])
def test_gradients_inverses_and_products(vector_bytes, make, dtype):
    for n in (1, 3, 14, 32, 45):
        case = make(families.make("wishart", 19, n, dtype) + torch.eye(n), 2)
        assert case.error(case.ours()) <= 1


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_each_shape_and_layout_reaches_the_lanes_whole(vector_bytes, dtype):
    for rows, columns in itertools.product((1, 2, 3, 4, 5, 8, 17), repeat=2):
        A, identity = torch.randn(19, rows, columns, dtype=dtype), torch.eye(columns, dtype=dtype)
        for view in (A, *layouts(A)):
            assert torch.equal(fl.matmul(view, identity), A), (rows, columns, view.stride())


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=name)
def test_a_few_products_have_the_bits_of_many(vector_bytes, dtype):
    assert "columns" in fl.explain("matmul", torch.empty(2, 8, 8, dtype=dtype)).algorithm
    for rows, size_k, columns in itertools.product((3, 8, 17, 32), repeat=3):
        A, B = (torch.randn(19, *s, dtype=dtype) for s in ((rows, size_k), (size_k, columns)))
        expected = fl.matmul(A, B)[:2]
        torch.testing.assert_close(expected, (A @ B)[:2])
        for X, Y in zip(layouts(A[:2]), layouts(B[:2]), strict=True):
            assert torch.equal(fl.matmul(X, Y), expected), (rows, size_k, columns)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("downdate", [False, True])
def test_updates_in_lanes_agree_with_those_by_columns(vector_bytes, downdate, dtype):
    L, V = torch.eye(33, dtype=dtype).repeat(300, 1, 1), torch.zeros(300, 33, 2, dtype=dtype)
    L[:, :5, :5] += torch.randn(300, 5, 5, dtype=dtype).tril() / 4
    V[:, :5] = torch.randn(300, 5, 2, dtype=dtype) / 8
    L[:20, 2], V[10:30, 2] = 0, 0
    for i, bad in enumerate([torch.nan, torch.inf] * 25):
        L[100 + i, i // 10, i // 2 % 5] = V[200 + i, i // 10, i // 2 % 2] = bad
    scales = torch.tensor([1, 1e-30, 1e30]).repeat(100)[:, None, None]
    L, V = L * scales, V * scales
    small, info = fl.cholesky_update(L[:, :5, :5], V[:, :5], downdate=downdate)
    large, expected = fl.cholesky_update(L, V, downdate=downdate)
    assert_same(info, expected)
    torch.testing.assert_close(small / scales, large[:, :5, :5] / scales, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_equal_entries_in_lanes(dtype):
    for family in families.EQUAL_ENTRIES:
        A = families.make(family, 100, 32, dtype) * (1 + torch.rand(100, 1, 1))
        assert max(tolerances.eigh(A, *fl.eigh(A)), tolerances.eigvalsh(A, fl.eigvalsh(A))) <= 1


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", [33, 70, 128])
def test_every_family_above_the_lanes(n, dtype):
    """A result is LAPACK's, or within our tolerance."""
    A = torch.cat([families.make(family, 2, n, dtype) for family in families.EIGH])
    A[1::2] *= 1.7
    for matrix, w, V in zip(A, *fl.eigh(A), strict=True):
        if (error := tolerances.eigh(matrix, w, V)) > 1:
            assert error <= 1.1 * tolerances.eigh(matrix, *torch.linalg.eigh(matrix))


def rectangles_are_lapacks():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    for shape, dtype in itertools.product([(3, 50, 50), (3, 40, 90)], DTYPES):
        A = torch.randn(shape, dtype=dtype)
        assert_same(tuple(fl.qr(A)), tuple(torch.linalg.qr(A)))
        assert_same(fl.svd(A, False).S, torch.linalg.svd(A, False).S)


def test_rectangles_above_the_lanes_are_lapacks(monkeypatch):
    """torch's own bits vary between calls unless MKL starts in its reproducible mode."""
    monkeypatch.setenv("MKL_CBWR", "AUTO")
    run_python("-c", "import test_cpu; test_cpu.rectangles_are_lapacks()")


@pytest.mark.parametrize(
    "function",
    [fl.eigh_ex, fl.cholesky_jittered, fl.cholesky_pivoted, fl.qr, fl.svd_ex, fl.polar]
    + [lambda A: fl.cholesky_update(A, A[..., :2])],
)
def test_lanes_and_threads_change_no_bit(function):
    A = families.make("low-rank", 700, 20, torch.float32)
    others = every_rectangle((20, 20), torch.float32, "cpu")
    A[41 : 41 + len(others)] = others * -1
    A[5, 3, 3], A[40] = torch.nan, torch.ones(20, 20)
    expected = function(A)
    for i in range(37, 41 + len(others)):
        assert_same(tuple(function(A[[i] * 3])), tuple(x[[i] * 3] for x in expected))
    torch.set_num_threads(3)
    try:
        assert_same(function(A), expected)
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("shape", [(32, 32), (17, 9), (5, 30)], ids=str)
def test_a_few_svds_go_down_their_columns(vector_bytes, shape, dtype):
    for pair in every_rectangle(shape, dtype, "cpu").split(2):
        assert tolerances.svd(pair, *fl.svd(pair)) <= 1
        assert tolerances.polar(pair, *fl.polar(pair)[:2]) <= 1
        assert_same(fl.svd(pair.flip(0)).U, fl.svd(pair).U.flip(0))


def test_only_what_lapack_fails_is_solved_again():
    """MKL's ssyevd fails on about half of these."""
    A = families.make("zero-rows", 20, 128, torch.float32)
    for matrix, w, V in zip(A, *fl.eigh(A), strict=True):
        try:
            expected, vectors = torch.linalg.eigh(matrix)
        except torch.linalg.LinAlgError:
            vectors = torch.tensor(torch.nan)
        if vectors.isfinite().all():
            assert_same(w, expected)
        else:
            assert tolerances.eigh(matrix, w, V) <= 0.05
