"""Batched dense linear algebra for PyTorch, on its own CUDA kernels."""

from pathlib import Path

import torch

from . import spectral
from ._explain import explain
from ._foreach import foreach
from ._imports import import_after
from ._ops.cholesky.op import CholeskyEx, CholeskyJittered, cholesky, cholesky_ex, cholesky_jittered
from ._ops.cholesky_inverse.op import cholesky_inverse
from ._ops.cholesky_pivoted.op import CholeskyPivoted, cholesky_pivoted
from ._ops.cholesky_update.op import cholesky_update
from ._ops.eig.op import Eig, EigEx, eig, eig_ex, eigvals
from ._ops.eigh.generalized import eigh_generalized
from ._ops.eigh.op import Eigh, EighEx, eigh, eigh_ex, eigvalsh, foreach_eigh
from ._ops.gaussian.op import InvQuadLogdet, inv_quad_logdet
from ._ops.lstsq.op import Lstsq, lstsq
from ._ops.lstsq.pinv import pinv
from ._ops.lu.determinant import Slogdet, det, slogdet
from ._ops.lu.factor import LuFactor, LuFactorEx, lu_factor, lu_factor_ex, lu_solve
from ._ops.lu.op import InvEx, SolveEx, inv, inv_ex, solve, solve_ex
from ._ops.matmul.op import matmul
from ._ops.matrix_exp.op import matrix_exp
from ._ops.polar.op import Polar, polar
from ._ops.qr.op import Geqrf, Qr, geqrf, qr
from ._ops.svd.lowrank import svd_lowrank
from ._ops.svd.op import Svd, SvdEx, svd, svd_ex, svdvals
from ._ops.triangular.op import cholesky_solve, solve_triangular
from ._override import Override, override_torch
from ._runtime import compile_cache, torch_private
from ._runtime.plan import Plan

torch_private.extend_cache_key(compile_cache.tag(Path(__file__).parent))
# DTensor takes most of a second to import, which programs without it should not pay.
if torch.distributed.is_available():
    import_after("torch.distributed.tensor", f"{__name__}._runtime.sharding")

__version__ = "0.3.0"

__all__ = [
    "CholeskyEx",
    "CholeskyJittered",
    "CholeskyPivoted",
    "Eig",
    "EigEx",
    "Eigh",
    "EighEx",
    "Geqrf",
    "InvEx",
    "InvQuadLogdet",
    "Lstsq",
    "LuFactor",
    "LuFactorEx",
    "Override",
    "Plan",
    "Polar",
    "Qr",
    "Slogdet",
    "SolveEx",
    "Svd",
    "SvdEx",
    "cholesky",
    "cholesky_ex",
    "cholesky_inverse",
    "cholesky_jittered",
    "cholesky_pivoted",
    "cholesky_solve",
    "cholesky_update",
    "det",
    "eig",
    "eig_ex",
    "eigh",
    "eigh_ex",
    "eigh_generalized",
    "eigvals",
    "eigvalsh",
    "explain",
    "foreach",
    "foreach_eigh",
    "geqrf",
    "inv",
    "inv_ex",
    "inv_quad_logdet",
    "lstsq",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "override_torch",
    "pinv",
    "polar",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "spectral",
    "svd",
    "svd_ex",
    "svd_lowrank",
    "svdvals",
]
