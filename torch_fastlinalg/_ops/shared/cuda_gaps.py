"""What the gradients of eigh and the SVD share: see csrc/gaps/gaps.h."""

from typing import Any, NamedTuple

import torch

from ..._runtime.recorder import CudaRecorder, Recorder
from ..._runtime.view import View
from ..._tensors import contiguous, value_rounding


class Basis(NamedTuple):
    vectors: View
    cotangent: View | None
    inner: View | None = None

    def as_field(self) -> dict[str, Any]:
        return {"rows": self.vectors.shape[-2], **self._asdict()}


def gap_problem(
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


def with_phases(
    r: CudaRecorder, problem: dict[str, Any], right: Basis, left: Basis | None = None
) -> Basis:
    """The right basis, with a cotangent that accounts for its phases."""
    if not right.vectors.dtype.is_complex:
        return right
    out = r.matrices(right.vectors.shape, right.vectors.dtype)
    bases = {"right": right.as_field(), "left": left and left.as_field()}
    r.launch("rotate_phases", **problem, **bases, out=out, columns=out.shape[-1])
    return right._replace(cotangent=out)


def with_terms(r: CudaRecorder, problem: dict[str, Any], **bases: Basis) -> dict[str, Any]:
    room = contiguous((problem["batch"], problem["n"], r.kernels.VECTOR_TERMS_BYTES), torch.uint8)
    fields = {name: basis.as_field() for name, basis in bases.items()}
    problem = {**problem, **fields, "all_terms": r.temporary(room).address}
    r.launch("find_vector_terms", **problem)
    return problem
