"""The solves through ATen, which is BLAS on the CPU."""

from functools import partial

from torch import Tensor
from torch.linalg import solve_triangular as _solve

from ..shared.reference import folded


def solve_triangular(
    results: list[Tensor], A: Tensor, B: Tensor, upper: bool, left: bool, unitriangular: bool
) -> None:
    (X,), options = results, {"upper": upper == left, "unitriangular": unitriangular}
    if A.shape[:-2] == X.shape[:-2] and all(A.stride()):
        X.copy_(_solve(A, B, upper=upper, left=left, unitriangular=unitriangular))
    else:
        folded(partial(_solve, **options), *(M if left else M.mT for M in (A, B, X)))


def cholesky_solve(results: list[Tensor], B: Tensor, L: Tensor, upper: bool) -> None:
    def twice(L: Tensor, B: Tensor) -> Tensor:
        return _solve(L.mH, _solve(L, B, upper=False), upper=True)

    (X,), L = results, L.mH if upper else L
    if L.shape[:-2] == X.shape[:-2] and all(L.stride()):
        X.copy_(twice(L, B))
    else:
        folded(twice, L, B, X)
