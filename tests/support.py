"""Helpers that several test files share."""

import contextlib
import dataclasses
import gc
import os
import subprocess
import sys
from unittest import mock

import torch

from torch_fastlinalg._runtime.registry import forget_plans
from torch_fastlinalg._runtime.target import CudaTarget, Gpu, target_of, targets
from torch_fastlinalg._runtime.torch_private import empty_on_cpu
from torch_fastlinalg.bench import families

# At Python's default, walking torch's objects takes a quarter of the time of many tests.
gc.set_threshold(50_000)

DTYPES = [torch.float32, torch.float64, torch.complex64, torch.complex128]

GPUS = {
    "h100": Gpu(132, 232448, True, 90),
    "a100": Gpu(108, 166912, False, 80),
    "consumer": Gpu(46, 101376, False, 86),
}


def name(value):
    return str(value).removeprefix("torch.")


@contextlib.contextmanager
def retargeted(device, target):
    forget_plans()
    try:
        with mock.patch.dict(targets, {device: target}):
            yield
    finally:
        forget_plans()


def _zero(*_):
    return 0


def emulated(gpu):
    """Sends CPU tensors to the emulated kernels."""
    import _emulator_controls
    import _emulator_kernels

    _emulator_controls.set_device(*gpu)
    _emulator_controls.seed(0)
    return retargeted(
        torch.device("cpu"), CudaTarget(_emulator_kernels, 0, _zero, _zero, empty_on_cpu, gpu)
    )


def is_native(device):
    return target_of(torch.empty(0, device=device)) is not None


def changed_target(device, **changes):
    probe = torch.empty(0, device=device)
    return retargeted(probe.device, dataclasses.replace(target_of(probe), **changes))


def pretending(gpu):
    """Plans for `gpu` on the real one, as far as that has the resources."""
    real = target_of(torch.empty(0, device="cuda")).gpu
    possible = Gpu(*map(min, gpu[:3], real[:3]), gpu.capability)
    return changed_target("cuda", gpu=possible)


@contextlib.contextmanager
def counted_runs(device):
    """Gives a list that gains an entry whenever one of our ops runs its kernels."""
    runs, stream = [], target_of(torch.empty(0, device=device)).current_stream
    with changed_target(device, current_stream=lambda index: runs.append(index) or stream(index)):
        yield runs


def every_rectangle(shape, dtype, device, each=1, share=1):
    """Of each family. The emulator gets a share of them, which depends on the dtype and shape."""
    kinds = list(families.RECTANGULAR)
    if device != "cuda":
        kinds = kinds[(DTYPES.index(dtype) + sum(shape)) % share :: share]
    return torch.cat([families.rectangular(f, (each, *shape), dtype, device) for f in kinds])


def poison(A, upper):
    """A with NaN in the triangle that an op on the `upper` or lower one must not read."""
    ones = torch.ones_like(A, dtype=torch.bool)
    return A.masked_fill(ones.tril(-1) if upper else ones.triu(1), torch.nan)


def layouts(A):
    """The same values under different strides, alignments and lazy flags."""
    m, n = A.shape[-2:]
    yield A.mT.contiguous().mT
    yield A.new_empty(len(A), 2 * m, 3 * n)[:, ::2, ::3].copy_(A)
    yield A.new_empty(A.numel() + 1)[1:].view(A.shape).copy_(A)
    yield A.permute(1, 2, 0).contiguous().permute(2, 0, 1)
    yield torch._neg_view(-A)
    if A.is_complex():
        yield A.conj().resolve_conj().conj()


def gaussian_terms(A, B, lib=torch.linalg):
    """What `inv_quad_logdet` gives, from the factor and the solve of `lib`."""
    L = lib.cholesky(A)
    Z = lib.solve_triangular(L, B, upper=False)
    return Z.abs().square().sum(-2), 2 * L.diagonal(dim1=-2, dim2=-1).real.log().sum(-1)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def captured(function, *inputs):
    """Records `function` in a CUDA graph. Returns a function that replays it on new inputs."""
    static = [x.clone() for x in inputs]
    function(*static)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = function(*static)

    def replay(*new):
        for old, x in zip(static, new, strict=True):
            old.copy_(x)
        graph.replay()
        return outputs

    return replay


def run_python(*arguments):
    """Runs a new interpreter with this one's import path, and returns what it printed."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()
