"""Defines torch.ops.fastlinalg. Each module holds one family: checks, shapes and derivatives."""

import torch

from .._imports import import_after
from . import cholesky, eigh, gaussian, matmul, partial, polar, qr, solve, spectral, svd  # noqa: F401

# DTensor takes most of a second to import, which programs without it should not pay.
if torch.distributed.is_available():
    import_after("torch.distributed.tensor", f"{__name__}.sharding")
