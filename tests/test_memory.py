"""Workspace bounds, leaks, and running out of memory."""

import itertools

import pytest
import torch
from support import DTYPES, GPUS, assert_same, captured, name

import torch_fastlinalg as fl
from torch_fastlinalg._plan import plan_cholesky, plan_eigh
from torch_fastlinalg.bench import families

MIB = 2**20


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("gpu", GPUS)
def test_plans_keep_to_the_bounds(gpu, dtype):
    for batch, n in itertools.product((1, 7, 6400, 10**6), (32, 33, 129, 513, 4097, 8192, 32768)):
        size = batch * n * n * dtype.itemsize
        eigh = plan_eigh(dtype, batch, n, GPUS[gpu], "auto", True).workspace_bytes
        cholesky = plan_cholesky(dtype, batch, n, GPUS[gpu], "auto").workspace_bytes
        assert eigh <= (4 * size + 64 * MIB) * (n > 32)
        assert cholesky <= (1.25 * size + 64 * MIB) * (n > 32)


@pytest.mark.parametrize(("batch", "n"), [(40960, 32), (200_000, 33), (6400, 512), (1, 8192)])
@pytest.mark.parametrize(("function", "factor"), [(fl.eigh_ex, 4), (fl.cholesky_jittered, 1.25)])
@pytest.mark.xdist_group("memory")
def test_peak_memory(cuda, function, factor, batch, n):
    A = families.make("wishart", 1, n, torch.float32, cuda).repeat(batch, 1, 1)
    torch.cuda.reset_peak_memory_stats()
    result = function(A)
    workspace = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert workspace <= (factor * A.nbytes + 64 * MIB) * (n > 32)
    assert not result.info.any()
    assert_same(result[0][-1], result[0][0])
    del A, result
    torch.cuda.empty_cache()


def test_ten_thousand_calls_and_replays_leave_memory_flat(cuda):
    inputs = [families.make("wishart", 2, n, torch.float32, cuda) for n in (3, 20, 40, 130)]
    functions = [fl.eigh_ex, fl.cholesky_jittered, fl.cholesky_inverse]
    functions.append(lambda A: fl.foreach_eigh([A, A[:, :2, :2]]))
    calls = [(f, A) for f in functions for A in inputs]
    calls += [(captured(f, A), A) for f, A in calls]

    def memory_after(count):
        for function, A in itertools.islice(itertools.cycle(calls), count):
            function(A)
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        return torch.cuda.memory_allocated(), torch.cuda.memory_reserved()

    assert memory_after(1024) == memory_after(10_240)


def test_out_of_memory_raises_and_the_next_call_works(cuda):
    A = families.make("wishart", 1, 256, torch.float32, cuda)
    expected = fl.eigh(A)
    torch.cuda.empty_cache()
    # Room for the outputs of 1 GiB, but not for the workspace.
    room = torch.cuda.memory_reserved() + 2 * 2**30
    torch.cuda.set_per_process_memory_fraction(
        room / torch.cuda.get_device_properties(0).total_memory
    )
    try:
        with pytest.raises(torch.OutOfMemoryError):
            fl.eigh(A.expand(4096, 256, 256))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_same(fl.eigh(A), expected)
