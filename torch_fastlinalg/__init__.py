"""Batched Hermitian eigendecomposition and Cholesky for PyTorch, on its own CUDA kernels."""

from . import _ops, spectral  # noqa: F401  (_ops registers torch.ops.fastlinalg)
from ._explain import explain
from ._foreach import foreach_eigh
from ._functions import (
    cholesky,
    cholesky_ex,
    cholesky_inverse,
    cholesky_jittered,
    cholesky_solve,
    eigh,
    eigh_ex,
    eigvalsh,
    solve_triangular,
)
from ._generalized import eigh_generalized
from ._override import override_torch

__all__ = [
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
    "override_torch",
    "solve_triangular",
    "spectral",
]
