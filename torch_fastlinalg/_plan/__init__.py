"""Chooses algorithms, as pure functions of dtype, batch, size and device, never of tensor values.

Every threshold lives here. The timings beside them are from an H100.
"""

from .cholesky import plan_cholesky
from .eigh import plan_eigh
from .plan import Plan
from .products import plan_matmul, plan_solve

__all__ = ["Plan", "plan_cholesky", "plan_eigh", "plan_matmul", "plan_solve"]
