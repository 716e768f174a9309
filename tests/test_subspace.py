"""The ends of a large spectrum by subspace iteration, which must never miss a pair."""

import contextlib

import forced_plans
import pytest
import torch
from support import DTYPES, assert_same, name, poison

import torch_fastlinalg as fl
from torch_fastlinalg._runtime.recorder import CudaRecorder
from torch_fastlinalg.bench import families, tolerances

N, WIDTH = 72, 12


def with_spectrum(values, dtype, V=None):
    if V is None:
        V = torch.linalg.qr(torch.randn(N, N, dtype=torch.promote_types(dtype, torch.float64))).Q
    return (V * values @ V.mH).to(dtype)


def decaying():
    return 1 / torch.arange(1, N + 1, dtype=torch.float64)


def check(A, w, V, subset):
    assert tolerances.eigh(A, w, V) <= 1
    assert tolerances.eigvalsh(A, w, slice(*subset)) <= 1


@contextlib.contextmanager
def no_direct_solver():
    """The values of a matrix that the iteration leaves are then zero."""
    launch = CudaRecorder.launch

    def altered(r, kernel, /, **fields):
        if kernel == "subspace_finish":
            count = fields["batch"] * fields["wanted"] * fields["dtype"].to_real().itemsize
            launch(r, "clear", data=fields["values"], count=count)
        if kernel == "subspace_finish" or "done" not in fields:
            launch(r, kernel, **fields)

    with forced_plans.replanned(CudaRecorder, launch=altered):
        yield


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_the_iteration_alone_finds_either_end(native, dtype):
    spiked = decaying().index_fill(0, torch.tensor(0), 10)
    A = torch.stack([with_spectrum(w, dtype) for w in (decaying(), spiked * 1e20)]).to(native)
    with forced_plans.subspace_iteration(WIDTH, 6), no_direct_solver():
        check(A, *fl.eigh(poison(A, False), subset_by_index=(-3, None)), (-3, None))
        check(-A[:1], *fl.eigh(poison(-A[:1], True), "U", subset_by_index=(0, 2)), (0, 2))


def test_hard_spectra_and_failures(native):
    straddling = torch.cat([torch.tensor([3.0, 2, 2, 2, 2, 2 - 1e-6]), decaying()[6:]])
    kinds = ("clustered", "repeated", "diagonal", "ones", "rank-deficient", "random")
    A = [with_spectrum(straddling, torch.float32)[None], torch.zeros(1, N, N)]
    A = torch.cat([*A, *(families.make(f, 1, N, torch.float32) for f in kinds)]).to(native)
    A[-1, 5, 2] = torch.nan
    with forced_plans.subspace_iteration(WIDTH, 3):
        w, V, info = fl.eigh_ex(A, subset_by_index=(-3, None))
    check(A[:-1], w[:-1], V[:-1], (-3, None))
    assert info.tolist() == [0] * 7 + [1] and w[-1].isnan().all() and V[-1].isnan().all()


def start_block():
    """As csrc/subspace/probe.cu fills it."""
    x = (torch.arange(N * WIDTH) + 1) * 0x9E3779B1 % 2**32
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = (x ^ x >> shift) * factor % 2**32
    return ((x >> 8).double() / 2**23 - 1).view(WIDTH, N).T


def test_the_proof_rejects_a_result_that_lacks_a_pair(native):
    """One vector is orthogonal to the whole start, and the others converge before it shows."""
    hidden = torch.linalg.qr(start_block(), "complete").Q[:, -1:]
    others, first = torch.randn(N, N - 1).double(), start_block()[:, :1]
    # Little of the first column lies along them, so the first filter favours them all.
    others -= 0.7 * first @ (first.T @ others) / first.square().sum()
    V = torch.linalg.qr(torch.cat([hidden, others], 1)).Q
    values = torch.zeros(2, 1, N, dtype=torch.float64)
    values[..., 1 : WIDTH + 1] = torch.linspace(1, 0.9, WIDTH)
    values[1, 0, 0] = 0.995
    A = with_spectrum(values, torch.float64, V).to(native)
    with forced_plans.subspace_iteration(WIDTH, 2):
        check(A, *fl.eigh(A, subset_by_index=(-3, None)), (-3, None))
        with no_direct_solver():
            w = fl.eigvalsh(A, subset_by_index=(-3, None))
    assert w[0].all() and not w[1].any()


def test_small_values_of_a_graded_matrix_go_to_the_direct_solver(native):
    A = families.make("mixed-units", 1, N, torch.float32, native)
    expected = fl.eigh(A, subset_by_index=(0, 3))
    with forced_plans.subspace_iteration(WIDTH, 2):
        assert_same(fl.eigh(A, subset_by_index=(0, 3)), expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_a_random_matrix_needs_no_direct_solver(cuda, dtype):
    A = families.make("random", 2, 2048, dtype, cuda)
    with no_direct_solver():
        check(A, *fl.eigh(A, subset_by_index=(-16, None)), (-16, None))
