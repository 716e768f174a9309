"""Matrix functions from our eigh and products, where no kernel fuses them."""

from typing import Any

from torch import Tensor

from ..eigh.op import eigh_ex
from . import formulas
from .functions import Function, Table


def matrix_function(results: list[Tensor], A: Tensor, backend: str, **f: Any) -> None:
    w, V, _ = eigh_ex(A, backend=backend)
    values = formulas.value(V, Function(**f).table(w)), w, V
    for result, value in zip(results, values, strict=False):
        result.copy_(value)


def tabulated(results: list[Tensor], A: Tensor, V: Tensor, w: Tensor, **rows: Any) -> None:
    results[0].copy_(formulas.value(V, Table(w, **rows)))


def tabulated_derivative(
    results: list[Tensor], E: Tensor, A: Tensor, V: Tensor, w: Tensor, **rows: Any
) -> None:
    results[0].copy_(formulas.first_derivative(V, Table(w, **rows), E))
