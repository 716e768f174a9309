"""The rows of each table in the manual."""

from torch_fastlinalg.bench.row import Row

_FAMILIES = {"eig": "random", "cho": "wishart", "gau": "wishart", "pow": "wishart"}


def _rows(op: str, shapes: str, dtype: str = "float32", **more: object) -> list[Row]:
    """Shapes are BATCHxN or BATCHxMxN."""
    sizes = [list(map(int, shape.split("x"))) for shape in shapes.split()]
    family = _FAMILIES.get(op[:3], "gaussian")
    return [
        Row(op, dtype, batch, n, family, rows=sum(rows))._replace(**more)
        for batch, *rows, n in sizes
    ]


_USUAL = "1048576x3 4096x32 256x128 640x512 1x512 1x4096"
_CLIENT = {"eager": True, "family": "wishart"}
TABLES = {
    "eigh": [
        *_rows("eigh", f"{_USUAL} 16x48 24x3072 1x8192"),
        *_rows("eigh", "64x512 1x4096", "float64"),
        *_rows("eigh_top", "1x4096 1x8192"),
    ],
    "cholesky": [
        *_rows("cholesky", _USUAL),
        *_rows("cholesky", "1x4096", "float64"),
        *_rows("cholesky", "1x4096", "complex128"),
        *_rows("cholesky_solve", "4096x32"),
        *_rows("cholesky_inverse", "1x4096"),
        *_rows("cholesky_update", "640x512"),
        *_rows("cholesky_update_square", "1x2048"),
        *_rows("cholesky_pivoted", "64x1024"),
    ],
    "lu": [
        *_rows("lu_factor", _USUAL),
        *_rows("lu_factor", "1x4096", "float64"),
        *_rows("solve", "1048576x3 4096x32 640x512"),
        *_rows("inv", "1048576x3 4096x32 1024x64 256x128 1x4096"),
        *_rows("slogdet", "4096x32"),
    ],
    "qr": [
        *_rows("qr", "4096x32 640x512 1x4096 1x262144x128"),
        *_rows("qr", "64x512", "float64"),
        *_rows("qr", "1x1024", "complex128"),
        *_rows("svd", "4096x32 64x512 1x1024 32x4096x64"),
        *_rows("svd", "1x1024", "float64"),
        *_rows("svd_top", "1x4096"),
        *_rows("svd_lowrank32", "1x4096"),
        *_rows("svd_lowrank256", "1x4096"),
        *_rows("polar", "1048576x3 1x4096"),
    ],
    "general": [
        *_rows("lstsq", "65536x8x3 4096x64x16 256x256x128 1x65536x256"),
        *_rows("pinv", "65536x8x3 4096x64x16 1x65536x256"),
        *_rows("matrix_exp", "1048576x3 4096x32 64x256"),
        *_rows("eig", "1024x4 256x32", family="gaussian"),
    ],
    "backward": [
        *_rows("cholesky+backward", "4096x32 1x4096"),
        *_rows("gaussian+backward", "64x768"),
        *_rows("eigh+backward", "64x256"),
        *_rows("power+backward", "4096x32"),
        *_rows("slogdet+backward", "4096x32"),
        *_rows("matmul", "1048576x3 640x512", family="random"),
    ],
    "eager": [
        *_rows("cholesky", "64x8", eager=True),
        *_rows("eigh_ex", "64x3", eager=True),
        *_rows("inv", "1024x4", eager=True),
        *_rows("det", "1024x3", eager=True),
        *_rows("cholesky+backward", "64x8", eager=True),
        *_rows("gaussian+backward", "1x100", "float64", eager=True),
    ],
    "unedited": [
        *_rows("override", "64x8", **_CLIENT),
        *_rows("normal_log_prob", "1x32 1x2048 32768x64", **_CLIENT),
        *_rows("kalman_update", "1000x6 131072x6", eager=True),
        *_rows("qr_refresh", "8x768", eager=True),
    ],
    "cpu": [
        row
        for op in (
            "eigh_ex",
            "cholesky",
            "inv",
            "qr",
            "svd",
            "cholesky_solve",
            "cholesky+backward",
            "lstsq",
            "matrix_exp",
        )
        for row in _rows(op, "20000x3 512x32 16x128 1x32 1x64 1x512", eager=True, device="cpu")
    ],
}
TABLES["headline"] = [
    *_rows("eigh", "1048576x3 4096x32 640x512 1x4096"),
    *_rows("cholesky", "4096x32 640x512 1x4096"),
    *_rows("inv", "1048576x3"),
    *_rows("solve", "4096x32 640x512"),
    *_rows("lu_factor", "1x4096"),
    *_rows("qr", "640x512 1x4096"),
    *_rows("svd", "64x512 1x1024"),
    *_rows("lstsq", "4096x64x16"),
    *_rows("matrix_exp", "1048576x3"),
    *_rows("eig", "1024x4", family="gaussian"),
]
ROWS = list(dict.fromkeys(row for rows in TABLES.values() for row in rows))
