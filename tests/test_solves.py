"""The triangular solves: accuracy beside torch's on every kernel, layout and option."""

import contextlib
import itertools

import forced_plans
import pytest
import torch
from support import DTYPES, assert_same, layouts, name, poison

import torch_fastlinalg as fl
from torch_fastlinalg._ops.triangular import cuda_plan
from torch_fastlinalg.bench import families, tolerances

# (n, systems): each thread and warp kernel, then vectors, groups of them and tiles.
SHAPES = [(1, 9), (2, 5), (3, 3), (4, 2), (7, 9), (16, 1), (29, 35)]
SHAPES += [(64, 1), (150, 2), (140, 11), (131, 66)]


def problem(n, nrhs, dtype, device, family="wishart"):
    batch = 40 if n <= 32 else 2
    L = torch.linalg.cholesky(families.make(family, batch, n, dtype, device))
    return L, torch.randn(batch, n, nrhs, dtype=dtype, device=device)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize(("n", "nrhs"), SHAPES)
def test_solve_triangular(native, n, nrhs, dtype):
    check_triangular(*problem(n, nrhs, dtype, native))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=name)
def test_by_halves(native, dtype):
    with forced_plans.solves_by_halves(32):
        check_triangular(*(system := problem(101, 18, dtype, native)))
        check_cholesky_solve(*system)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=name)
def test_many_large_systems_in_double_precision(cuda, dtype):
    check_triangular(*(system := problem(2500, 1100, dtype, cuda)))
    check_cholesky_solve(*system)


def check_triangular(L, B):
    for upper, left, unit in itertools.product((False, True), repeat=3):
        T = L / L.diagonal(dim1=-2, dim2=-1)[..., None, :] if unit else L
        T, rhs = T.mH if upper else T, B if left else B.mT
        given = poison(T, upper)
        if unit:
            T.diagonal(dim1=-2, dim2=-1).fill_(1)
            given.diagonal(dim1=-2, dim2=-1).fill_(torch.nan)
        options = {"upper": upper, "left": left, "unitriangular": unit}
        X = fl.solve_triangular(given, rhs, **options)
        system = (T, rhs, X, torch.linalg.solve_triangular(T, rhs, **options))
        assert tolerances.solve(*(x if left else x.mT for x in system)) <= 1


def check_cholesky_solve(L, B):
    theirs = torch.cholesky_solve(B, L)
    for X in (
        fl.cholesky_solve(B, poison(L, False)),
        fl.cholesky_solve(B, poison(L.mH, True), True),
    ):
        assert tolerances.cholesky_solve(L, B, X, theirs) <= 1


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize(("n", "nrhs"), SHAPES)
def test_cholesky_solve(native, n, nrhs, dtype):
    check_cholesky_solve(*problem(n, nrhs, dtype, native))


@pytest.mark.parametrize("family", families.CHOLESKY)
@pytest.mark.parametrize("nrhs", [1, 200])
def test_large_systems(cuda, family, nrhs):
    check_cholesky_solve(*problem(2050, nrhs, torch.float32, cuda, family))


@pytest.mark.parametrize("in_groups", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_long_sums_of_equal_terms(native, dtype, in_groups):
    L = torch.linalg.cholesky(families.make("brownian", 1, 1000, dtype, native))
    for B in (constant := torch.full_like(L[..., :17], 1.7), L @ constant):
        with forced_plans.replanned(cuda_plan, _suits_groups=lambda *_: in_groups):
            found = [x.solve_triangular(L, B, upper=False) for x in (fl, torch.linalg)]
        assert tolerances.solve(L, B, *found) <= 1


@pytest.mark.parametrize("n", [3, 20, 70])
def test_cholesky_inverse(device, n):
    L, _ = problem(n, 1, torch.complex128, device)
    torch.testing.assert_close(fl.cholesky_inverse(poison(L, False)), torch.cholesky_inverse(L))
    torch.testing.assert_close(fl.cholesky_inverse(L.mH, True), torch.cholesky_inverse(L))


@pytest.mark.parametrize("family", families.CHOLESKY)
def test_an_inverse_in_blocks(native, family):
    shapes = [(2, 70, torch.complex64), (1, 205, torch.float32)]
    for batch, n, dtype in shapes + [(1, 3001, torch.float32)] * (native == "cuda"):
        L = torch.linalg.cholesky(families.make(family, batch, n, dtype, native))
        with forced_plans.small_leaves() if n < 1000 else contextlib.nullcontext():
            found = fl.cholesky_inverse(poison(L, False))
        assert (
            tolerances.beside_exact(found, *map(torch.cholesky_inverse, (L, tolerances.wide(L))))
            <= 1
        )


@pytest.mark.parametrize(("n", "nrhs"), [(3, 3), (20, 20), (70, 2), (70, 70)])
def test_layouts_change_nothing(native, n, nrhs):
    L, B = problem(n, nrhs, torch.complex64, native)
    expected = fl.cholesky_solve(B, L)
    for view in layouts(L):
        assert_same(fl.cholesky_solve(B, view), expected)
    assert_same(fl.cholesky_solve(B.mT.contiguous().mT.conj().resolve_conj().conj(), L), expected)


@pytest.mark.parametrize("n", [3, 20, 70])
def test_batches_broadcast_and_failures_stay_apart(device, n):
    L, B = problem(n, 2, torch.float64, device)
    L, B = L[:2, None].clone(), torch.stack([B[0], B[1], -B[0]])
    L[1] = torch.nan
    X = fl.cholesky_solve(B, L)
    assert X.shape == (2, 3, n, 2) and X[1].isnan().all()
    torch.testing.assert_close(X[0], torch.cholesky_solve(B, L[0]))


def test_empty_solves(device):
    L = torch.eye(3, device=device)
    assert fl.cholesky_solve(L[:, :0], L).shape == (3, 0)
    assert fl.solve_triangular(L[:0, :0], L[:0], upper=True).shape == (0, 3)
    assert fl.cholesky_inverse(L.expand(0, 3, 3)).shape == (0, 3, 3)
