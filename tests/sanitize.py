"""Runs every kernel, in every dtype, under compute-sanitizer's four tools. Needs a GPU."""

import argparse
import os
import subprocess
import sys

import forced_plans
import torch
from support import DTYPES, GPUS, pretending

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families

TOOLS = ["memcheck", "racecheck", "initcheck", "synccheck"]


def matrices(n, dtype, device):
    """A dense one, a diagonal one and one with a bad pivot."""
    A = families.make("wishart", 3, n, dtype)
    A[1] = A[1].diag().diag()
    A[2, -1, -1] = -1e-3
    return A.to(device)


def eigh(A):
    assert not fl.eigh_ex(A).info.cpu().any()
    fl.eigvalsh(A)


def cholesky(A):
    for upper in (False, True):
        assert fl.cholesky_ex(A, upper=upper).info.tolist() == [0, 0, A.shape[-1]]
        fl.cholesky_jittered(A, jitter=10.0, max_tries=2, upper=upper)


def products(A):
    for X in (A, A.mT):
        for Y in (A, A.mT):
            torch.ops.fastlinalg._matmul(X, Y)
        for systems in (1, A.shape[-1]):
            fl.cholesky_solve(A[..., :systems], X)
            fl.solve_triangular(X, A[:, :systems], upper=True, left=False)


def every_kernel(device, dtypes):
    for dtype in dtypes:
        for n in (1, 2, 3, 4, 7, 13, 31, 70):
            A = matrices(n, dtype, device)
            eigh(A)
            cholesky(A)
            products(A)
            if 4 < n <= 32:
                with pretending(GPUS["h100"]._replace(multiprocessors=0)):
                    eigh(A)
        for n in (40, 60, 127, 131):
            cholesky(matrices(n, dtype, device))
        for kind in forced_plans.STAGES:
            with forced_plans.stages(kind) as n:
                eigh(matrices(n, dtype, device)[:2])
    with forced_plans.narrow_panels():
        cholesky(matrices(600, torch.float32, device))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", default=TOOLS, choices=TOOLS)
    parser.add_argument("--dtypes", nargs="+", default=[str(d).split(".")[1] for d in DTYPES])
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        return every_kernel("cuda", [getattr(torch, name) for name in options.dtypes])
    # Without torch's cache, every tensor is an allocation with bounds of its own.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    inside = [sys.executable, __file__, "--inside", "--dtypes", *options.dtypes]
    failed = False
    for tool in options.tools:
        # initcheck has to see torch's writes too.
        ours = [] if tool == "initcheck" else ["--kernel-name", "kns=_ZN2fl"]
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *ours, *inside]
        print(tool, flush=True)
        failed |= subprocess.run(command, env=environment).returncode != 0
    return failed


if __name__ == "__main__":
    sys.exit(main())
