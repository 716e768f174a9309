"""The inverse from a Cholesky factor, and its gradient."""

from enum import IntEnum
from typing import Any

from ..._runtime.plan import SMALL, Plan, ceil_div, round_up
from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..matmul.cuda import Output, Part, gemm
from ..shared.cuda_failures import failure_flags
from ..triangular.cuda import factor_gradient
from ..triangular.cuda_plan import TILES

SMALL_CONGRUENCE = Plan("native", "congruence_by_factor", "two substitutions in registers")


def inverse_leaf(batch: int, n: int) -> int:
    """The diagonal blocks that are inverted by substitution. Products join them, in pairs.

    That takes 1x11008 from 17.8 ms to 10.3, but 4x2048 from 0.63 to 1.0: matrices go one by one.
    """
    if n < 1024 * batch**2:
        return n
    return round_up(ceil_div(n, 1 << (ceil_div(n, 256) - 1).bit_length()), 64)


class Middle(IntEnum):
    """Of a FactorCongruence: see csrc/congruence/congruence.h."""

    IDENTITY = 0
    CHOLESKY = 1
    GAUSSIAN = 2


def small_congruence(r: CudaRecorder, middle: Middle, L: View, out: View, **fields: Any) -> None:
    fields = {k: r.flat(v) if isinstance(v, View) else v for k, v in fields.items()}
    L = r.flat(L)
    batch, n, _ = L.shape
    shape = {"dtype": L.dtype, "batch": batch, "n": n}
    r.launch(SMALL_CONGRUENCE, middle=middle, factor=L, out=out.address, **shape, **fields)


def _diagonal_blocks(M: View, size: int) -> list[View]:
    """Batches that hold the diagonal blocks of that size, and the smaller last one."""
    (batch, n, _), (_, down, across) = M.shape, M.strides
    count, rest = divmod(n, size)
    step = size * (down + across)
    views = [
        M.narrow(0, i, 1)._replace(shape=(count, size, size), strides=(step, down, across))
        for i in range(batch if count else 0)
    ]
    return views + [M.narrow(1, n - rest, rest).narrow(2, n - rest, rest)] * (rest > 0)


def _join_inverses(r: CudaRecorder, L: View, M: View, half: int, skip: int | None) -> None:
    """M₂₁ = -M₂₂ (L₂₁ M₁₁). The block above the diagonal holds the product in brackets."""
    parts = (0, half), (half, L.shape[-1] - half)

    def block(X: View, i: int, j: int) -> View:
        return X.narrow(1, *parts[i]).narrow(2, *parts[j])

    inner = block(M, 0, 1).mT
    flags = {"skip": skip, "skip_stride": 0}
    gemm(r, block(L, 1, 0), block(M, 0, 0), inner, b_part=Part.LOWER, **flags)
    gemm(r, block(M, 1, 1), inner, block(M, 1, 0), a_part=Part.LOWER, factor=-1, **flags)


def invert_triangle(r: CudaRecorder, L: View, M: View, skip: int | None = None) -> None:
    """The lower triangle of M = L⁻¹. The rest of M is left undefined."""
    with r.scope():
        L, M = r.flat(L), r.flat(M)
        batch, n, _ = L.shape
        # The blocks of a lone matrix can share its flag, but their launches cost an idle one more.
        size = n if skip and (batch > 1 or n < 2048) else inverse_leaf(batch, n)
        whole = size >= L.shape[-1]
        leaves = (
            [(L, M)] if whole else zip(*(_diagonal_blocks(X, size) for X in (L, M)), strict=True)
        )
        for T, X in leaves:
            shape = {"dtype": T.dtype, "batch": T.shape[0], "n": T.shape[1], "nrhs": T.shape[1]}
            r.launch(TILES, **shape, triangle=T, x=X, skip=skip, skip_stride=whole)
        while size < L.shape[-1]:
            for T, X in zip(*(_diagonal_blocks(X, 2 * size) for X in (L, M)), strict=True):
                if T.shape[-1] > size:
                    _join_inverses(r, T, X, size, skip)
            size *= 2


def adjoint_times(r: CudaRecorder, M: View, W: View, out: View, **options: Any) -> None:
    """The lower triangle of Mᴴ W, for two lower triangles."""
    gemm(r, M.mH, W, out, a_part=Part.UPPER, b_part=Part.LOWER, **options)


def mirrored_gemm(r: CudaRecorder, M: View, W: View, out: View, **options: Any) -> View:
    """The same made Hermitian, for operands that may lie on and above the diagonal of `out`.

    Returns the diagonal as it was computed, as a column.
    """
    n, diagonal = out.shape[-1], r.matrices((*out.shape[:-1], 1), out.dtype)
    adjoint_times(r, M, W, out, result=Output.LOWER_ONLY, diagonal=diagonal.address, **options)
    out = r.flat(out)
    shape = {"dtype": out.dtype, "batch": out.shape[0], "n": n}
    r.launch("mirror", **shape, out=out, diagonal=diagonal.address)
    return diagonal


def cholesky_inverse(r: CudaRecorder, results: list[View], L: View, upper: bool) -> None:
    """As LAPACK's potri, in the result's own memory: L⁻ᴴ takes the upper triangle for a while."""
    L, X = L.mH if upper else L, r.flat(results[0])
    if X.shape[-1] <= SMALL:
        return small_congruence(r, Middle.IDENTITY, L, X)
    invert_triangle(r, L, X.mH)
    mirrored_gemm(r, X.mH, X.mH, X)


def cholesky_inverse_backward(
    r: CudaRecorder, results: list[View], L: View, X: View, grad: View, upper: bool
) -> None:
    (gL,) = results
    G = r.matrices(X.shape, X.dtype)
    gemm(r, grad, X, gL)
    gemm(r, X, gL, G)
    L, gL = (L.mH, gL.mH) if upper else (L, gL)
    factor_gradient(r, L, G, gL, failure_flag=failure_flags(r, X.row(-1)))
