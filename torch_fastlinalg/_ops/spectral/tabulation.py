"""Makes a table of a user's function of the eigenvalues, with derivatives from torch's autograd."""

import contextlib
from collections.abc import Callable

import torch
from torch import Tensor

from ..._errors import argument_error
from ..._recomputation import lifted_hooks
from ..._runtime import torch_private
from ..._tensors import widened
from .functions import Table

_Function = Callable[[Tensor], Tensor]


def _checked(w: Tensor, values: Tensor) -> Tensor:
    if values.shape != w.shape or values.is_complex():
        raise argument_error(
            "spectral.apply",
            f"f must give one real number for each eigenvalue, but it turned shape "
            f"{tuple(w.shape)} into {values.dtype} {tuple(values.shape)}",
        )
    return values


def _with_slopes(f: _Function, w: Tensor) -> tuple[Tensor, Tensor]:
    """Plain calls avoid `torch.func`, whose first use imports the compiler, for over a second."""
    if torch.compiler.is_compiling() or w.is_inference() or not torch_private.is_plain((w,)):
        values, pull_back = torch.func.vjp(f, w)[:2]
        return values, pull_back(torch.ones_like(_checked(w, values)))[0]
    values = _checked(w, f(w))
    with torch.enable_grad():
        x = w if w.requires_grad else w.detach().requires_grad_()
        total = (values if x is w else f(x)).sum()
        if not total.requires_grad:
            return values, torch.zeros_like(w)
        keeps = values.requires_grad
        return values, torch.autograd.grad(total, x, create_graph=keeps, materialize_grads=True)[0]


def _curvatures(f: _Function, w: Tensor) -> Tensor:
    return _with_slopes(lambda x: _with_slopes(f, x)[1], w)[1].detach()


def _rows(f: _Function, w: Tensor, curvatures: Tensor | None) -> Table:
    values, slopes = _with_slopes(f, w)
    if values.requires_grad:
        # Where f is not finite, neither is its derivative by its parameters, even times zero.
        good = values.isfinite()
        again, slopes = _with_slopes(f, w.where(good, 1))
        values = again.where(good, torch.nan)
    w, values, slopes = (row.to(w.dtype).unsqueeze(-2) for row in (w, values, slopes))
    return Table(w, values, slopes, None if curvatures is None else curvatures.unsqueeze(-2))


def tabulate(f: _Function, w: Tensor) -> Table:
    w, transformed = widened(w), torch_private.is_transformed()
    if torch.compiler.is_compiling():
        # Compiled code has second derivatives only from function transforms inside it.
        return _rows(f, w, _curvatures(f, w) if transformed else None)
    # `torch.func.vjp` refuses to run under the hooks of checkpointing, and f saves only vectors.
    with lifted_hooks():
        curvatures = None
        if transformed or torch.is_grad_enabled():
            # f need not have a second derivative. Asking for that of the result then raises.
            with contextlib.suppress(RuntimeError):
                curvatures = _curvatures(f, w)
        return _rows(f, w, curvatures)
