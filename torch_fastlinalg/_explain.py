"""Shows the plan that an op would run."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor

from ._errors import argument_error
from ._ops import checks
from ._ops.registry import runners
from ._plan import Plan
from ._plan.cpu import cpu_kernels_for
from ._plan.eigh import plan_cusolver_eigh
from ._target import narrowed, report_unsupported, target_of
from ._tensors import working_dtype

_EIGH = ("eigh", "eigh_ex", "eigvalsh")
_CHOLESKY = ("cholesky", "cholesky_ex", "cholesky_jittered")
_SOLVES = ("cholesky_solve", "cholesky_inverse", "solve_triangular")
_ANY_SHAPE = ("matmul", "qr", "geqrf", "svd", "svd_ex", "svdvals", "polar")
_OPS = (
    *_EIGH,
    *_CHOLESKY,
    *_SOLVES,
    "inv_quad_logdet",
    "cholesky_update",
    "cholesky_pivoted",
    *_ANY_SHAPE,
)


def _arguments(op_name: str, A: Tensor) -> tuple[Any, ...]:
    """Stand-ins without storage, and the defaults."""
    A = torch.empty([size or 1 for size in A.shape], dtype=working_dtype(A), device="meta")
    B = A.new_empty(*A.shape[:-1], 1)
    given = {
        "cholesky_solve": (B, A),
        "solve_triangular": (A, B, False),
        "inv_quad_logdet": (A, B),
        "cholesky_update": (A, B),
        "matmul": (A, A.mT),
        "svd": (A, False),
        "svd_ex": (A, False),
    }.get(op_name, (A,))
    schema = getattr(torch.ops.fastlinalg, op_name).default._schema
    return *given, *(argument.default_value for argument in schema.arguments[len(given) :])


def explain(op_name: str, A: Tensor, *, backend: str = "auto") -> Plan:
    """The plan that the op would run for this input. Print it, or read its fields.

    For a solve or an update, `A` is the square matrix, and the plan is that for one vector. For
    `matmul`, it is that of `A` times its transpose. QR and the SVD are the reduced ones.
    """
    checks.one_of("explain", "op_name", op_name, _OPS)
    if op_name in _EIGH:
        checks.eigenproblem("explain", "A", A, backend)
    else:
        (checks.matrices if op_name in _ANY_SHAPE else checks.square)("explain", "A", A)
        checks.backend("explain", backend, A)
    if backend == "cusolver":
        dtype = working_dtype(A)
        if op_name in _EIGH:
            return plan_cusolver_eigh(dtype, math.prod(A.shape[:-2]), A.shape[-1])
        if op_name not in ("cholesky", "cholesky_ex"):
            raise argument_error("explain", f"{op_name} has no backend 'cusolver'")
        return Plan("cusolver", "", "cuSOLVER, through ATen", A.numel() * dtype.itemsize)
    runner, target = runners[op_name], target_of(A)
    target = narrowed(target) if target else cpu_kernels_for(runner.declaration.cpu_limit, A)
    if not target:
        report_unsupported("explain", A.device, backend == "native")
        return Plan("aten", "", "LAPACK and BLAS, through ATen", capturable=False)
    r = runner.record(target, _arguments(op_name, A))
    plans = r.plans[:1] if op_name in _EIGH else r.plans
    algorithm = "; then ".join(dict.fromkeys(plan.algorithm for plan in plans))
    return dataclasses.replace(plans[0], algorithm=algorithm, workspace_bytes=r.workspace_bytes)
