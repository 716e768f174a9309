"""The same call gives the same bits, whatever else the memory holds or the GPU does."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from op_db import OPS, operands
from support import assert_same, changed_target
from torch.utils._pytree import tree_leaves

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families


def everything(A):
    results = []
    for op in OPS:
        n = op.largest or (None if A.is_cuda else op.emulated_size)
        B = torch.ones_like(A[0, :n, :2]).cumsum(0).cos()
        results += [call(A[:, :n, :n], B) for call in op.calls]
    return tree_leaves(results)


def problems(device):
    """On a GPU these reach every kernel, those whose blocks wait for each other included."""
    shapes = [(3, 3), (2, 20), (2, 147)]
    if device == "cuda":
        shapes += [(5000, 20), (300, 100), (50, 400), (3, 1100), (1, 3300)]
    return [operands(*shape, torch.float32, device)[0] for shape in shapes]


@pytest.mark.parametrize("byte", [0x00, 0x7F, 0xFF])
def test_poisoned_workspace_and_outputs(native, byte):
    def allocate(shape, strides, dtype):
        x = torch.empty_strided(shape, strides, dtype=dtype, device=native)
        x.new_zeros(0, dtype=torch.uint8).set_(x.untyped_storage()).fill_(byte)
        return x

    for A in problems(native):
        expected = everything(A)
        with changed_target(native, allocate=allocate):
            assert_same(everything(A), expected)


def test_neighbours_change_nothing(native):
    for A in problems(native):
        changed = torch.cat([A[:1], A[1:].flip(0) * 1e5])
        assert_same([x[0] for x in everything(changed)], [x[0] for x in everything(A)])


def test_four_threads_and_streams_while_another_fills_the_gpu(cuda):
    inputs = problems(cuda)
    huge = families.make("wishart", 1, 8200, torch.float32, cuda)

    def run():
        return [everything(A) for A in inputs], fl.cholesky_ex(huge)

    def on_own_stream(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(2):
                assert_same(run(), expected)

    expected = run()
    torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(on_own_stream, i) for i in range(4)]
        while not all(run.done() for run in runs):
            (huge @ huge).sum().item()
    assert [run.result() for run in runs] == [None] * 4
