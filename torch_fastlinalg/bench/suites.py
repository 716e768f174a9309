"""The benchmark's rows. A target is the wanted ratio of the fastest peer's time to ours."""

import csv
from importlib.resources import files
from typing import NamedTuple

import torch


class Row(NamedTuple):
    op: str
    dtype: str
    batch: int
    n: int
    family: str
    target: float | None = None
    systems: int = 1  # Right-hand sides.
    eager: bool = False  # Wall time of plain calls, in place of graph replays.

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)

    def __str__(self) -> str:
        systems = f" with {self.systems} columns" * (self.systems > 1)
        shape = f"{self.batch}×{self.n}×{self.n}{systems}"
        return f"{self.op} {self.dtype} {shape} {self.family}{' eager' * self.eager}"


def _targets() -> dict[str, list[Row]]:
    suites: dict[str, list[Row]] = {}
    for r in csv.DictReader((files(__package__) / "targets.csv").read_text().splitlines()):
        row = Row(
            r["op"], r["dtype"], int(r["batch"]), int(r["n"]), r["family"], float(r["target"])
        )
        row = row._replace(systems=int(r["systems"] or 1), eager=r["group"] == "eager")
        suites.setdefault(r["group"], []).append(row)
    return suites


def _sweep(op: str, family: str, sizes: tuple[int, ...], elements: int) -> list[Row]:
    """One matrix, 16 and a batch that fills the GPU; none may be slower than the peer."""
    return [
        Row(op, "float32", batch, n, family, 1.0)
        for n in sizes
        for batch in sorted({1, min(16, 4 * elements // n**2 or 1), elements // n**2 or 1})
    ]


SUITES = _targets()
SUITES["targets"] = [row for rows in SUITES.values() for row in rows]
SUITES["eigh-sweep"] = _sweep(
    "eigh", "random", (33, 48, 65, 100, 129, 200, 300, 513, 700, 1025, 1500, 2500, 4096), 2**26
)
SUITES["cholesky-sweep"] = _sweep(
    "cholesky", "wishart", (129, 200, 321, 513, 1000, 1537, 3000, 5001, 10000, 16384), 2**26
)
SUITES["backward"] = [
    *(
        Row("cholesky+backward", "float32", batch, n, "wishart")
        for batch, n in ((4096, 32), (256, 128), (16, 512), (1, 4096))
    ),
    *(
        Row("eigh+backward", "float32", batch, n, "random")
        for batch, n in ((4096, 32), (64, 256), (1, 4096))
    ),
]
SUITES["clients"] = [
    Row(op, "float32", batch, n, "wishart", 1.0, eager=True)
    for op in ("normal_log_prob", "exact_gp")
    for batch, n in (
        *((1, 8 << k) for k in (0, 2, 4, 6, 7, 8, 9)),
        (2**20, 8),
        (32768, 64),
        (64, 768),
    )
]
SUITES["jitter"] = [
    Row("cholesky_jittered", "float32", batch, n, "wishart", 1 / 1.3)
    for batch, n in ((4096, 32), (64, 256))
]
SUITES["foreach"] = [Row("foreach_eigh_gpt2", "float32", 1, 1024, "random", 3.0)]
SUITES["more"] = [
    Row("eigvalsh", "float32", 640, 512, "random"),
    Row("eigh", "float32", 1, 8192, "random"),
    Row("eigh", "float64", 1, 4096, "random"),
    Row("eigh", "complex128", 16, 512, "random"),
    *(
        Row("cholesky", dtype, 1, n, "wishart")
        for dtype in ("float64", "complex64", "complex128")
        for n in (512, 4096)
    ),
    *(
        Row("cholesky_solve_square", "float32", batch, n, "wishart")
        for batch, n in ((4096, 32), (64, 512), (1, 4096))
    ),
]
