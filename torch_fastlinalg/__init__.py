"""Batched Hermitian eigendecomposition and Cholesky for PyTorch, on its own CUDA kernels."""

from . import _ops  # noqa: F401  (registers torch.ops.fastlinalg)
from ._explain import explain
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

__all__ = [
    "cholesky",
    "cholesky_ex",
    "cholesky_inverse",
    "cholesky_jittered",
    "cholesky_solve",
    "eigh",
    "eigh_ex",
    "eigvalsh",
    "explain",
    "solve_triangular",
]
