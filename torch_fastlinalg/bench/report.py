"""Results as a table and as a plot."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .row import Row


@dataclass
class Result:
    row: Row
    ours_ms: float
    baselines_ms: dict[str, float]
    error: float  # As a fraction of the accuracy tolerance.
    kernels_ms: dict[str, float]

    @property
    def baseline(self) -> str:
        """The fastest."""
        return min(self.baselines_ms, key=self.baselines_ms.__getitem__)

    @property
    def baseline_ms(self) -> float:
        return self.baselines_ms[self.baseline]

    @property
    def ratio(self) -> float:
        return self.baseline_ms / self.ours_ms

    @property
    def status(self) -> str:
        return "" if self.error <= 1 else "INACCURATE"

    def as_json(self) -> dict[str, Any]:
        derived = {name: getattr(self, name) for name in ("baseline", "baseline_ms", "ratio")}
        return asdict(self) | {"row": self.row._asdict()} | derived


def table(results: list[Result]) -> str:
    """Aligned Markdown."""
    lines = [["row", "ours, ms", "baseline", "baseline, ms", "ratio", "error / tolerance", ""]]
    for r in results:
        times = [f"{r.ours_ms:.4g}", r.baseline, f"{r.baseline_ms:.4g}", f"{r.ratio:.2f}"]
        lines.append([str(r.row), *times, f"{r.error:.2f}", r.status])
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def plot(results: list[Result], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.2 * len(results)), layout="constrained")
    axes = figure.subplots()
    kinds = list(dict.fromkeys(r.row.op[:3] for r in results))
    colours = [f"C{kinds.index(r.row.op[:3])}" for r in results]
    bars = axes.barh(range(len(results)), [r.ratio for r in results], color=colours, log=True)
    axes.bar_label(bars, fmt="%.1f×", fontsize=7, padding=2)
    axes.set_yticks(range(len(results)), [str(r.row) for r in results], fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(title=title, xlabel="fastest baseline's time / ours", ylim=(len(results), -1))
    axes.margins(x=0.1)
    figure.savefig(path, dpi=110)
