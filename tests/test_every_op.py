"""The contract that each op of the table keeps."""

from unittest import mock

import pytest
import torch
from op_db import CALLS, OPS, operands, with_gradient
from support import assert_same, layouts, name, run_python
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torch_fastlinalg as fl
from torch_fastlinalg._runtime import torch_private
from torch_fastlinalg._runtime.registry import forget_plans, runners

PUBLIC = sorted(op for op in runners if not op.startswith("_"))


@pytest.fixture(params=CALLS.values(), ids=CALLS)
def call(request):
    return request.param


def test_the_table_is_whole():
    assert set(PUBLIC) <= {op.name for op in OPS} <= set(fl.__all__)


class LastOp(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "fastlinalg":
            self.op, self.arguments = op, args
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("info", OPS, ids=lambda op: op.name)
def test_opcheck(plain, info, dtype):
    given = operands(2, 4, dtype, plain)
    with LastOp() as seen:
        info.calls[0](*given)
    differentiable = bool(info.smooth or info.like_torch)
    arguments = tuple(
        x.clone().requires_grad_(differentiable and x.dtype is not torch.int32)
        if torch.is_tensor(x)
        else x
        for x in seen.arguments
    )
    assert set(torch.library.opcheck(seen.op, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("n", [4, 33])
def test_the_dispatcher_gives_the_fast_paths_bits(device, call, n):
    given = operands(2, n, torch.float32, device)
    with_gradient(call, *given)  # A first call may still take the dispatcher.
    expected = with_gradient(call, *given)
    with mock.patch.object(torch_private, "has_fast_path", False):
        forget_plans()
        found = with_gradient(call, *given)
    assert_same(found[:-1], expected[:-1])
    # Formulas skip their masks only where the fast path says that values can be read.
    torch.testing.assert_close(found[-1], expected[-1], rtol=1e-4, atol=1e-4)


def test_without_the_interfaces_that_serve_speed():
    program = """
import torch
del torch._C._dispatch_tls_local_include_set, torch._C._dynamo.guards._empty_strided_cpu
import torch_fastlinalg as fl
A = torch.full((1, 1), 4.0, requires_grad=True)
print([float(torch.autograd.grad(fl.cholesky(A).sum(), A)[0]) for _ in range(2)])
"""
    assert run_python("-c", program).strip() == "[0.25, 0.25]"


def test_a_missing_interface_that_is_needed_is_named():
    with pytest.raises(AssertionError, match=r"needs torch._unpack_dual, which torch 2\."):
        run_python("-c", "import torch; del torch._unpack_dual; import torch_fastlinalg")


def test_first_calls_import_no_compiler():
    program = """
import sys, torch, op_db
given = op_db.operands(2, 4, torch.float32, "cpu")
for call in op_db.CALLS.values():
    op_db.with_gradient(call, *given)
print(sorted({"sympy", "torch._dynamo"} & set(sys.modules)))
"""
    assert run_python("-c", program).strip() == "[]"


def test_layouts_change_nothing_and_are_not_written(device, call):
    A, B = operands(2, 5, torch.complex64, device)
    expected = call(A, B)
    for view in layouts(A):
        assert_same(call(view, B), expected)
        assert_same(view, A)


def test_an_empty_batch(device, call):
    A, B = operands(2, 4, torch.float32, device)
    found, whole = (with_gradient(call, X, B) for X in (A[:0], A))
    assert_same(found, [x[:0] for x in whole])


def test_a_matrix_without_a_batch(plain, call):
    A, B = operands(1, 4, torch.float64, plain)
    assert_same(tree_leaves(call(A[0], B)), [x[0] for x in tree_leaves(call(A, B))])


@pytest.mark.parametrize("op", PUBLIC)
def test_explain(native, op):
    (largest,) = (info.largest for info in OPS if info.name == op)
    plan = fl.explain(op, torch.empty(3, largest or 100, largest or 100, device=native))
    assert plan.backend == "native" and plan.algorithm and plan.capturable
    if largest:
        plan = fl.explain(op, torch.empty(largest + 1, largest + 1, device=native))
        assert plan.backend == "aten" and "waits" in plan.algorithm and not plan.capturable
