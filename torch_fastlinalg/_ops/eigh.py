"""eigh, eigh_ex and eigvalsh."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._backends import aten, cusolver, native
from .._plan import plan_eigh
from .._target import is_capturing, target_of
from .._tensors import column_major, diagonal, identity_like, per_matrix, promoted, working_dtype
from . import checks
from .matmul import matmul
from .registry import Derivative, define, save

_CAUSES = {
    1: "the input holds NaN or Inf",
    2: "no accurate result: the eigenvalues overflow, or the algorithm did not converge",
}


def _allocate(op: str, A: Tensor, UPLO: str, backend: str) -> tuple[Tensor, Tensor | None, Tensor]:
    checks.square(op, "A", A, checks.EIGH_LIMIT)
    checks.one_of(op, "UPLO", UPLO.upper(), ("L", "U"))
    checks.backend(op, backend, A)
    w = A.new_empty(A.shape[:-1], dtype=working_dtype(A).to_real())
    V = None if op == "eigvalsh" else column_major(A, A.shape)
    return w, V, A.new_empty(A.shape[:-2], dtype=torch.int32)


def _returned(op: str, w: Tensor, V: Tensor | None, info: Tensor) -> Any:
    return (w, V, info) if op == "eigh_ex" else (w, V) if op == "eigh" else w


def _fake(op: str, A: Tensor, UPLO: str, backend: str) -> Any:
    return _returned(op, *_allocate(op, A, UPLO, backend))


def _compute(op: str, A: Tensor, UPLO: str, backend: str) -> Any:
    w, V, info = _allocate(op, A, UPLO, backend)
    if A.numel() == 0:
        return _returned(op, w, V, info.zero_())
    A, upper, target = promoted(A), UPLO in "Uu", target_of(A)
    n = A.shape[-1]
    plan = plan_eigh(A.dtype, info.numel(), n, target and target.gpu, backend, V is not None)
    if target is None:
        aten.eigh(A.mH if upper else A, w, V, info)
    elif plan.backend == "native":
        native.eigh(target, plan, A, upper, w, V, info)
    elif plan.capturable or not is_capturing(A):
        cusolver.eigh(A.mH if upper else A, w, V, info, plan.workspace_bytes)
    else:
        raise RuntimeError(
            f"fastlinalg.{op}: backend 'cusolver' cannot be captured in a CUDA graph at n = {n}"
        )
    if op != "eigh_ex":
        checks.raise_if_failed(op, info, _CAUSES.__getitem__)
    return _returned(op, w, V, info)


def _without_failures(w: Tensor, V: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which matrices succeeded, and stand-ins for the others that give zero derivatives."""
    solved = ~w.isnan().any(-1, keepdim=True)
    return solved, w.where(solved, 0), V.where(solved[..., None], 0)


def _divide_by_gaps(X: Tensor, w: Tensor, ignored_if_tied: Tensor) -> Tensor:
    """X[i, j] / (w[j] - w[i]), with zeros on the diagonal and at the ties that are marked."""
    gaps = w[..., None, :] - w[..., :, None]
    ignored = (identity_like(gaps) == 1) | (ignored_if_tied & (gaps == 0))
    return X.where(~ignored, 0) / gaps.where(~ignored, 1)


class Eigh(Derivative):
    """With P = Vᴴ dA V: dw = diag(P), and dV = V (P / gaps) off the diagonal.

    Complex eigenvectors are defined up to a phase, and a loss must not depend on it.
    """

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        save(ctx, *output[:2])
        ctx.extra_outputs = len(output) - 2
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, gw: Tensor | None, gV: Tensor | None, *_: None) -> tuple[Tensor | None]:
        solved, w, V = _without_failures(*ctx.saved_tensors)
        gw = torch.zeros_like(w) if gw is None else gw.where(solved, 0)
        if gV is None:
            return (matmul(V * gw[..., None, :], V.mH),)
        gV = gV.where(solved[..., None], 0)
        # A tie is harmless only if the loss reads neither vector. A zero numerator proves nothing:
        # V f(w) Vᴴ has one at a tie, and its gradient there is not zero.
        unread = (gV == 0).all(-2)
        X = matmul(V.mH, gV)
        inner = _divide_by_gaps(0.5 * (X - X.mH), w, unread[..., None, :] & unread[..., :, None])
        return (matmul(V, matmul(inner + gw.diag_embed(), V.mH)),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor | None, ...]:
        solved, w, V = _without_failures(*saved)
        P = matmul(matmul(V.mH, dA.where(solved[..., None], 0)), V)
        dV = matmul(V, _divide_by_gaps(P, w, per_matrix(~solved.all(-1))))
        return diagonal(P).real.clone(), dV, *[None] * ctx.extra_outputs


def _define(op: str, returns: str, derivative: Any) -> Any:
    schema = f'{op}(Tensor A, str UPLO="L", str backend="auto") -> {returns}'
    return define(schema, partial(_compute, op), partial(_fake, op), derivative)


def _differentiable_eigvalsh(A: Tensor, UPLO: str, backend: str) -> Tensor:
    checks.square("eigvalsh", "A", A, checks.EIGH_LIMIT)
    try:
        return eigh(A, UPLO, backend)[0]
    except torch.linalg.LinAlgError as error:
        raise torch.linalg.LinAlgError(str(error).replace(".eigh:", ".eigvalsh:")) from None


eigh = _define("eigh", "(Tensor eigenvalues, Tensor eigenvectors)", Eigh)
eigh_ex = _define("eigh_ex", "(Tensor eigenvalues, Tensor eigenvectors, Tensor info)", Eigh)
eigvalsh = _define("eigvalsh", "Tensor", _differentiable_eigvalsh)
