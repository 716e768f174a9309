"""Times torch_fastlinalg beside cuSOLVER and torch on this GPU, and checks its accuracy."""

import argparse
import importlib.util
import json
import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

import torch_fastlinalg as fl

from . import families, general, lu, rectangular, report, timing
from .case import Case
from .cases import CASES
from .row import Row

_Suites = dict[str, list[Row]]
# Their matrices need not be Hermitian.
_GENERAL = {*rectangular.CASES, *lu.CASES, *general.CASES}
_ALWAYS_EAGER = ("cholesky_raising", "normal_log_prob", "exact_gp", "qr_refresh", "kalman_update")


def _shape(text: str) -> tuple[int, int, int]:
    """The batch, the rows if they are given, and the columns."""
    if not (match := re.fullmatch(r"([1-9]\d*)(?:x([1-9]\d*))?x([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"expected BATCHxN or BATCHxMxN, got {text!r}")
    return int(match[1]), int(match[2] or 0), int(match[3])


def _parser(suites: _Suites) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m torch_fastlinalg.bench", description=__doc__)
    add = parser.add_argument
    dtypes = ("float32", "float64", "complex64", "complex128")
    parser.set_defaults(suite=[])
    if suites:
        add("--suite", nargs="+", default=[], choices=suites, help="default: the first")
    add("--shape", nargs="+", default=[], type=_shape, metavar="BATCHx[Mx]N", help="your own")
    add("--op", default="eigh", choices=CASES, help="for --shape (default: eigh)")
    add("--dtype", default="float32", choices=dtypes, help="for --shape (default: float32)")
    add(
        "--family", choices=sorted({*families.HERMITIAN, *families.RECTANGULAR}), help="for --shape"
    )
    add(
        "--nrhs",
        default=1,
        type=int,
        help="right-hand sides, for --shape (default: 1)",
    )
    add("--eager", action="store_true", help="for --shape: time plain calls, not graph replays")
    add("--cpu", action="store_true", help="for --shape: on the CPU")
    add("--kernels", action="store_true", help="split our time by kernel")
    add("--host", action="store_true", help="also time the host side of an eager call")
    add("--json", type=Path, metavar="FILE", help="write the results")
    add("--plot", type=Path, metavar="FILE", help="draw the ratios (needs matplotlib)")
    return parser


def _case(row: Row) -> Case:
    if row.op in _GENERAL:
        shape = row.batch, row.rows or row.n, row.n
        A = families.rectangular(row.family, shape, row.torch_dtype, row.device)
    else:
        A = families.make(row.family, row.batch, row.n, row.torch_dtype, row.device)
    torch.manual_seed(0)
    return CASES[row.op](A, row.nrhs)


def _by_kernel(row: Row) -> dict[str, float]:
    case = _case(row)
    with case.setting():
        case.ours()
        return timing.by_kernel(case.ours)


def measure(row: Row) -> report.Result:
    case = _case(row)
    with case.setting():
        results = case.ours()
    error = case.error(results)
    del results
    if row.eager:
        works: list[tuple[timing.Work, Any]] = [
            (case.ours, case.setting),
            *((p.work, nullcontext) for p in case.baselines.values()),
        ]
        ours, *times = timing.eager_milliseconds(works)
        baselines = dict(zip(case.baselines, times, strict=True))
    else:
        with case.setting():
            ours = timing.milliseconds(case.ours, capturable=True)
        baselines = {
            name: timing.milliseconds(*baseline[:2]) for name, baseline in case.baselines.items()
        }
    baselines = {name: time / case.baselines[name].share for name, time in baselines.items()}
    return report.Result(row, ours, baselines, error, {})


def _host_times() -> str:
    A = families.make("wishart", 8, 8, torch.float32, "cuda")
    ours = timing.host_microseconds(lambda: fl.cholesky_ex(A))
    theirs = timing.host_microseconds(lambda: torch.linalg.cholesky_ex(A))
    return f"Host time of an eager cholesky_ex: {ours:.1f} µs; torch: {theirs:.1f} µs"


def _rows(
    parser: argparse.ArgumentParser, options: argparse.Namespace, suites: _Suites
) -> list[Row]:
    op, any_shape = options.op, options.op in _GENERAL
    default = "gaussian" if any_shape else "random" if op.startswith("eig") else "wishart"
    family = options.family or default
    if family not in (families.RECTANGULAR if any_shape else families.HERMITIAN):
        parser.error(f"{op} has no family {family}")
    if not any_shape and any(m not in (0, n) for _, m, n in options.shape):
        parser.error(f"{op} needs square matrices")
    eager = options.eager or options.cpu or op in _ALWAYS_EAGER
    device = "cpu" if options.cpu else "cuda"
    rows = [row for suite in options.suite for row in suites[suite]]
    rows += [
        Row(op, options.dtype, batch, n, family, options.nrhs, eager, m, device)
        for batch, m, n in options.shape
    ]
    if not (rows or suites):
        parser.error("give a --shape, such as 4096x32")
    return rows or next(iter(suites.values()))


def main(suites: _Suites) -> int:
    parser = _parser(suites)
    options = parser.parse_args()
    for path in (options.json, options.plot):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    if options.plot and not importlib.util.find_spec("matplotlib"):
        parser.error("--plot needs matplotlib")
    rows = _rows(parser, options, suites)
    on_gpu = options.host or any(row.device == "cuda" for row in rows)
    if on_gpu and not torch.cuda.is_available():
        parser.error("the benchmark needs a CUDA GPU, except with --cpu")

    results = []
    for number, row in enumerate(rows, 1):
        print(f"[{number}/{len(rows)}] {row}", end="", file=sys.stderr, flush=True)
        results.append(measure(row))
        print(f": {results[-1].ratio:.2f}×", file=sys.stderr)
    # The profiler leaves every later launch slower on the host, so it runs after all timing.
    host = _host_times() if options.host else ""
    for result in results if options.kernels else ():
        result.kernels_ms = _by_kernel(result.row)

    machine = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    machine += f", torch {torch.__version__}"
    print(f"{machine}\n\n{report.table(results)}")
    for result in results:
        if result.kernels_ms:
            parts = ", ".join(f"{name} {ms:.3g}" for name, ms in result.kernels_ms.items())
            print(f"{result.row}, ms: {parts}")
    if host:
        print(host)
    if options.json:
        document = {"machine": machine, "results": [result.as_json() for result in results]}
        options.json.write_text(json.dumps(document, indent=1))
    if options.plot:
        report.plot(results, machine, options.plot)
    return int(any(not result.error <= 1 for result in results))


if __name__ == "__main__":
    sys.exit(main({}))
