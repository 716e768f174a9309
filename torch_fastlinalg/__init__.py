"""Batched Hermitian eigendecomposition and Cholesky for PyTorch, on its own CUDA kernels."""

from . import _ops, spectral  # noqa: F401  (_ops registers torch.ops.fastlinalg)
from ._explain import explain
from ._foreach import foreach_eigh
from ._functions import (
    CholeskyEx,
    CholeskyJittered,
    Eigh,
    EighEx,
    InvQuadLogdet,
    cholesky,
    cholesky_ex,
    cholesky_inverse,
    cholesky_jittered,
    cholesky_solve,
    eigh,
    eigh_ex,
    eigvalsh,
    inv_quad_logdet,
    matmul,
    solve_triangular,
)
from ._generalized import eigh_generalized
from ._override import Override, override_torch
from ._plan import Plan

__version__ = "0.2.0"

__all__ = [
    "CholeskyEx",
    "CholeskyJittered",
    "Eigh",
    "EighEx",
    "InvQuadLogdet",
    "Override",
    "Plan",
    "cholesky",
    "cholesky_ex",
    "cholesky_inverse",
    "cholesky_jittered",
    "cholesky_solve",
    "eigh",
    "eigh_ex",
    "eigh_generalized",
    "eigvalsh",
    "explain",
    "foreach_eigh",
    "inv_quad_logdet",
    "matmul",
    "override_torch",
    "solve_triangular",
    "spectral",
]
