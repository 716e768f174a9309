"""eigh, eigh_ex and eigvalsh."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import renamed
from ..._foreach import foreach
from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import (
    MATRIX,
    NUMBER,
    VECTOR,
    CpuKernel,
    Cusolver,
    Declaration,
    Failure,
    Operand,
    Replacement,
)
from ..._runtime.registry import define
from ..._tensors import (
    Layout,
    column_major,
    contiguous,
    diagonal,
    hermitian_gradient,
    hermitian_part,
    value_rounding,
    working_dtype,
)
from ..matmul.op import matmul
from ..shared import ties
from ..shared.failures import exposed, masked, or_distinct, succeeded
from ..shared.subsets import ALL, Subset, check_broadening, ends, is_whole, subset_size
from . import cpu, cuda, cusolver, reference

LIMIT = 32768
_CAUSES = {
    1: "the input holds NaN or Inf. The algorithm failed to converge",
    2: "no accurate result: the eigenvalues overflow, or the algorithm did not converge. "
    "The algorithm failed to converge",
}


class Eigh(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EighEx(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor
    info: Tensor


# The default broadening is an int, which torch.compile keeps constant. A float would compile twice.
def eigh(
    A: Tensor,
    UPLO: str = "L",
    *,
    backend: str = "auto",
    broadening: float = 0,
    subset_by_index: Subset = None,
) -> Eigh:
    """Ascending eigenvalues and the eigenvectors, as columns, of a batch of Hermitian matrices.

    Waits for the device and raises `torch.linalg.LinAlgError` if a matrix fails. With `broadening`,
    the derivatives use `gap / (gap² + broadening)` for `1 / gap`: finite at ties, but approximate.
    `subset_by_index=(lo, hi)` keeps the pairs that `[lo:hi]` would: `(-k, None)` is the top k.
    """
    return Eigh(*_eigh(A, UPLO, backend, broadening, *ends("eigh", subset_by_index)))


def eigh_ex(
    A: Tensor,
    UPLO: str = "L",
    *,
    backend: str = "auto",
    broadening: float = 0,
    subset_by_index: Subset = None,
) -> EighEx:
    """`eigh` that never waits or raises: a failed matrix gets NaN outputs and a non-zero `info`.

    `info` is 1 for NaN or Inf in the input, and 2 when there is no accurate result.
    """
    return EighEx(*_eigh_ex(A, UPLO, backend, broadening, *ends("eigh_ex", subset_by_index)))


def eigvalsh(
    A: Tensor, UPLO: str = "L", *, backend: str = "auto", subset_by_index: Subset = None
) -> Tensor:
    """The eigenvalues of `eigh`, with no vector work unless a derivative needs it."""
    return _eigvalsh(A, UPLO, backend, *ends("eigvalsh", subset_by_index))


def foreach_eigh(matrices: Iterable[Tensor], *, backend: str = "auto") -> list[EighEx]:
    """`eigh_ex` of each tensor. Those of one size, dtype and device are solved as one batch."""
    matrices = list(matrices)
    for i, A in enumerate(matrices):
        check_eigenproblem("foreach_eigh", f"matrices[{i}]", A, backend)
    return foreach(partial(eigh_ex, backend=backend), matrices)


def check_eigenproblem(op: str, name: str, A: Tensor, choice: str = "auto") -> None:
    checks.square(op, name, A, checks.LIMIT if choice == "cusolver" else LIMIT)
    checks.backend(op, choice, A)


def layouts(
    op: str,
    vectors: bool,
    A: Tensor,
    UPLO: str,
    backend: str,
    broadening: float = 0.0,
    subset_lo: int = 0,
    subset_hi: int | None = None,
) -> tuple[Layout, Layout | None, Layout]:
    check_eigenproblem(op, "A", A, backend)
    checks.one_of(op, "UPLO", UPLO.upper(), ("L", "U"))
    check_broadening(op, broadening)
    (*batch, n, _), dtype = A.shape, working_dtype(A)
    count = subset_size(op, n, subset_lo, subset_hi)
    V = column_major((*batch, n, count), dtype) if vectors else None
    return contiguous((*batch, count), dtype.to_real()), V, contiguous(batch, torch.int32)


def _without_failures(w: Tensor, V: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which matrices succeeded; w as a row, and V, with harmless stand-ins for the others."""
    solved, w = succeeded(V), w.unsqueeze(-2)
    return solved, or_distinct(w, solved), masked(V, solved)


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
    gw, gV = (None if cotangent is None else masked(cotangent, solved) for cotangent in cotangents)
    if gw is not None and not broadening:
        gw = ties.kinked_at_ties(gw, w)
    half: Any = 0 if gw is None else V * gw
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


class EighDerivative(Derivative):
    """With P = Vᴴ dA V: dw = diag(P), and dV = V (P / gaps) off the diagonal."""

    covers = staticmethod(is_whole)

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
        P = matmul(matmul(V.mH, masked(dA, solved)), V)
        spectrum, dw = ties.Spectrum(w, value_rounding(w.shape[-1], w.dtype)), diagonal(P).real
        if ctx.broadening:
            dw, dV = dw.clone(), matmul(V, spectrum.broadened(P, ctx.broadening))
        else:
            dw = dw + ties.kink(w, ties.exact_ties(w)).squeeze(-2)
            dV = matmul(V, spectrum.forward_rotation(P))
        if V.is_complex():
            dV = dV + V * ties.phase_tangent(V, dV)
        return dw, dV, *[None] * ctx.extra_outputs


def _from_all_pairs(
    op: str,
    whole: Callable[..., Any],
    A: Tensor,
    UPLO: str,
    backend: str,
    broadening: float,
    lo: int,
    hi: int | None,
) -> Any:
    """The derivatives of some eigenpairs, or of eigenvalues, need all the eigenvectors."""
    check_eigenproblem(op, "A", A, backend)
    count = subset_size(op, A.shape[-1], lo, hi)
    with renamed("eigh", op):
        w, V, *info = whole(A, UPLO, backend, broadening, *ALL)
    if (lo, hi) != ALL:
        w, V = (x.narrow(-1, lo, count).clone() for x in (w, V))
    return w, V, *info


def _for_torch(wait: bool, A: Tensor, UPLO: str = "L", compute_v: bool = True) -> Any:
    if compute_v:
        return (_eigh if wait else _eigh_ex)(A, UPLO, "auto", 0.0, *ALL)[:2]
    return (_eigvalsh if wait else _eigvalsh_ex)(A, UPLO, "auto", *ALL), A.new_empty(0)


def _define(op: str, more: str, returns: str, vectors: bool, **members: Any) -> Callable[..., Any]:
    return define(
        f'{op}(Tensor A, str UPLO="L", str backend="auto"{more},'
        f" int subset_lo=0, int? subset_hi=None) -> {returns}",
        Declaration(
            layouts=partial(layouts, op, vectors),
            cuda=cuda.eigh,
            cpu=CpuKernel(cpu.eigh),
            reference=reference.eigh,
            cusolver=Cusolver(partial(cusolver.eigh, op), cusolver.plan),
            **members,
        ),
    )


def _define_pairs(op: str, info: str, **members: Any) -> Callable[..., Any]:
    def formula(*arguments: Any) -> Any:
        return _from_all_pairs(op, defined, *arguments)

    returns = f"(Tensor eigenvalues, Tensor eigenvectors{info})"
    members |= {"derivative": EighDerivative, "formula": formula}
    defined = _define(op, ", float broadening=0.0", returns, True, **members)
    return defined


def _define_values(op: str, whole: Callable[..., Any], **members: Any) -> Callable[..., Any]:
    def formula(A: Tensor, UPLO: str, backend: str, lo: int, hi: int | None) -> Tensor:
        return _from_all_pairs(op, whole, A, UPLO, backend, 0.0, lo, hi)[0]

    return _define(op, "", "Tensor", False, results=(VECTOR,), formula=formula, **members)


_FAILURE = Failure(_CAUSES.__getitem__)
_eigh = _define_pairs(
    "eigh",
    "",
    results=(VECTOR, MATRIX),
    failure=_FAILURE,
    replaces=Replacement("_linalg_eigh", _for_torch, picks_signs=True),
)
_eigh_ex = _define_pairs("eigh_ex", ", Tensor info", results=(VECTOR, MATRIX, NUMBER))
_eigvalsh = _define_values("eigvalsh", _eigh, failure=_FAILURE)
_eigvalsh_ex = _define_values("_eigvalsh_ex", _eigh_ex)
_backward = define(
    "_eigh_backward(Tensor w, Tensor V, Tensor? gw, Tensor? gV, float broadening, bool as_torch)"
    " -> Tensor",
    Declaration(
        layouts=lambda V, **_: (hermitian_gradient(V.shape, V.dtype),),
        operands={"w": Operand(1), "gw": Operand(1)},
        cuda=cuda.eigh_backward,
        cpu=CpuKernel(cpu.eigh_backward, cpu.supports_backward),
        formula=_gradient,
        fused=True,
    ),
)
