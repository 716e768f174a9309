"""Defines torch.ops.fastlinalg. Each module holds one family: checks, shapes and derivatives."""

from . import cholesky, eigh, matmul, solve  # noqa: F401
