"""eigh, eigh_ex and eigvalsh."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._backends import aten_eigh
from .._backends.native import eigh as native
from .._backends.native import gaps as native_gaps
from .._errors import argument_error, renamed
from .._plan import SMALL
from .._tensors import (
    Layout,
    column_major,
    contiguous,
    diagonal,
    hermitian_gradient,
    hermitian_part,
    subset_range,
    value_rounding,
    working_dtype,
)
from . import checks, ties
from .autograd import Derivative, save
from .declaration import Replacement
from .failures import exposed, succeeded
from .matmul import matmul
from .registry import define

CAUSES = {
    1: "the input holds NaN or Inf. The algorithm failed to converge",
    2: "no accurate result: the eigenvalues overflow, or the algorithm did not converge. "
    "The algorithm failed to converge",
}


def _subset_size(op: str, n: int, lo: int, hi: int | None) -> int:
    if lo == 0 and hi is None:
        return n
    first, end = subset_range(n, lo, hi)
    if not 0 <= first < end <= n:
        cause = f"subset_by_index must be a range of at least one of the {n} eigenvalues"
        raise argument_error(op, f"{cause}, got ({lo}, {hi})")
    return end - first


def layouts(
    op: str,
    A: Tensor,
    UPLO: str,
    backend: str,
    broadening: float = 0.0,
    lo: int = 0,
    hi: int | None = None,
) -> tuple[Layout, Layout | None, Layout]:
    checks.eigenproblem(op, "A", A, backend)
    checks.one_of(op, "UPLO", UPLO.upper(), ("L", "U"))
    if not 0 <= broadening < math.inf:
        raise argument_error(op, f"broadening must be finite and not negative, got {broadening}")
    (*batch, n, _), dtype = A.shape, working_dtype(A)
    count = _subset_size(op, n, lo, hi)
    V = None if "eigvalsh" in op else column_major((*batch, n, count), dtype)
    return contiguous((*batch, count), dtype.to_real()), V, contiguous(batch, torch.int32)


def _check_info(op: str, results: list[Tensor], *_: object) -> None:
    checks.raise_if_failed(op, results[2], CAUSES.__getitem__)


def _without_failures(w: Tensor, V: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which matrices succeeded; w as a row, and V, with harmless stand-ins for the others."""
    solved, w = succeeded(V), w.unsqueeze(-2)
    return solved, w.where(solved, torch.ones_like(w).cumsum(-1)), V.where(solved, 0)


def _gradient(
    w: Tensor,
    vectors: Tensor,
    gw: Tensor | None,
    gV: Tensor | None,
    broadening: float,
    as_torch: bool,
) -> Tensor:
    solved, w, V = _without_failures(w, vectors)
    cotangents = None if gw is None else gw.unsqueeze(-2), gV
    gw, gV = (None if cotangent is None else cotangent.where(solved, 0) for cotangent in cotangents)
    if gw is not None and not broadening:
        gw = gw + ties.kink(gw, ties.exact_ties(w))
    half = 0 if gw is None else V * gw
    if gV is not None:
        spectrum = ties.Spectrum(w, value_rounding(w.shape[-1], w.dtype), gw)
        if V.is_complex():
            gV = gV + ties.phase_cotangent(V, ties.phase_derivative(V, gV))
        X = matmul(V.mH, gV)
        if broadening:
            half = half + matmul(V, spectrum.broadened(0.5 * (X - X.mH), broadening))
        else:
            half = half + matmul(V, spectrum.backward_rotation(X, [gV], as_torch))
    gA = hermitian_part(matmul(half, V.mH))
    return exposed(gA, vectors, *cotangents) if as_torch else gA


class Eigh(Derivative):
    """With P = Vᴴ dA V: dw = diag(P), and dV = V (P / gaps) off the diagonal."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        save(ctx, *output[:2])
        ctx.broadening, ctx.extra_outputs = inputs[3], len(output) - 2

    @staticmethod
    def backward(ctx: Any, gw: Tensor | None, gV: Tensor | None, *_: None) -> tuple[Tensor | None]:
        if gw is None and gV is None:
            return (None,)
        w, V = ctx.saved_tensors
        ties.refuse_phases(ctx, "linalg_eigh_backward: The eigenvectors", (V, gV))
        return (_backward(w, V, gw, gV, ctx.broadening, ctx.as_torch),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor | None, ...]:
        solved, w, V = _without_failures(*saved)
        if not V.numel():
            return torch.zeros_like(saved[0]), torch.zeros_like(V), *[None] * ctx.extra_outputs
        P = matmul(matmul(V.mH, dA.where(solved, 0)), V)
        spectrum, dw = ties.Spectrum(w, value_rounding(w.shape[-1], w.dtype)), diagonal(P).real
        if ctx.broadening:
            dw, dV = dw.clone(), matmul(V, spectrum.broadened(P, ctx.broadening))
        else:
            dw = dw + ties.kink(w, ties.exact_ties(w)).squeeze(-2)
            dV = matmul(V, spectrum.forward_rotation(P))
        if V.is_complex():
            dV = dV + V * ties.phase_tangent(V, dV)
        return dw, dV, *[None] * ctx.extra_outputs


def _define(op: str, more: str, returns: str, **members: Any) -> Any:
    def results(A: Tensor, UPLO: str, backend: str, *options: Any) -> Any:
        return layouts(op, A, UPLO, backend, options[0] if more else 0.0, *options[-2:])

    return define(
        f'{op}(Tensor A, str UPLO="L", str backend="auto"{more},'
        f" int subset_lo=0, int? subset_hi=None) -> {returns}",
        results,
        native.eigh,
        partial(aten_eigh.eigh, op),
        check_info=None if op.endswith("_ex") else partial(_check_info, op),
        formula=partial(_from_all_pairs, op),
        cpu_limit=SMALL,
        **members,
    )


def _from_all_pairs(op: str, A: Tensor, UPLO: str, backend: str, *options: Any) -> Any:
    """The derivatives of some eigenpairs, or of eigenvalues, need all the eigenvectors."""
    *broadening, lo, hi = options
    checks.eigenproblem(op, "A", A, backend)
    count = _subset_size(op, A.shape[-1], lo, hi)
    whole = eigh_ex if op.endswith("_ex") else eigh
    with renamed("eigh", op):
        w, V, *info = whole(A, UPLO, backend, *(broadening or [0.0]), *ALL)
    if (lo, hi) != ALL:
        w, V = (x.narrow(-1, lo, count).clone() for x in (w, V))
    return (w, V, *info) if broadening else w


def _for_torch(wait: bool, A: Tensor, UPLO: str = "L", compute_v: bool = True) -> Any:
    if compute_v:
        return (eigh if wait else eigh_ex)(A, UPLO, "auto", 0.0, *ALL)[:2]
    return (eigvalsh if wait else _eigvalsh_ex)(A, UPLO, "auto", *ALL), A.new_empty(0)


ALL = 0, None  # The subset of every eigenpair.
_PAIRS = "Tensor eigenvalues, Tensor eigenvectors"
_define_pairs = partial(_define, derivative=Eigh, by_formula=lambda *given: given[-2:] != ALL)
eigh = _define_pairs(
    "eigh",
    ", float broadening=0.0",
    f"({_PAIRS})",
    replaces=Replacement("_linalg_eigh", _for_torch, picks_signs=True),
)
eigh_ex = _define_pairs("eigh_ex", ", float broadening=0.0", f"({_PAIRS}, Tensor info)")
eigvalsh = _define("eigvalsh", "", "Tensor")
_eigvalsh_ex = _define("_eigvalsh_ex", "", "Tensor")
_backward = define(
    "_eigh_backward(Tensor w, Tensor V, Tensor? gw, Tensor? gV, float broadening, bool as_torch)"
    " -> Tensor",
    lambda w, V, *_: (hermitian_gradient(V.shape, V.dtype),),
    native_gaps.eigh_backward,
    formula=_gradient,
    fused=True,
)
