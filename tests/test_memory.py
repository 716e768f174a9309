"""Workspace bounds, leaks, and running out of memory."""

import itertools

import pytest
import torch
from support import DTYPES, GPUS, assert_same, captured, emulated, name

import torch_fastlinalg as fl
from torch_fastlinalg.bench import baselines, families

MIB = 2**20


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("gpu", GPUS)
def test_plans_keep_to_the_bounds(gpu, dtype):
    sizes = (32, 33, 129, 145, 193, 257, 513, 4097, 8192, 32768)
    for batch, n in itertools.product((1, 7, 130, 1000, 6400, 10**6), sizes):
        size = batch * n * n * dtype.itemsize
        if size > 2**40:
            continue
        A = torch.empty((), dtype=dtype).expand(batch, n, n)
        with emulated(GPUS[gpu]):
            eigh, cholesky = (fl.explain(op, A).workspace_bytes for op in ("eigh", "cholesky"))
        assert eigh <= (4 * size + 64 * MIB) * (n > 32)
        assert cholesky <= (1.25 * size + 64 * MIB) * (n > 32)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("gpu", GPUS)
def test_plans_of_qr_and_the_svd_keep_to_the_bounds(gpu, dtype):
    shapes = [(5, 5), (17, 17), (129, 129), (513, 513), (4097, 4097), (2**18, 128), (40, 9000)]
    shapes += [(129, 33), (1024, 1)]
    for batch, shape in itertools.product((1, 7, 6400, 10**6), shapes):
        A = torch.empty((), dtype=dtype).expand(batch, *shape)
        if A.nbytes > 2**36:
            continue
        with emulated(GPUS[gpu]):
            for op, factor in {"qr": 4, "svd": 24, "polar": 26, "lstsq": 27, "pinv": 28}.items():
                assert fl.explain(op, A).workspace_bytes <= factor * A.nbytes + 64 * MIB, A.shape


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize(("batch", "n"), [(2**17, 64), (2048, 512), (32, 4096)])
def test_a_huge_batch_of_svds_needs_little_beside_its_results(batch, n, dtype):
    A = torch.empty((), dtype=dtype).expand(batch, n, n)
    with emulated(GPUS["h100"]):
        assert fl.explain("svd", A).workspace_bytes <= 4 * A.nbytes


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("gpu", GPUS)
def test_plans_of_lu_keep_to_the_bounds(gpu, dtype):
    shapes = [(33, 33), (129, 129), (257, 257), (4097, 4097), (2**18, 5), (40, 9000), (1024, 1)]
    for batch, (rows, columns) in itertools.product((1, 7, 6400), shapes):
        A = torch.empty((), dtype=dtype).expand(batch, rows, columns)
        padded = batch * rows * (columns + -columns % 32) * dtype.itemsize
        ops = {"lu_factor": 1.25} | (
            {"solve": 1.25, "inv": 2.25, "matrix_exp": 4.25} if rows == columns else {}
        )
        with emulated(GPUS[gpu]):
            for op, factor in ops.items():
                assert fl.explain(op, A).workspace_bytes <= factor * padded + 64 * MIB, A.shape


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


def peak_bytes(device, function):
    """The most memory in use while the function runs, beyond what was before."""
    function()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profiler:
        function()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(e.nbytes() for e in events if e.name() == "[memory]"))


@pytest.mark.parametrize("shapes", [((), (80,)), ((2,), (40, 2)), ((2, 1), (2, 40))])
@pytest.mark.parametrize(
    "function",
    [
        lambda A, B: fl.cholesky_solve(B, A),
        lambda A, B: fl.solve_triangular(A, B, upper=False),
        lambda A, B: fl.inv_quad_logdet(A, B).inv_quad,
        fl.matmul,
    ],
    ids=["cholesky_solve", "solve_triangular", "inv_quad_logdet", "matmul"],
)
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_shared_matrix_is_never_expanded(device, function, shapes, create_graph):
    A = torch.eye(128, device=device).repeat(*shapes[0], 1, 1).requires_grad_()
    B = torch.randn(*shapes[1], 128, 1, device=device, requires_grad=True)

    def step():
        torch.autograd.grad(function(A, B).sum(), (A, B), create_graph=create_graph)

    assert peak_bytes(device, step) < 0.6 * 80 * 128 * 128 * 4


def test_the_inverse_needs_no_second_matrix(native):
    L = torch.eye(2000 if native == "cuda" else 200, device=native)
    assert peak_bytes(native, lambda: fl.cholesky_inverse(L)) < 1.1 * L.nbytes


@pytest.mark.parametrize(("batch", "n"), [(100_000, 3), (4096, 32), (64, 256), (1, 2048)])
def test_a_spectral_step_needs_no_more_than_the_textbook(cuda, batch, n):
    A = families.make("wishart", batch, n, torch.float32, cuda).requires_grad_()

    def step(power):
        return peak_bytes(cuda, lambda: torch.autograd.grad(power(A, -0.25), A, A.detach()))

    assert step(fl.spectral.power) <= step(baselines.power)
