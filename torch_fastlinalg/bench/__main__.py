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

from . import families, report, timing
from .contest import Contest
from .contests import CONTESTS
from .suites import SUITES, Row


def _shape(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"expected BATCHxN, such as 640x512, got {text!r}")
    return int(match[1]), int(match[2])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m torch_fastlinalg.bench", description=__doc__)
    add = parser.add_argument
    dtypes = ("float32", "float64", "complex64", "complex128")
    add("--suite", nargs="+", default=[], choices=SUITES, help="default: targets")
    add("--shape", nargs="+", default=[], type=_shape, metavar="BATCHxN", help="your own shapes")
    add("--op", default="eigh", choices=CONTESTS, help="for --shape (default: eigh)")
    add("--dtype", default="float32", choices=dtypes, help="for --shape (default: float32)")
    add("--family", choices=families.EIGH | families.CHOLESKY, help="for --shape")
    add("--systems", default=1, type=int, help="right-hand sides, for --shape (default: 1)")
    add("--eager", action="store_true", help="for --shape: time plain calls, not graph replays")
    add("--kernels", action="store_true", help="split our time by kernel")
    add("--host", action="store_true", help="also time the host side of an eager call")
    add("--json", type=Path, metavar="FILE", help="write the results")
    add("--plot", type=Path, metavar="FILE", help="draw the ratios (needs matplotlib)")
    return parser


def _contest(row: Row) -> Contest:
    A = families.make(row.family, row.batch, row.n, row.torch_dtype, "cuda")
    torch.manual_seed(0)
    return CONTESTS[row.op](A, row.systems)


def _by_kernel(row: Row) -> dict[str, float]:
    contest = _contest(row)
    with contest.setting():
        contest.ours()
        return timing.by_kernel(contest.ours)


def measure(row: Row) -> report.Result:
    contest = _contest(row)
    with contest.setting():
        results = contest.ours()
    error = contest.error(results)
    del results
    if row.eager:
        works: list[tuple[timing.Work, Any]] = [
            (contest.ours, contest.setting),
            *((p.work, nullcontext) for p in contest.peers.values()),
        ]
        ours, *times = timing.eager_milliseconds(works)
        peers = dict(zip(contest.peers, times, strict=True))
    else:
        with contest.setting():
            ours = timing.milliseconds(contest.ours, capturable=True)
        peers = {name: timing.milliseconds(*peer) for name, peer in contest.peers.items()}
    fastest = min(peers, key=peers.__getitem__)
    return report.Result(row, ours, fastest, peers[fastest], error, {})


def _host_times() -> str:
    A = families.make("wishart", 8, 8, torch.float32, "cuda")
    ours = timing.host_microseconds(lambda: fl.cholesky_ex(A))
    theirs = timing.host_microseconds(lambda: torch.linalg.cholesky_ex(A))
    return f"Host time of an eager cholesky_ex: {ours:.1f} µs; torch: {theirs:.1f} µs"


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    for path in (options.json, options.plot):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    if options.plot and not importlib.util.find_spec("matplotlib"):
        parser.error("--plot needs matplotlib")
    if not torch.cuda.is_available():
        parser.error("the benchmark needs a CUDA GPU")
    family = options.family or ("random" if options.op.startswith("eig") else "wishart")
    rows = [row for suite in options.suite for row in SUITES[suite]]
    eager = options.eager or options.op in ("cholesky_raising", "normal_log_prob", "exact_gp")
    rows += [
        Row(options.op, options.dtype, batch, n, family, None, options.systems, eager)
        for batch, n in options.shape
    ]
    rows = rows or SUITES["targets"]

    results = []
    for number, row in enumerate(rows, 1):
        print(f"[{number}/{len(rows)}] {row}", end="", file=sys.stderr, flush=True)
        results.append(measure(row))
        print(f": {results[-1].ratio:.2f}×", file=sys.stderr)
    # The profiler leaves every later launch slower on the host, so it runs after all timing.
    host = _host_times() if options.host else ""
    for result in results if options.kernels else ():
        result.kernels_ms = _by_kernel(result.row)

    machine = f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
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
    sys.exit(main())
