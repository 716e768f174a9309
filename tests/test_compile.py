"""The ops under opcheck, torch.compile, torch.export and CUDA graphs."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch
from op_db import OPS
from support import assert_same, captured, counted_runs, run_python
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters
from torch._inductor import utils as inductor_utils
from torch.fx.experimental.proxy_tensor import make_fx

import torch_fastlinalg as fl
from torch_fastlinalg._runtime import compile_cache
from torch_fastlinalg.bench import families


def spd(batch, n, device, dtype=torch.float32, seed=0):
    return families.make("wishart", batch, n, dtype, device, seed) + torch.eye(n, device=device)


def loss_of(ops):
    calls = [(op.calls[0], op.largest) for op in ops]

    def loss(A, kernels_only=False):
        B = A[(0,) * (A.dim() - 2)][:, :2].sin()
        results = [
            call(A[..., :n, :n], B[:n]) if kernels_only and n else call(A, B) for call, n in calls
        ]
        parts = [x for found in results for x in (found if isinstance(found, tuple) else [found])]
        return sum(x.real.cos().sum() for x in parts if x.is_floating_point() or x.is_complex())

    return loss


# geqrf has no derivative.
_DIFFERENTIABLE = [op for op in OPS if op.smooth or op.like_torch]
LOSSES = pytest.mark.parametrize("loss", [loss_of(_DIFFERENTIABLE[i::2]) for i in (0, 1)], ids="ab")


def value_and_gradient(function, A):
    A = A.detach().requires_grad_()
    value = function(A)
    return value.detach().clone(), torch.autograd.grad(value, A)[0].clone()


@LOSSES
def test_one_dynamic_graph_serves_all_sizes(plain, loss):
    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend=counter)
    for batch, n in ((3, 5), (4, 9), (2, 40)):
        A = spd(batch, n, plain, torch.float64)
        torch.testing.assert_close(value_and_gradient(compiled, A), value_and_gradient(loss, A))
    assert counter.frame_count == 1


@LOSSES
def test_compiled_transforms(plain, loss):
    def both(A):
        return torch.func.jvp(loss, (A,), (A.cos(),)), torch.func.vmap(torch.func.grad(loss))(A)

    A = spd(2, 4, plain, torch.float64)
    compiled = torch.compile(both, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(A), both(A))


@pytest.mark.parametrize("function", [fl.cholesky, fl.eigvalsh, fl.svdvals])
def test_compiled_code_raises(plain, function):
    compiled = torch.compile(lambda A: function(A), fullgraph=True)
    with pytest.raises(torch.linalg.LinAlgError, match="batch element 0"):
        compiled(torch.tensor([[[4.0, 6], [6, torch.nan]]], device=plain))


@LOSSES
def test_export(plain, loss, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, A):
            return loss(A)

    batch, n = torch.export.Dim("batch"), torch.export.Dim("n", min=4)
    program = torch.export.export(Model(), (spd(3, 5, plain),), dynamic_shapes=((batch, n, n),))
    torch.export.save(program, tmp_path / "model.pt2")
    A = spd(2, 7, plain)
    assert_same(torch.export.load(tmp_path / "model.pt2").module()(A), loss(A))


def test_every_thread_has_our_cache_key():
    with ThreadPoolExecutor() as pool:
        elsewhere = pool.submit(lambda: torch.compiler.config.cache_key_tag).result()
    assert "fastlinalg-" in elsewhere and elsewhere == torch.compiler.config.cache_key_tag


@pytest.fixture
def package(tmp_path):
    """A copy, and a way to edit it."""
    copy = shutil.copytree(Path(fl.__file__).parent, tmp_path / "torch_fastlinalg")

    def edit(file, old, new):
        assert old in (text := (copy / file).read_text())
        (copy / file).write_text(text.replace(old, new))

    return copy, edit


def test_only_what_is_traced_changes_the_cache_key(package):
    copy, edit = package
    before = compile_cache.tag(copy)
    for file in ("_ops/qr/cuda_plan.py", "_ops/qr/cpu.py", "bench/cases.py", "_override.py"):
        edit(file, "\ndef", "\n\ndef")
    assert compile_cache.tag(copy) == before
    edit("_ops/shared/ties.py", "QUIET = 16", "QUIET = 17")
    assert compile_cache.tag(copy) != before


def test_a_cached_backward_is_not_served_to_another_formula(package):
    copy, edit = package
    program = f"""
import sys; sys.path.insert(0, {str(copy.parent)!r})
import torch, torch_fastlinalg as fl
from torch._dynamo.utils import counters
A = torch.ones(1, 1, requires_grad=True)
torch.compile(lambda A: fl.cholesky(A))(A).backward(torch.ones(1, 1))
print(A.grad.item(), counters["aot_autograd"]["autograd_cache_hit"])
"""
    assert [run_python("-c", program).split() for _ in range(2)] == [["0.5", "0"], ["0.5", "1"]]
    edit(
        "_ops/cholesky/op.py",
        "else cholesky_backward(*ctx.saved_tensors, grad, ctx.upper, ctx.as_torch)",
        "else grad",
    )
    assert run_python("-c", program).split() == ["1.0", "0"]


@pytest.mark.parametrize(
    "function", [fl.cholesky, partial(fl.cholesky_ex, check_errors=True), fl.eigh]
)
def test_compiled_code_raises_though_it_drops_the_result(plain, function):
    def validated(A):
        function(A)
        return A.t()

    with pytest.raises(torch.linalg.LinAlgError):
        torch.compile(validated, fullgraph=True)(torch.full((2, 2), torch.nan, device=plain))


def test_a_compiled_backward_does_not_factor_again(native):
    A = spd(2, 4, native).requires_grad_()
    compiled = torch.compile(lambda A: fl.cholesky(A) * A, backend="aot_eager_decomp_partition")
    with counted_runs(native) as runs:
        compiled(A).sum().backward()
    assert len(runs) == 2


def test_compiled_gradient_of_a_complex_upper_factor(plain):
    def function(A):
        return fl.cholesky(A, upper=True).real.sum()

    A = spd(2, 4, plain, torch.complex64)
    compiled = torch.compile(function, fullgraph=True)
    torch.testing.assert_close(value_and_gradient(compiled, A), value_and_gradient(function, A))


@pytest.mark.parametrize("n", [3, 20, 100, 513, 2048])
@LOSSES
def test_graph_replay_on_new_input(cuda, loss, n):
    loss = partial(loss, kernels_only=True)
    replay = captured(lambda A: value_and_gradient(loss, A), spd(2, n, cuda))
    for seed in (1, 2):
        A = spd(2, n, cuda, seed=seed)
        assert_same(replay(A), value_and_gradient(loss, A))


@pytest.mark.parametrize("function", [fl.cholesky, fl.eigvalsh, fl.svdvals])
def test_a_captured_failure_leaves_nan(cuda, function):
    A = spd(2, 40, cuda)
    replay = captured(function, A)
    A[1, 3, 3] = torch.nan
    result = replay(A)
    assert result[0].isfinite().all() and result[1].isnan().all()


@pytest.mark.parametrize("n", [20, 513])
def test_reduce_overhead_records_a_graph(cuda, n):
    from torch._inductor.cudagraph_trees import get_manager

    counters.clear()
    compiled = torch.compile(
        lambda A: fl.eigh(A)[0] + fl.cholesky(A)[..., 0], mode="reduce-overhead"
    )
    for seed in range(4):
        A = spd(2, n, cuda, seed=seed)
        assert_same(compiled(A), fl.eigh(A)[0] + fl.cholesky(A)[..., 0])
    assert not counters["inductor"]["cudagraph_skips"]
    assert any(get_manager(0, create_if_none_exists=False).get_roots())


@LOSSES
def test_inductor_lets_our_ops_into_cuda_graphs(loss):
    def obstacle(function):
        graph = make_fx(lambda A: value_and_gradient(function, A), tracing_mode="fake")
        return inductor_utils.get_first_incompatible_cudagraph_node(graph(spd(2, 5, "cpu")))

    assert obstacle(loss) is None
    if torch.__version__ >= "2.14":
        assert "eigh" in obstacle(lambda A: torch.linalg.eigh(A)[0].sum()).name


@pytest.mark.parametrize("kept_out", [False, True])
def test_the_override_is_right_in_and_between_cuda_graphs(cuda, monkeypatch, kept_out):
    """From torch 2.14 on, Inductor keeps torch's eigh out of its graphs."""
    others = inductor_utils.FORBIDDEN_CUDAGRAPH_OPS - (eigh := {"aten._linalg_eigh.default"})
    monkeypatch.setattr(
        inductor_utils, "FORBIDDEN_CUDAGRAPH_OPS", others | eigh if kept_out else others
    )
    factor = 2 + 2 * kept_out  # Another graph for Inductor's cache.
    compiled = torch.compile(lambda A: torch.linalg.eigh(factor * A)[1] + 1, mode="reduce-overhead")
    with fl.override_torch():
        for seed in range(4):
            A = spd(2, 40, cuda, seed=seed)
            assert_same(compiled(A), fl.eigh(factor * A)[1] + 1)
