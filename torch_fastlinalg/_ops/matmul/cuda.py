"""GEMM: see csrc/gemm/gemm.h."""

from enum import IntEnum
from typing import Any

import torch

from ..._runtime.folding import Fold, distinct
from ..._runtime.plan import Plan
from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..._tensors import contiguous
from ..shared.cuda_failures import failure_flags
from .cuda_plan import plan_gemm

_RUN_TERMS = 1024  # At n = 8192 in float64, 256 take 11% longer.
LONGEST_RUN = 4096  # For products that need only be as accurate as cuBLAS's, and as fast.


class Part(IntEnum):
    FULL = 0
    LOWER = 1
    UPPER = 2


class Output(IntEnum):
    """The `Result` of a GemmProblem."""

    FULL = 0
    LOWER = 1
    STRICTLY_LOWER = 2
    LOWER_ONLY = 3
    HERMITIAN = 4


def gemm(r: CudaRecorder, a: View, b: View, out: View, **options: Any) -> None:
    """out = a b, for operands that broadcast to `out`. The options are those of GemmProblem."""
    with r.scope():
        plan, fields = _planned(r, a, b, out, options)
        r.launch(plan, **fields)


def _planned(
    r: CudaRecorder, a: View, b: View, out: View, options: dict[str, Any]
) -> tuple[Plan, dict[str, Any]]:
    fields = {"a": a, "b": b, "out": out} | options
    for name, view in fields.items():
        if isinstance(view, View):
            fields[name] = r.flat(view.over(out.batch))
    (batch, rows, columns), size_k = fields["out"].shape, a.shape[-1]
    fields |= {
        "dtype": out.dtype,
        "batch": batch,
        "rows": rows,
        "columns": columns,
        "size_k": size_k,
    }
    has_zero_tiles = options.get("result") in (Output.LOWER, Output.STRICTLY_LOWER)
    is_uneven = has_zero_tiles or "a_part" in options or "b_part" in options
    if not is_uneven:
        fields["blocks"] = r.gpu.multiprocessors
    elif options.get("skip") and batch * rows * columns >= 32 * 128**2 * r.gpu.multiprocessors:
        # Few blocks end an idle launch sooner. An odd number evens out the tiles' work.
        fields["blocks"] = r.gpu.multiprocessors - 1 | 1
    return plan_gemm(out.dtype, batch, rows, columns, size_k, is_uneven, r.gpu), fields


def wide_gram(r: CudaRecorder, X: View, out: View, **options: Any) -> None:
    """The lower triangle of Xᴴ X in double precision, for a dense X."""
    options.setdefault("result", Output.LOWER_ONLY)
    if X.dtype is out.dtype:
        return gemm(r, X.mH, X, out, **options)
    with r.scope():
        plan, fields = _planned(r, X.mH, X, out, options)
        if plan.kernel == "gemm_tiles":
            return r.launch("gemm_widening", **fields | {"dtype": X.dtype}, **plan.settings)
        wide = r.matrices(X.shape, out.dtype)._replace(strides=X.strides)
        r.convert(X, wide, options.get("skip"))
        gemm(r, wide.mH, wide, out, **options)


def _gemm_of_any(r: CudaRecorder, a: View, b: View, out: View) -> None:
    """For a user's operands, which may have one sign, or hold Inf or the largest numbers."""
    with r.scope():
        plan, fields = _planned(r, a, b, out, {})
        if plan.kernel == "gemm_small" or out.dtype.is_complex:
            return r.launch(plan, **fields, run_terms=_RUN_TERMS)
        alike = None
        if out.dtype is torch.float32 and not r.gpu.is_consumer:
            mixed, alike = (
                r.temporary(contiguous([fields["batch"]], torch.int32)).address for _ in "ab"
            )
            r.launch("gemm_of_like_signs", **fields, **plan.settings, mixed=mixed, alike=alike)
        r.launch(plan, **fields, skip=alike, run_terms=_RUN_TERMS)
        r.launch("mend_extremes", **fields)


def summed_gemm(
    r: CudaRecorder, a: View, b: View, out: View, failure_flag: View | None, **options: Any
) -> None:
    """The sum of a b over the batch dimensions that `out` lacks, without the failed products.

    `a` has the whole batch shape.
    """
    fold = Fold(r, a.batch, out.batch)
    if fold.count == 1:
        return gemm(r, a, b, out.over(a.batch), failure_flag=failure_flag, **options)
    with r.scope():
        options = {k: r.flat(v) if isinstance(v, View) else v for k, v in options.items()}
        gemm(
            r, fold.read(a, failure_flag), fold.read(b.mT, failure_flag).mT, r.flat(out), **options
        )


def _shared_gemm(r: CudaRecorder, a: View, b: View, out: View) -> bool:
    """Multiplies by a shared `a` once, if that takes no copy or spares copies of `a`."""
    fold = Fold(r, out.batch, a.batch)
    free = fold.in_place(b) and fold.in_place(out)
    if fold.count == 1 or (not free and a.over(out.batch).as_batch()):
        return False
    if not free and a.shape[-2] * a.shape[-1] < b.shape[-2] * b.shape[-1]:
        return False
    with r.scope(), fold.written(out) as (_, folded):
        _gemm_of_any(r, r.flat(a), fold.read(b), folded)
    return True


def scaled_outer_product(r: CudaRecorder, V: View, scales: View, out: View, **options: Any) -> None:
    scaled = r.matrices(V.shape, V.dtype)
    r.copy(V, scaled, scales=scales)
    gemm(r, scaled, V.mH, out, result=Output.HERMITIAN, **options)


def matmul(r: CudaRecorder, results: list[View], A: View, B: View, **_: bool) -> None:
    (out,) = results
    A, B = distinct(A), distinct(B)
    if out.strides[-2] != 1:
        A, B, out = B.mT, A.mT, out.mT
    if not (_shared_gemm(r, A, B, out) or _shared_gemm(r, B.mT, A.mT, out.mT)):
        _gemm_of_any(r, A, B, out)


def _operand_gradient(r: CudaRecorder, other: View, grad: View, out: View) -> None:
    """out = other grad, summed to its own shape, without the matrices of `other` that failed."""
    # A product is all NaN if each of its inner sums meets one.
    rows, columns = other.shape[-2:]
    failure_flag = failure_flags(r, other.diagonal() if columns <= rows else other.row(0))
    if out.numel() == out.over(grad.batch).numel() and not other.over(grad.batch).as_batch():
        out = out.over(grad.batch)
        matmul(r, [out], other, grad)
        r.copy(out, out, failure_flag=failure_flag)
    else:
        a, b, out = (other, grad, out) if out.strides[-2] == 1 else (grad.mT, other.mT, out.mT)
        summed_gemm(r, a.over(grad.batch), b, out, failure_flag)


def matmul_backward(
    r: CudaRecorder, results: list[View | None], A: View, B: View, grad: View, **_: bool
) -> None:
    gA, gB = results
    if gA:
        _operand_gradient(r, B.mH.mT, grad.mT, gA.mT)
    if gB:
        _operand_gradient(r, A.mH, grad, gB)
