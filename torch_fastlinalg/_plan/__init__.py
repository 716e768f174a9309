"""Chooses algorithms, as pure functions of dtype, batch, size and device, never of tensor values.

The timings beside the thresholds are from an H100.
"""

from .cholesky import plan_cholesky
from .eigh import plan_eigh
from .plan import SMALL, Plan
from .products import plan_gemm
from .solve import plan_solve

__all__ = ["SMALL", "Plan", "plan_cholesky", "plan_eigh", "plan_gemm", "plan_solve"]
