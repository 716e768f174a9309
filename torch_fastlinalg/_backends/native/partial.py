"""The update of a Cholesky factor, and the pivoted factor of a semidefinite matrix."""

from ..._plan.cholesky import UPDATE, plan_pivoted
from ..._plan.cpu import plan_columns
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
    plan = plan_columns("update", n, n, vectors, r.target) if r.target.vector_bytes else UPDATE
    r.launch(plan, **shape, **operands, info=info.address, downdate=downdate)


def cholesky_pivoted(
    r: Recorder, results: list[View], A: View, _: int | None, tol: float | None
) -> None:
    A = r.flat(A)
    (batch, n, _), width = A.shape, results[0].shape[-1]
    if r.target.vector_bytes:
        plan = plan_columns("pivoted", n, width, min(n, width), r.target)
    else:
        plan = plan_pivoted(batch, n, r.gpu)
    names = "factor", "pivots", "ranks", "info"
    r.launch(
        plan,
        dtype=A.dtype,
        batch=batch,
        n=n,
        width=width,
        a=A,
        tolerance=default_tolerance(n, A.dtype) if tol is None else tol,
        **{name: view.address for name, view in zip(names, results, strict=True)},
    )
