"""Shows the plan that an op would run."""

import math

from torch import Tensor

from ._ops import checks
from ._plan import Plan, plan_cholesky, plan_eigh
from ._target import gpu_of
from ._tensors import working_dtype

_EIGH = ("eigh", "eigh_ex", "eigvalsh")
_CHOLESKY = ("cholesky", "cholesky_ex", "cholesky_jittered")


def explain(op_name: str, A: Tensor, *, backend: str = "auto") -> Plan:
    """The plan that the op would run for this input. Print it, or read its fields."""
    checks.one_of("explain", "op_name", op_name, _EIGH + _CHOLESKY)
    checks.square("explain", "A", A, checks.EIGH_LIMIT if op_name in _EIGH else checks.LIMIT)
    checks.backend("explain", backend, A)
    problem = (working_dtype(A), math.prod(A.shape[:-2]), A.shape[-1], gpu_of(A), backend)
    if op_name in _EIGH:
        return plan_eigh(*problem, op_name != "eigvalsh")
    return plan_cholesky(*problem)
