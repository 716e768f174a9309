"""Shows the plan that an op would run."""

import math

from torch import Tensor

from ._ops import checks
from ._plan import Plan, plan_cholesky, plan_eigh, plan_solve
from ._target import gpu_of
from ._tensors import working_dtype

_EIGH = ("eigh", "eigh_ex", "eigvalsh")
_CHOLESKY = ("cholesky", "cholesky_ex", "cholesky_jittered")
_SOLVES = ("cholesky_solve", "cholesky_inverse", "solve_triangular")


def explain(op_name: str, A: Tensor, *, backend: str = "auto") -> Plan:
    """The plan that the op would run for this input. Print it, or read its fields.

    For a solve, `A` is the triangle, and the plan is that for one right-hand side.
    """
    checks.one_of("explain", "op_name", op_name, _EIGH + _CHOLESKY + _SOLVES)
    checks.square("explain", "A", A, checks.EIGH_LIMIT if op_name in _EIGH else checks.LIMIT)
    checks.backend("explain", backend, A)
    batch, n, gpu = math.prod(A.shape[:-2]), A.shape[-1], gpu_of(A)
    if op_name in _EIGH:
        return plan_eigh(working_dtype(A), batch, n, gpu, backend, op_name != "eigvalsh")
    if backend == "cusolver" and op_name not in ("cholesky", "cholesky_ex"):
        raise RuntimeError(f"fastlinalg.explain: {op_name} has no backend 'cusolver'")
    if op_name in _CHOLESKY:
        return plan_cholesky(working_dtype(A), batch, n, gpu, backend)
    return plan_solve(batch, n, n if op_name == "cholesky_inverse" else 1, gpu)
