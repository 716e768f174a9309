"""Times torch's own calls with and without `override_torch()`, over dtypes and shapes, eagerly."""

import argparse
import csv
import itertools
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, linalg

import torch_fastlinalg as fl
from torch_fastlinalg.bench.timing import Work, eager_milliseconds

DTYPES = "float32", "float64", "complex64", "complex128"
_SMALL = "1x8 1024x8 1x32"
_USUAL = f"{_SMALL} 1x64 16x64 1x128 1x256 4x256 1x512 1x1024"
_LARGE = f"{_USUAL} 1x2048 1x4096"
_OBLONG = "1x2000x40 1x4096x256 1x128x512"
_THIN = "1x100x10 1x250x32 1x1000x4 1x16x400 16x500x16"


class Call(NamedTuple):
    function: Callable[..., Any]
    operands: Callable[[Tensor], list[Tensor]]  # From a Gaussian matrix.
    shapes: str  # BATCHxN or BATCHxMxN.


def _definite(A: Tensor) -> list[Tensor]:
    return [A @ A.mH + torch.eye(A.shape[-1], device=A.device)]


def _alone(A: Tensor) -> list[Tensor]:
    return [A]


def _factor(A: Tensor) -> list[Tensor]:
    return [fl.cholesky(*_definite(A))]


def _solves(name: str, function: Callable[..., Any], operands: Any, shapes: str) -> dict[str, Call]:
    """With one right-hand side, and with as many as the matrix has columns."""
    return {
        name: Call(function, lambda A: [*operands(A), torch.randn_like(A[..., :1])], shapes),
        f"{name}, n vectors": Call(function, lambda A: [*operands(A), torch.randn_like(A)], shapes),
    }


# Vectors enter as magnitudes, because torch refuses a loss that reads their phase.
CALLS = {
    "eigh": Call(lambda A: [x.abs() for x in linalg.eigh(A)], _definite, _USUAL),
    "eigvalsh": Call(linalg.eigvalsh, _definite, _USUAL),
    "cholesky": Call(linalg.cholesky, _definite, _LARGE),
    "cholesky_inverse": Call(torch.cholesky_inverse, _factor, _LARGE),
    **_solves("cholesky_solve", lambda L, B: torch.cholesky_solve(B, L), _factor, _LARGE),
    **_solves(
        "solve_triangular", lambda L, B: linalg.solve_triangular(L, B, upper=False), _factor, _LARGE
    ),
    "lu": Call(lambda A: linalg.lu(A)[1:], _alone, f"{_LARGE} {_OBLONG}"),
    "lu_factor": Call(lambda A: linalg.lu_factor(A)[0], _alone, _LARGE),
    **_solves("lu_solve", linalg.lu_solve, fl.lu_factor, _LARGE),
    **_solves("solve", linalg.solve, _alone, _LARGE),
    "inv": Call(linalg.inv, _alone, _LARGE),
    "det": Call(linalg.det, _alone, _USUAL),
    "slogdet": Call(lambda A: linalg.slogdet(A)[1], _alone, _LARGE),
    "qr": Call(linalg.qr, _alone, f"{_USUAL} 1x2048 {_OBLONG} {_THIN}"),
    "svd": Call(lambda A: [x.abs() for x in linalg.svd(A, False)], _alone, f"{_USUAL} {_OBLONG}"),
    "svdvals": Call(linalg.svdvals, _alone, f"{_USUAL} {_OBLONG}"),
    **_solves(
        "lstsq",
        lambda A, B: linalg.lstsq(A, B)[0],
        _alone,
        f"{_SMALL} 1x128 1x512 {_OBLONG} {_THIN}",
    ),
    "pinv": Call(linalg.pinv, _alone, f"{_SMALL} 1x128 1x2000x40 {_THIN}"),
    "matrix_exp": Call(linalg.matrix_exp, _alone, f"{_USUAL} 1x2048"),
    "eig": Call(lambda A: [x.abs() for x in linalg.eig(A)], _alone, "1x8 16x8 1x32"),
}


def work(call: Call, dtype: str, shape: str, backward: bool) -> Work:
    batch, *rows, n = map(int, shape.split("x"))
    A = torch.randn(batch, sum(rows) or n, n, dtype=getattr(torch, dtype), device="cuda")
    operands = [x.detach() for x in call.operands(A.squeeze(0) / n**0.5)]
    if not backward:
        return lambda: call.function(*operands)
    leaves = [x.requires_grad_() for x in operands if x.dtype is A.dtype]
    with fl.override_torch():
        results = call.function(*operands)
    seeds = [torch.randn_like(x) for x in ([results] if torch.is_tensor(results) else results)]
    return lambda: torch.autograd.grad(call.function(*operands), leaves, seeds)


def measure(step: Work) -> list[float]:
    """Ours and torch's, in ms. A close race gets more turns, if they are short."""
    works: list[tuple[Work, Any]] = [(step, fl.override_torch), (step, nullcontext)]
    for turns, clear in ((1, 1.5), (3, 1.15), (9, 0)):
        ours, theirs = eager_milliseconds(works, turns, seconds=0.003)
        if theirs > clear * ours or ours * turns > 8:
            break
    return [ours, theirs]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.override", description=__doc__)
    parser.add_argument("csv", type=Path, help="where the times go")
    parser.add_argument("--call", nargs="+", default=list(CALLS), choices=CALLS)
    parser.add_argument("--dtype", nargs="+", default=DTYPES, choices=DTYPES)
    options = parser.parse_args()
    torch.manual_seed(0)
    with options.csv.open("w", buffering=1) as file:
        out = csv.writer(file, lineterminator="\n")
        out.writerow(["call", "dtype", "shape", "backward", "ours_ms", "torch_ms"])
        for name, dtype, backward in itertools.product(options.call, options.dtype, (0, 1)):
            for shape in CALLS[name].shapes.split():
                times = measure(work(CALLS[name], dtype, shape, bool(backward)))
                out.writerow([name, dtype, shape, backward, *(f"{x:.3g}" for x in times)])


if __name__ == "__main__":
    main()
