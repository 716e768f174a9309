"""Functions over lists of matrices."""

import pytest
import torch
from support import assert_same, captured

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, tolerances


def ragged(device, sizes=(5, 40, 5, 1, 40, 12), seed=0):
    return [
        families.make("random", 1, n, torch.float32, device, seed + i)[0]
        for i, n in enumerate(sizes)
    ]


def test_results_come_in_order_and_fail_alone(device):
    matrices = ragged(device)
    matrices += [matrices[0].double(), matrices[2].expand(2, 3, 5, 5), matrices[0] * torch.nan]
    *results, failed = fl.foreach_eigh(matrices)
    for A, (w, V, info) in zip(matrices, results, strict=False):
        assert (V.shape, V.dtype, V.stride()[-2], info.shape) == (A.shape, A.dtype, 1, A.shape[:-2])
        assert tolerances.eigh(A, w, V) <= 1 and not info.any()
    assert failed.info == 1
    assert fl.foreach_eigh([]) == []


def loss(*matrices):
    return sum(result.eigenvalues.square().sum() / 2 for result in fl.foreach_eigh(matrices))


def test_gradients_eager_compiled_and_transformed(plain):
    matrices = tuple(A.double().requires_grad_() for A in ragged(plain))
    for function in (loss, torch.compile(loss, fullgraph=True, backend="aot_eager")):
        torch.testing.assert_close(torch.autograd.grad(function(*matrices), matrices), matrices)
    torch.testing.assert_close(torch.func.grad(loss)(*matrices), matrices[0])


def test_overlapping_groups_replay_in_a_graph(cuda):
    sizes = (900, 20, 1100, 900, 200, 3, 40, *[1024] * 16)  # The last group fills the GPU.
    replay = captured(lambda *matrices: fl.foreach_eigh(matrices), *ragged(cuda, sizes))
    new = ragged(cuda, sizes, seed=10)
    assert_same(replay(*new), fl.foreach_eigh(new))


def test_side_streams_do_not_pile_up_cached_memory(cuda):
    matrices = ragged(cuda, (900, 1000, 1100))

    def reserved_after(calls):
        for _ in range(calls):
            fl.foreach_eigh(matrices)
            torch.cuda.synchronize()
        return torch.cuda.memory_reserved()

    assert reserved_after(3) == reserved_after(12)


def test_powers_of_a_generator_of_mixed_sizes(device):
    matrices = [A @ A.T for A in ragged(device)]
    matrices[2] = matrices[2].expand(2, 5, 5)
    for p in (-0.25, [-0.5, -0.25, -0.5, 2, -0.5, 1]):
        found = fl.spectral.foreach_power(iter(matrices), p, eps=0.01, relative=True)
        for i, (F, A) in enumerate(zip(found, matrices, strict=True)):
            power = p[i] if isinstance(p, list) else p
            torch.testing.assert_close(F, fl.spectral.power(A, power, eps=0.01, relative=True))
    assert len(fl.foreach_eigh(iter(matrices))) == len(matrices)


def test_gradients_of_powers(plain):
    matrices = tuple(A.double().requires_grad_() for A in ragged(plain))

    def traces(*matrices):
        return sum(F.trace() for F in fl.spectral.foreach_power(matrices, 2)) / 2

    for function in (traces, torch.compile(traces, fullgraph=True, backend="aot_eager")):
        torch.testing.assert_close(torch.autograd.grad(function(*matrices), matrices), matrices)


@pytest.mark.parametrize(
    "function", [fl.qr, fl.svdvals, torch.linalg.qr, lambda A: (A @ A.mT, A.sum((-2, -1)))]
)
def test_any_function(device, function):
    shapes = [(5, 3), (3, 5), (2, 1, 5, 3), (40, 34), (0, 5, 3), (5, 3)]
    matrices = [torch.randn(shape, device=device) for shape in shapes]
    for found, A in zip(fl.foreach(function, iter(matrices)), matrices, strict=True):
        assert type(found) is type(function(A))
        torch.testing.assert_close(found, function(A))


@pytest.mark.parametrize(
    ("function", "message"), [(torch.sum, "keep the batch dimension"), (list, "tuple of them")]
)
def test_a_function_that_does_not_batch(function, message):
    with pytest.raises(RuntimeError, match=f"foreach: .*{message}"):
        fl.foreach(function, [torch.eye(2)])
