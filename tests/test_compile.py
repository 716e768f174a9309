"""The ops under opcheck, torch.compile, torch.export and CUDA graphs."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from support import assert_same, captured, counted_runs, name
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters
from torch._inductor import utils as inductor_utils
from torch.fx.experimental.proxy_tensor import make_fx

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families

ARGUMENTS = {
    "eigh": lambda A: (A, "U"),
    "eigh_ex": lambda A: (A, "L", "auto", 0.0, -2),
    "eigvalsh": lambda A: (A,),
    "cholesky": lambda A: (A, True),
    "cholesky_ex": lambda A: (A,),
    "cholesky_jittered": lambda A: (A,),
    "cholesky_solve": lambda A: (A.detach()[0, :, :2].clone().requires_grad_(), A),
    "cholesky_inverse": lambda A: (A,),
    "inv_quad_logdet": lambda A: (A, A.detach()[0, :, :2].clone().requires_grad_()),
    "matmul": lambda A: (A, A.detach()[0, :, :2].clone().requires_grad_()),
    "_matrix_function": lambda A: (A, "auto", "power", -0.5, 0.1, False, None, None),
    "solve_triangular": lambda A: (A, A.detach()[0, :2].clone().requires_grad_(), True, False),
    "qr": lambda A: (A.detach()[..., :3].clone().requires_grad_(),),
    "geqrf": lambda A: (A.detach(),),
    "svd": lambda A: (A.detach()[:, :3].clone().requires_grad_(),),
    "svd_ex": lambda A: (A, False),
    "svdvals": lambda A: (A,),
    "polar": lambda A: (A,),
    "cholesky_update": lambda A: (A, A.detach()[0, :, :2].clone().requires_grad_()),
    "cholesky_pivoted": lambda A: (A, 3),
}


def spd(batch, n, device, dtype=torch.float32, seed=0):
    return families.make("wishart", batch, n, dtype, device, seed) + torch.eye(n, device=device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("op", ARGUMENTS)
def test_opcheck(plain, op, dtype):
    arguments = ARGUMENTS[op](spd(2, 4, plain, dtype).requires_grad_())
    results = torch.library.opcheck(getattr(torch.ops.fastlinalg, op).default, arguments)
    assert set(results.values()) == {"SUCCESS"}


def loss(A):
    w, V = fl.eigh(A)
    L, _ = fl.cholesky_ex(A)
    solved = fl.cholesky_solve(A.cos(), fl.cholesky_jittered(A).L)
    misfit, logdet, _ = fl.inv_quad_logdet(A, fl.matmul(A, fl.cholesky_inverse(L)))
    solved = solved + fl.spectral.log(A) + (misfit + logdet[..., None])[..., None] / 100
    return (w.log() + V[..., -1] ** 4 + fl.eigvalsh(A)).sum() + L.sin().sum() + solved.sum()


def other_loss(A):
    B = A[..., 1:].sin()
    updated = fl.cholesky_update(A, B[..., :2]).L
    results = [*fl.qr(B), *fl.svd(B, False), *fl.polar(A)[:2], fl.svdvals(B), updated]
    results += [*fl.eigh(A, subset_by_index=(-2, None)), fl.cholesky_pivoted(A, 2).L]
    return sum(x.cos().sum() for x in results)


LOSSES = pytest.mark.parametrize("loss", [loss, other_loss])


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


def test_the_compile_cache_knows_our_formulas():
    with ThreadPoolExecutor() as pool:
        elsewhere = pool.submit(lambda: torch.compiler.config.cache_key_tag).result()
    assert "fastlinalg-" in elsewhere and elsewhere == torch.compiler.config.cache_key_tag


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
