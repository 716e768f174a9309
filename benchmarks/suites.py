"""The project's own rows."""

import csv
from pathlib import Path

from torch_fastlinalg.bench.row import Row

from . import manual


def _listed() -> dict[str, list[Row]]:
    suites: dict[str, list[Row]] = {}
    for r in csv.DictReader(Path(__file__).with_name("rows.csv").read_text().splitlines()):
        row = Row(r["op"], r["dtype"], int(r["batch"]), int(r["n"]), r["family"])
        row = row._replace(nrhs=int(r["nrhs"] or 1), rows=int(r["rows"] or 0))
        if r["suite"] in ("eager", "cpu"):
            row = row._replace(eager=True, device="cpu" if r["suite"] == "cpu" else "cuda")
        suites.setdefault(r["suite"], []).append(row)
    return suites


def _sweep(op: str, family: str, sizes: tuple[int, ...], elements: int) -> list[Row]:
    """One matrix, 16 and a batch that fills the GPU."""
    return [
        Row(op, "float32", batch, n, family)
        for n in sizes
        for batch in sorted({1, min(16, 4 * elements // n**2 or 1), elements // n**2 or 1})
    ]


_LISTED = _listed()
SUITES = {"targets": [row for rows in _LISTED.values() for row in rows if row.device != "cpu"]}
SUITES |= _LISTED
SUITES["manual"] = [row for row in manual.ROWS if row.device == "cuda"]
SUITES["manual-cpu"] = manual.TABLES["cpu"]
SUITES["eigh-sweep"] = _sweep(
    "eigh", "random", (33, 48, 65, 100, 129, 200, 300, 513, 700, 1025, 1500, 2500, 4096), 2**26
)
SUITES["cholesky-sweep"] = _sweep(
    "cholesky", "wishart", (129, 200, 321, 513, 1000, 1537, 3000, 5001, 10000, 16384), 2**26
)
SUITES["lu-sweep"] = _sweep(
    "lu_factor", "gaussian", (5, 17, 33, 100, 200, 257, 700, 1025, 3000), 2**26
)
SUITES["qr-sweep"] = _sweep("qr", "gaussian", (8, 17, 48, 100, 257, 700, 1025, 1500, 3000), 2**25)
SUITES["svd-sweep"] = _sweep("svd", "gaussian", (5, 12, 33, 65, 200, 700, 2000), 2**23)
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
    Row(op, "float32", batch, n, "wishart", eager=True)
    for op in ("normal_log_prob", "exact_gp")
    for batch, n in (
        *((1, 8 << k) for k in (0, 2, 4, 6, 7, 8, 9)),
        (2**20, 8),
        (32768, 64),
        (64, 768),
    )
]
SUITES["graded"] = [
    *(
        Row("eigh", "float32", batch, n, "mixed-units")
        for batch, n in ((65536, 8), (4096, 32), (256, 128), (16, 512), (1, 4096))
    ),
    *(
        Row(op, dtype, batch, n, family)
        for op, dtype in (("qr", "float32"), ("svd", "float32"), ("svd", "float64"))
        for family in ("mixed-rows", "mixed-columns")
        for batch, n in ((4096, 32), (64, 512), (1, 1024))
    ),
]
SUITES["jitter"] = [
    Row("cholesky_jittered", "float32", batch, n, "wishart") for batch, n in ((4096, 32), (64, 256))
]
SUITES["foreach"] = [Row("foreach_eigh_gpt2", "float32", 1, 1024, "random")]
SUITES["more"] = [
    Row("qr_refresh", "float32", 8, 768, "gaussian", eager=True),
    Row("eigh", "complex128", 16, 512, "random"),
    Row("qr", "complex64", 1, 1024, "gaussian"),
    Row("svd", "complex64", 1, 512, "gaussian"),
    *(
        Row("cholesky", dtype, 1, n, "wishart")
        for dtype, sizes in (("complex64", (512, 4096)), ("complex128", (8192,)))
        for n in sizes
    ),
    *(
        Row("cholesky_solve_square", "float32", batch, n, "wishart")
        for batch, n in ((4096, 32), (64, 512), (1, 4096))
    ),
]
SUITES["cpu-sweep"] = [
    Row(op, "float32", batch, n, family, eager=True, device="cpu")
    for family, ops in (
        ("random", "eigh_ex eigh+backward"),
        ("gaussian", "qr svd polar lu_factor solve inv det slogdet slogdet+backward"),
        ("gaussian", "lstsq pinv matrix_exp eig eig+backward"),
        ("wishart", "cholesky cholesky_raising cholesky_update cholesky_pivoted cholesky_solve"),
        ("wishart", "cholesky_inverse matmul cholesky+backward gaussian+backward solve+backward"),
    )
    for op in ops.split()
    for batch, n in (
        (20000, 3),
        (4000, 8),
        (512, 32),
        (16, 128),
        (1, 8),
        (1, 32),
        (1, 64),
        (1, 512),
    )
]
