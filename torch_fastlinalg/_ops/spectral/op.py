"""The private ops behind `spectral`: V f(w) Vᴴ, differentiated as a whole.

The eigendecomposition enters as a constant, and each op claims the derivative for A itself, whose
value it never reads. Derivatives up to the second are formulas in that constant V, and a guard op
makes the third raise.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._runtime import checks
from ..._runtime.autograd import Derivative, save
from ..._runtime.declaration import MATRIX, VECTOR, Cusolver, Declaration, Operand
from ..._runtime.registry import define
from ..._tensors import (
    Layout,
    broadcast_shapes,
    column_major,
    diagonal,
    hermitian_gradient,
    widened,
)
from ..eigh import cusolver
from ..eigh.op import check_eigenproblem, eigh_ex
from ..eigh.op import layouts as eigh_layouts
from . import cuda, formulas, reference
from .functions import KINDS, Function, Table

_TABLE = "Tensor w, Tensor values, Tensor slopes, Tensor? curvatures=None"
_FUNCTION = "str kind, float power, float eps, bool relative, float? low, float? high"


def _broadcast(*tensors: Tensor | None) -> tuple[int, ...]:
    return broadcast_shapes(*(x.shape for x in tensors if x is not None))


def _changes(V: Tensor, table: Table, tangents: tuple[Tensor | None, ...]) -> list[Tensor | None]:
    """The table of the change in f, from the tangents of its three rows."""
    solved = formulas.is_solved(V, table)
    rows = (x if x is None else x.where(solved, 0) for x in tangents)
    return [V.where(solved, 0), table.points.where(solved, 0), *rows]


def _second_derivative(A: Tensor, V: Tensor, table: Table, E: Tensor, H: Tensor) -> Tensor:
    if table.curvatures is None:
        return _refuse(E).expand(_broadcast(V, table.values, E, H))
    return formulas.second_derivative(_first_order(V, A, table.values), table, E, H)


class Tabulated(Derivative):
    """The table has a derivative of its own when f has parameters."""

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        A, V, *rows = ctx.saved_tensors
        gA = _first_derivative(grad, A, V, *rows) if ctx.wanted[0] else None
        if not ctx.wanted[3]:
            return (gA,)
        table = Table(*rows)
        solved = formulas.is_solved(V, table)
        P = formulas.in_basis(V, grad, solved)
        # Zero, but for the derivative of these gradients by A.
        moved = widened((P * formulas.in_basis(V, A - A.detach(), solved).conj()).real)
        g_values, g_slopes = formulas.table_gradients(_masked(table, solved), moved)
        return gA, None, None, g_values + diagonal(P).real[..., None, :], g_slopes

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor, *tangents: Tensor) -> Tensor:
        A, V, *rows = saved
        return _first_derivative(dA, A, V, *rows) + tabulated(
            A, *_changes(V, Table(*rows), tangents[2:])
        )


def _masked(table: Table, solved: Tensor) -> Table:
    w, values, slopes = (row.detach().where(solved, 0) for row in table[:3])
    return Table(w, values, slopes, None)


class FirstDerivative(Derivative):
    """The derivative in the direction E, which is linear and self-adjoint in E."""

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        E, A, V, *rows = ctx.saved_tensors
        table = Table(*rows)
        gE = _first_derivative(grad, A, V, *rows) if ctx.wanted[0] else None
        gA = _second_derivative(A, V, table, E, grad) if ctx.wanted[1] else None
        if not ctx.wanted[4]:
            return gE, gA
        solved, V = formulas.is_solved(V, table), _first_order(V, A, A)
        gK = formulas.in_basis(V, E, solved) * formulas.in_basis(V, grad, solved).conj()
        return (
            gE,
            gA,
            None,
            None,
            *formulas.table_gradients(_masked(table, solved), widened(gK.real)),
        )

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dE: Tensor, dA: Tensor, *tangents: Tensor) -> Tensor:
        E, A, V, *rows = saved
        table = Table(*rows)
        own = _first_derivative(E, A, *_changes(V, table, tangents[2:]))
        return _first_derivative(dE, A, V, *rows) + _second_derivative(A, V, table, E, dA) + own


class Named(Derivative):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.function = inputs[2:]
        ctx.mark_non_differentiable(*output[1:])
        save(ctx, inputs[0], *output[1:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None]:
        return (None if grad is None else _backward(*ctx.saved_tensors, grad, *ctx.function),)

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], dA: Tensor) -> tuple[Tensor, None, None]:
        return _named_derivative(*saved, dA, *ctx.function), None, None


def _named_derivative(A: Tensor, w: Tensor, V: Tensor, E: Tensor, *f: Any) -> Tensor:
    return _first_derivative(E, A, V, *Function(*f).table(w))


def _named_layouts(A: Tensor, backend: str, kind: str, **_: object) -> tuple[Layout | None, ...]:
    checks.one_of("spectral", "kind", kind, KINDS)
    w, V, _info = eigh_layouts(f"spectral.{kind}", True, A, "L", backend)
    return V, w, V


def _by_table(A: Tensor, backend: str, f: Function) -> Tensor:
    check_eigenproblem(f"spectral.{f.kind}", "A", A, backend)
    w, V, _ = eigh_ex(A if f.relative else A.detach(), backend=backend)
    if f.relative:  # The shift follows the largest eigenvalue, and so joins A's own change.
        A = A + (f.eps * w[..., -1:].clamp(min=0)).expand_as(w).diag_embed()
    return tabulated(A, V.detach(), *f.table(w.detach()))


def _differentiable_named(A: Tensor, backend: str, *members: Any) -> Tensor:
    f = Function(*members)
    return _by_table(A, backend, f) if f.relative else _with_pairs(A, backend, *f)[0]


def named(A: Tensor, backend: str, *members: Any) -> Tensor:
    """The function that the members of a `Function` name."""
    # A graph would be specialised to the numbers that it passes to an op, and these may vary.
    if torch.compiler.is_dynamo_compiling() or any(isinstance(x, Tensor) for x in members):
        return _by_table(A, backend, Function(*members))
    return _named(A, backend, *members)


class FirstOrder(Derivative):
    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, A, values = ctx.saved_tensors
        refused = _refuse(grad).real.sum()
        return None, *(refused.expand(x.shape).to(x.dtype) for x in (A, values))

    @staticmethod
    def jvp(ctx: Any, saved: list[Tensor], *_: Tensor) -> Tensor:
        return _refuse(saved[0])


def _raise(*_: object, **__: object) -> None:
    raise NotImplementedError(
        "fastlinalg.spectral: third derivatives are not supported, and second derivatives need a "
        "function that has them. Where the eigenvalues are distinct, build the function from eigh."
    )


def _like(x: Tensor) -> tuple[Layout]:
    return (Layout(x.shape, torch.empty_like(x, device="meta").stride(), x.dtype),)


_VARYING = dict.fromkeys(("power", "eps"), math.isfinite)
_function = partial(
    Declaration,
    varying=_VARYING,
    cuda=cuda.matrix_function,
    reference=reference.matrix_function,
    cusolver=Cusolver(reference.matrix_function, cusolver.plan),
)
_named = define(
    f"_matrix_function(Tensor A, str backend, {_FUNCTION}) -> Tensor",
    _function(
        layouts=lambda **arguments: _named_layouts(**arguments)[:1], formula=_differentiable_named
    ),
)
_with_pairs = define(
    f"_matrix_function_ex(Tensor A, str backend, {_FUNCTION}) -> (Tensor, Tensor w, Tensor V)",
    _function(layouts=_named_layouts, results=(MATRIX, VECTOR, MATRIX), derivative=Named),
)
_backward = define(
    f"_matrix_function_backward(Tensor A, Tensor w, Tensor V, Tensor grad, {_FUNCTION}) -> Tensor",
    Declaration(
        layouts=lambda V, **_: (hermitian_gradient(V.shape, V.dtype),),
        operands={"w": Operand(1)},
        varying=_VARYING,
        cuda=cuda.matrix_function_backward,
        formula=_named_derivative,
        fused=True,
    ),
)
tabulated = define(
    f"_spectral(Tensor A, Tensor V, {_TABLE}) -> Tensor",
    Declaration(
        layouts=lambda V, values, **_: (column_major(_broadcast(V, values), V.dtype),),
        cuda=cuda.tabulated,
        reference=reference.tabulated,
        derivative=Tabulated,
    ),
)
_first_derivative = define(
    f"_spectral_slope(Tensor E, Tensor A, Tensor V, {_TABLE}) -> Tensor",
    Declaration(
        layouts=lambda A, V, **others: (
            hermitian_gradient(_broadcast(V, *others.values()), V.dtype),
        ),
        cuda=cuda.tabulated_derivative,
        reference=reference.tabulated_derivative,
        derivative=FirstDerivative,
    ),
)
# V, marked as depending on A and the values.
_first_order = define(
    "_first_order(Tensor V, Tensor A, Tensor values) -> Tensor",
    Declaration(
        layouts=lambda V, **_: _like(V),
        reference=lambda results, V, **_: results[0].copy_(V),
        derivative=FirstOrder,
    ),
)
# An op, so that compiled code raises when it runs such a derivative, not when it traces one.
_refuse: Any = define(
    "_refuse(Tensor x) -> Tensor",
    Declaration(layouts=_like, reference=_raise, formula=lambda x: _refuse(x.detach())),
)
