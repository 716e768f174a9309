"""Writes the manual's tables from the measurements in benchmarks/results."""

import csv
import json
import re
import statistics
from pathlib import Path
from typing import Any

from torch_fastlinalg.bench.row import Row

from .manual import TABLES

_ROOT = Path(__file__).parent.parent
PAGES = [_ROOT / "README.md", _ROOT / "docs/performance.md"]
_Results = dict[Row, dict[str, Any]]


def _figure(x: float, digits: int = 2) -> str:
    return f"{float(f'{x:.{digits}g}'):,g}"


def _shape(row: Row) -> str:
    return f"{row.batch}×{row.rows or row.n}×{row.n}"


def _by_row(rows: list[Row], results: _Results) -> list[list[str]]:
    lines = [
        ["Op", "Shape", "Ours, ms", "Fastest baseline", "Times faster", "Than torch's default"]
    ]
    lines.append(["---", "---", "--:", "---", "--:", "--:"])
    for row in rows:
        found = results[row]
        ours, default = found["ours_ms"], found["baselines_ms"].get("torch")
        op = row.op if row.dtype == "float32" else f"{row.op}, {row.dtype}"
        ratios = _figure(found["ratio"]), _figure(default / ours) if default else ""
        lines.append([op, _shape(row), _figure(ours, 3), found["baseline"], *ratios])
    return lines if any(line[-1] != line[-2] for line in lines[2:]) else [x[:-1] for x in lines]


def _by_op(rows: list[Row], results: _Results) -> list[list[str]]:
    shapes = list(dict.fromkeys(map(_shape, rows)))
    lines = [["Op", *shapes], ["---", *["--:"] * len(shapes)]]
    for op in dict.fromkeys(row.op for row in rows):
        lines.append([op, *(_figure(results[row]["ratio"]) for row in rows if row.op == op)])
    return lines


def _by_call() -> list[list[str]]:
    ratios: dict[str, tuple[list[float], list[float]]] = {}
    for r in csv.DictReader((_ROOT / "benchmarks/results/override.csv").read_text().splitlines()):
        passes = ratios.setdefault(r["call"].split(",")[0], ([], []))
        passes[int(r["backward"])].append(float(r["torch_ms"]) / float(r["ours_ms"]))
    lines = [["torch's call", "Times faster: least", "Median", "With backward: least", "Median"]]
    lines.append(["---", *["--:"] * 4])
    for call, passes in ratios.items():
        lines.append([call, *(_figure(f(x)) for x in passes for f in (min, statistics.median))])
    return lines


def updated(text: str) -> str:
    """A table follows a comment with its name, and ends at the next blank line."""
    files = [json.loads(x.read_text()) for x in sorted(_ROOT.glob("benchmarks/results/*.json"))]
    results = {Row(**found["row"]): found for file in files for found in file["results"]}

    def cells(name: str) -> list[list[str]]:
        if name == "override":
            return _by_call()
        rows = TABLES[name]
        if wrong := [str(row) for row in rows if not results[row]["error"] <= 1]:
            raise ValueError(f"these missed their tolerance: {wrong}")
        return (_by_op if name == "cpu" else _by_row)(rows, results)

    def table(match: re.Match[str]) -> str:
        return match[1] + "".join(f"| {' | '.join(line)} |\n" for line in cells(match[2]))

    return re.sub(r"(<!-- table: (\w+) -->\n)(?:\|.*\n)*", table, text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(updated(page.read_text()))
