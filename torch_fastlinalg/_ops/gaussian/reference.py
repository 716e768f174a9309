"""The Gaussian's terms from our Cholesky and solve, where no kernel fuses them."""

from torch import Tensor

from ..._tensors import diagonal
from ..cholesky.op import cholesky_ex
from ..triangular.op import solve_triangular


def gaussian(results: list[Tensor], A: Tensor, B: Tensor) -> None:
    L, info = cholesky_ex(A)
    Z = solve_triangular(L, B, upper=False)
    squares = (Z.conj() * Z).real if Z.is_complex() else Z.square()
    values = squares.sum(-2), 2 * diagonal(L).real.log().sum(-1), info, L, Z
    for result, value in zip(results, values, strict=False):
        result.copy_(value)
