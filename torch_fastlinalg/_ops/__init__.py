"""Defines torch.ops.fastlinalg. Each module holds one family: checks, shapes and derivatives."""

import torch

from . import cholesky, eigh, gaussian, matmul, solve, spectral  # noqa: F401

if torch.distributed.is_available():
    from . import sharding  # noqa: F401
