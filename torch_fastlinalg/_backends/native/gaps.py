"""The gradients of eigh and the SVD: see csrc/gaps/gaps.h."""

from typing import Any, NamedTuple

import torch

from ..._plan import SMALL
from ..._tensors import contiguous, value_rounding
from .failures import expose
from .product import Result, product
from .recorder import Recorder
from .spectral import scaled_outer_product
from .view import View


class Basis(NamedTuple):
    vectors: View
    cotangent: View | None
    inner: View | None = None

    def as_field(self) -> dict[str, Any]:
        return {"rows": self.vectors.shape[-2], **self._asdict()}


def _problem(
    r: Recorder, values: View, cotangents: View | None, like: View, **fields: Any
) -> dict[str, Any]:
    values, cotangents = r.flat(values.as_row()), cotangents and r.flat(cotangents.as_row())
    batch, _, n = values.shape
    shape = {"dtype": like.dtype, "batch": batch, "n": n}
    rounding = value_rounding(max(like.shape[-2:]), like.dtype)
    return {
        **shape,
        "values": values,
        "value_cotangents": cotangents,
        "rounding": rounding,
        **fields,
    }


def _with_phases(
    r: Recorder, problem: dict[str, Any], right: Basis, left: Basis | None = None
) -> Basis:
    """The right basis, with a cotangent that accounts for its phases."""
    if not right.vectors.dtype.is_complex:
        return right
    out = r.matrices(right.vectors.shape, right.vectors.dtype)
    bases = {"right": right.as_field(), "left": left and left.as_field()}
    r.launch("rotate_phases", **problem, **bases, out=out, columns=out.shape[-1])
    return right._replace(cotangent=out)


def _with_terms(r: Recorder, problem: dict[str, Any], **bases: Basis) -> dict[str, Any]:
    room = contiguous((problem["batch"], problem["n"], r.kernels.VECTOR_TERMS_BYTES), torch.uint8)
    fields = {name: basis.as_field() for name, basis in bases.items()}
    problem = {**problem, **fields, "all_terms": r.temporary(room).address}
    r.launch("find_vector_terms", **problem)
    return problem


def eigh_backward(
    r: Recorder,
    results: list[View],
    w: View,
    V: View,
    gw: View | None,
    gV: View | None,
    broadening: float,
    as_torch: bool,
) -> None:
    out, basis = r.flat(results[0].in_column_order()), Basis(r.flat(V), gV and r.flat(gV))
    problem = _problem(r, w, gw, V, broadening=broadening, as_torch=as_torch)
    vectors = basis.vectors
    if gV:
        basis = _with_phases(r, problem, basis)
    if V.shape[-1] <= SMALL:
        r.launch("eigh_gradient", **problem, left=basis.as_field(), out=out)
    elif not basis.cotangent:
        scaled_outer_product(r, vectors, problem["value_cotangents"], out, failure_flag=vectors)
    else:
        product(r, vectors.mH, basis.cotangent, out)
        r.launch(
            "divide_by_gaps", **_with_terms(r, problem, left=basis._replace(inner=out)), out=out
        )
        half = r.matrices(out.shape, out.dtype)
        product(r, vectors, out, half)
        product(r, half, vectors.mH, out, result=Result.HERMITIAN, failure_flag=vectors)
    if as_torch:
        expose(r, out, V, gw and gw.as_row(), gV)


def _paired(r: Recorder, basis: Basis, n: int) -> Basis:
    """The first n vectors, with their product by the cotangent."""
    vectors = basis.vectors.narrow(-1, 0, n)
    if not basis.cotangent:
        return Basis(vectors, None)
    cotangent, inner = (
        basis.cotangent.narrow(-1, 0, n),
        r.matrices((*vectors.batch, n, n), vectors.dtype),
    )
    product(r, vectors.mH, cotangent, inner)
    return Basis(vectors, cotangent, inner)


def _outside(r: Recorder, whole: Basis, paired: Basis) -> View:
    """What turns the paired vectors out of their span. The extra ones turn the other way."""
    assert whole.cotangent and paired.inner
    batch, rows, n = paired.vectors.shape
    part = r.matrices((batch, rows, n), paired.vectors.dtype)
    product(r, paired.vectors, paired.inner, part, factor=-1, addend=paired.cotangent)
    if extra := whole.vectors.shape[-1] - n:
        coupling = r.matrices((batch, extra, n), part.dtype)
        product(r, whole.cotangent.narrow(-1, n, extra).mH, paired.vectors, coupling)
        product(r, whole.vectors.narrow(-1, n, extra), coupling, part, factor=-1, addend=part)
    return part


def _through_vectors(r: Recorder, problem: dict[str, Any], U: Basis, V: Basis, out: View) -> None:
    batch, n = problem["batch"], problem["n"]
    V = _with_phases(r, problem, V, U)
    left, right = _paired(r, U, n), _paired(r, V, n)
    problem, middle = (
        _with_terms(r, problem, left=left, right=right),
        r.matrices((batch, n, n), out.dtype),
    )
    r.launch("divide_by_gaps", **problem, out=middle)
    tall = out.shape[-2] >= out.shape[-1]
    whole, longer, shorter = (U, left, right) if tall else (V, right, left)
    half = r.matrices(longer.vectors.shape, out.dtype)
    product(r, longer.vectors, middle if tall else middle.mH, half)
    if whole.cotangent and (rows := half.shape[-2]) > n:
        r.launch("add_outside", **problem, rows=rows, part=_outside(r, whole, longer), out=half)
    a, b = (half, shorter.vectors.mH) if tall else (shorter.vectors, half.mH)
    product(r, a, b, out, failure_flag=U.vectors)


def svd_backward(
    r: Recorder,
    results: list[View],
    U: View,
    S: View,
    Vh: View,
    gU: View | None,
    gS: View | None,
    gVh: View | None,
    as_torch: bool,
) -> None:
    out, n = r.flat(results[0]), S.shape[-1]
    problem = _problem(r, S, gS, out, singular=True, as_torch=as_torch)
    left, right = Basis(r.flat(U), gU and r.flat(gU)), Basis(r.flat(Vh.mH), gVh and r.flat(gVh.mH))
    if gU or gVh:
        _through_vectors(r, problem, left, right, out)
    else:
        paired = left.vectors.narrow(-1, 0, n)
        scaled = r.matrices(paired.shape, paired.dtype)
        r.copy(paired, scaled, scales=problem["value_cotangents"])
        product(r, scaled, right.vectors.narrow(-1, 0, n).mH, out, failure_flag=paired)
    if as_torch:
        expose(r, out, U, gU, gS and gS.as_row(), gVh)
