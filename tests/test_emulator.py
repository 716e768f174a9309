"""The emulator notices races: without its barriers, a kernel fails."""

import pytest
import torch
from support import GPUS, assert_same, emulated

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families


@pytest.fixture
def controls():
    import _emulator_controls

    with emulated(GPUS["h100"]):
        _emulator_controls.take_barriers()
        yield _emulator_controls
        _emulator_controls.drop_barrier("")


@pytest.mark.parametrize(("function", "n"), [(fl.eigh_ex, 12), (fl.cholesky_ex, 70)])
def test_removing_any_barrier_breaks_the_result(controls, function, n):
    A = families.make("wishart", 4, n, torch.float32)
    A[3, -1, -1] = -1  # A failure passes barriers of its own.
    A[2, :, 0] = A[2, 0] = A[2, 0] / 1000  # So does a graded matrix.
    A[2, 0, 0] /= 1000
    expected = function(A)
    barriers = controls.take_barriers()
    assert barriers
    for barrier in barriers:
        controls.drop_barrier(barrier)
        controls.seed(0)  # As in the first run: the order of a set must not pick the schedule.
        with pytest.raises((AssertionError, RuntimeError), match="not equal|deadlock"):
            assert_same(function(A), expected)


@pytest.mark.parametrize("function", [fl.eigh_ex, fl.cholesky_ex, fl.eig_ex, fl.matrix_exp])
@pytest.mark.parametrize("n", [12, 70])
def test_the_order_of_threads_changes_nothing(controls, function, n):
    A = families.make("wishart", 2, n, torch.float32)
    expected = function(A)
    for seed in (100, 200, 300):
        controls.seed(seed)
        assert_same(function(A), expected)
