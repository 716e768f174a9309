"""Shows the plan that an op would run."""

import dataclasses

import torch
from torch import Tensor

from ._errors import argument_error
from ._runtime import checks
from ._runtime.plan import Plan
from ._runtime.registry import runners
from ._runtime.target import narrowed, report_unsupported, target_of
from ._tensors import working_dtype


def explain(op_name: str, A: Tensor, *, backend: str = "auto") -> Plan:
    """The plan that the op would run for this input. Print it, or read its fields.

    For a solve or an update, `A` is the square matrix, and the plan is that for one vector. For
    `matmul`, it is that of `A` times its transpose. QR and the SVD are the reduced ones.
    """
    checks.one_of("explain", "op_name", op_name, tuple(sorted(x for x in runners if x[0] != "_")))
    checks.matrices("explain", "A", A)
    checks.backend("explain", backend, A)
    runner, target = runners[op_name], target_of(A)
    op, shape = runner.op, [size or 1 for size in A.shape]
    if backend == "cusolver":
        if not op.declaration.cusolver:
            raise argument_error("explain", f"{op_name} has no backend 'cusolver'")
        checks.square("explain", "A", A)
        return op.declaration.cusolver.plan(A)
    stand_in = torch.empty(shape, dtype=working_dtype(A), device="meta")
    arguments = op.completed(op.declaration.example(stand_in))
    layouts = op.layouts(arguments)
    if target and not op.declaration.cuda_supports(**op.named(arguments)):
        return Plan("aten", "", "through ATen, which waits for the device", capturable=False)
    if not (found := narrowed(target) if target else runner.cpu_kernels_for(A.device, arguments)):
        report_unsupported("explain", A.device, backend == "native")
        return Plan("aten", "", "LAPACK and BLAS, through ATen", capturable=False)
    r = runner.record(found, layouts, arguments)
    algorithms: dict[str, str] = {}
    for plan in r.plans:
        algorithms.setdefault(plan.kernel, plan.algorithm)
    algorithm = "; then ".join(algorithms.values())
    return dataclasses.replace(r.plans[0], algorithm=algorithm, workspace_bytes=r.workspace_bytes)
