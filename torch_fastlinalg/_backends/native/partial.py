"""The update of a Cholesky factor, and the pivoted factor of a semidefinite matrix."""

from ..._plan.cholesky import UPDATE, plan_pivoted
from ..._tensors import default_tolerance
from .recorder import Recorder
from .view import View


def cholesky_update(
    r: Recorder, results: list[View], L: View, V: View, downdate: bool, upper: bool
) -> None:
    factor, info = results
    if not factor.numel():
        return
    L, V = (r.flat(view.over(factor.batch)) for view in (L.mH if upper else L, V))
    batch, n, vectors = V.shape
    operands = {"l": L, "v": V, "factor": r.flat(factor.mH if upper else factor)}
    shape = {"dtype": L.dtype, "batch": batch, "n": n, "vectors": vectors}
    r.launch(UPDATE, **shape, **operands, info=info.address, downdate=downdate)


def cholesky_pivoted(
    r: Recorder, results: list[View], A: View, _: int | None, tol: float | None
) -> None:
    A = r.flat(A)
    batch, n, _ = A.shape
    names = "factor", "pivots", "ranks", "info"
    r.launch(
        plan_pivoted(batch, n, r.gpu),
        dtype=A.dtype,
        batch=batch,
        n=n,
        width=results[0].shape[-1],
        a=A,
        tolerance=default_tolerance(n, A.dtype) if tol is None else tol,
        **{name: view.address for name, view in zip(names, results, strict=True)},
    )
