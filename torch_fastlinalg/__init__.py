"""Batched eigendecomposition, Cholesky, QR and SVD for PyTorch, on its own CUDA kernels."""

from . import _torch_interfaces  # noqa: F401  (checks them)

# isort: split
from . import _ops, spectral  # noqa: F401  (_ops registers torch.ops.fastlinalg)
from ._explain import explain
from ._foreach import foreach_eigh
from ._functions import (
    CholeskyEx,
    CholeskyJittered,
    CholeskyPivoted,
    Eigh,
    EighEx,
    Geqrf,
    InvQuadLogdet,
    Polar,
    Qr,
    Svd,
    SvdEx,
    cholesky,
    cholesky_ex,
    cholesky_inverse,
    cholesky_jittered,
    cholesky_pivoted,
    cholesky_solve,
    cholesky_update,
    eigh,
    eigh_ex,
    eigvalsh,
    geqrf,
    inv_quad_logdet,
    matmul,
    polar,
    qr,
    solve_triangular,
    svd,
    svd_ex,
    svdvals,
)
from ._generalized import eigh_generalized
from ._override import Override, override_torch
from ._plan import Plan

__version__ = "0.3.0"

__all__ = [
    "CholeskyEx",
    "CholeskyJittered",
    "CholeskyPivoted",
    "Eigh",
    "EighEx",
    "Geqrf",
    "InvQuadLogdet",
    "Override",
    "Plan",
    "Polar",
    "Qr",
    "Svd",
    "SvdEx",
    "cholesky",
    "cholesky_ex",
    "cholesky_inverse",
    "cholesky_jittered",
    "cholesky_pivoted",
    "cholesky_solve",
    "cholesky_update",
    "eigh",
    "eigh_ex",
    "eigh_generalized",
    "eigvalsh",
    "explain",
    "foreach_eigh",
    "geqrf",
    "inv_quad_logdet",
    "matmul",
    "override_torch",
    "polar",
    "qr",
    "solve_triangular",
    "spectral",
    "svd",
    "svd_ex",
    "svdvals",
]
