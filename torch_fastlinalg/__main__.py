"""Says what runs on this machine, and tries eigh and Cholesky: eager, compiled and backward."""

import argparse
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import torch_fastlinalg as fl

from ._runtime.target import cpu_target, gpu_of, unsupported_reasons
from .bench import families, tolerances


def _milliseconds(function: Callable[[Tensor], Any], A: Tensor) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        function(A)
        if A.is_cuda:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


def _show(name: str, A: Tensor, ours: Any, theirs: Any, tolerance: Any) -> bool:
    """Both functions return a tuple, whose first tensor the loss reads."""

    def gradient(function: Any) -> Callable[[Tensor], Tensor]:
        def step(A: Tensor) -> Tensor:
            A = A.detach().requires_grad_()
            return torch.autograd.grad(function(A)[0].sin().sum(), A)[0]

        return step

    print(f"\n{name} of {tuple(A.shape)} {A.dtype} on {A.device}\n{fl.explain(name, A)}\n")
    print(
        f"{'':9}{'forward':>12}{'+ backward':>13}{'residual / tolerance':>22}{'gradient error':>16}"
    )
    exact = gradient(theirs)(A.double())
    accurate = True
    variants = {"eager": ours, "compiled": torch.compile(ours, fullgraph=True), "torch": theirs}
    for label, function in variants.items():
        residual = tolerance(A, *function(A))
        error = float((gradient(function)(A) - exact).norm() / exact.norm())
        forward, both = _milliseconds(function, A), _milliseconds(gradient(function), A)
        print(f"{label:9}{forward:9.3f} ms{both:10.3f} ms{residual:22.2f}{error:16.1e}")
        accurate &= label == "torch" or residual <= 1
    return accurate


def _built() -> str:
    cuda = "NO CUDA KERNELS"
    if importlib.util.find_spec("_fastlinalg_cuda"):
        cuda = f"CUDA kernels {importlib.import_module('_fastlinalg_cuda').BUILD}"
    return f"{cuda}; {'CPU' if importlib.util.find_spec('_fastlinalg_cpu') else 'no CPU'} kernels"


def _report(A: Tensor) -> str:
    """What was built, the device, and what runs there."""
    gpu, cpu = gpu_of(A), cpu_target()
    device = torch.cuda.get_device_name() if A.is_cuda else "the CPU; torch sees no NVIDIA GPU"
    runs = "ATen, with no gain in speed"
    if gpu:
        extras = ", warpgroups" * gpu.warpgroups
        runs = f"our kernels, on {gpu.multiprocessors} multiprocessors{extras}"
    elif cpu and A.is_cpu:
        runs = f"our kernels up to 32x32, in {8 * cpu.vector_bytes}-bit vectors; above, LAPACK"
    return (
        f"torch_fastlinalg {fl.__version__} on torch {torch.__version__}\n"
        f"built:   {_built()}\n"
        f"device:  {device}\n"
        f"runs:    {runs}. {unsupported_reasons.get(A.device, '')}"
    )


def main() -> int:
    argparse.ArgumentParser("python -m torch_fastlinalg", description=__doc__).parse_args()
    device, batch = ("cuda", 4096) if torch.cuda.is_available() else ("cpu", 256)
    A = families.make("wishart", batch, 32, torch.float32, device)
    print(_report(A))
    accurate = _show("eigh", A, lambda X: fl.eigh_ex(X)[:2], torch.linalg.eigh, tolerances.eigh)
    accurate &= _show(
        "cholesky",
        A,
        lambda X: fl.cholesky_ex(X)[:1],
        lambda X: torch.linalg.cholesky_ex(X)[:1],
        tolerances.cholesky,
    )
    return int(not accurate)


if __name__ == "__main__":
    sys.exit(main())
