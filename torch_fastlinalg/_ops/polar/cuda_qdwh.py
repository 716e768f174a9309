"""The orthonormal polar factor of a large matrix, by iteration: see csrc/qdwh/qdwh.h."""

from typing import Any

import torch

from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..._tensors import contiguous
from ..cholesky import cuda as cholesky
from ..cholesky_inverse.cuda import adjoint_times, invert_triangle
from ..matmul.cuda import Output, Part, gemm, wide_gram


class Iteration:
    """Overwrites X, which is dense, scaled and not wide."""

    def __init__(self, r: CudaRecorder, X: View) -> None:
        (batch, _, n), real = X.shape, X.dtype.to_real()
        self.r, self.X = r, X
        steps = (
            r.kernels.SINGLE_QDWH_STEPS if real is torch.float32 else r.kernels.DOUBLE_QDWH_STEPS
        )
        self.weights, self.growths = (r.temporary(contiguous((steps, batch), real)) for _ in "ab")
        self.factor = r.temporary(contiguous([batch], real))
        self.idle = r.temporary(contiguous((steps + 1, batch), torch.int32))
        unit = r.temporary(contiguous([n], X.dtype))
        self.identity = unit._replace(
            shape=(batch, n, n), strides=(0, 1, -1)
        )  # Its lower triangle.
        arrays = {"weights": self.weights, "growths": self.growths, "last_factor": self.factor}
        arrays |= {"idle": self.idle, "unit": unit}
        self.fields: dict[str, Any] = {name: view.address for name, view in arrays.items()}
        self.fields |= {"dtype": X.dtype, "batch": batch, "n": n, "steps": steps}
        # Flags for the matrices that have no result.
        self.declined = self.idle.narrow(0, steps, 1).address

    def _squares(self, dtype: torch.dtype) -> tuple[View, View, View]:
        r, (batch, _, n) = self.r, self.X.shape
        info = r.temporary(contiguous([batch], torch.int32))
        r.clear(info)
        return r.matrices((batch, n, n), dtype), r.matrices((batch, n, n), dtype), info

    def _lengths(self, G: View) -> int:
        sums = self.r.temporary(contiguous(G.shape[:-1], G.dtype.to_real()))
        self.r.launch("column_sums", **G.as_problem(), source=G, sums=sums.address)
        return sums.address

    def _schedule(self, skip: int | None, **options: Any) -> None:
        r, X = self.r, self.X
        G, L, info = self._squares(torch.promote_types(X.dtype, torch.float64))
        if skip:
            r.clear(G)
            r.clear(L)
        wide_gram(r, X, G, result=Output.HERMITIAN, skip=skip)
        gram = self._lengths(G)
        cholesky.factor(r, G, L, info, skip=skip)
        invert_triangle(r, L, G, skip)
        adjoint_times(r, G, G, L, result=Output.HERMITIAN, skip=skip)
        r.launch(
            "qdwh_schedule",
            **self.fields,
            **options,
            gram=gram,
            inverse=self._lengths(L),
            skip=skip,
        )

    def run(
        self,
        U: View,
        done: View | None = None,
        largest: View | None = None,
        skip: int | None = None,
    ) -> None:
        """Without `done` it takes any rank, and U may fall short where X has only rounding."""
        r, X = self.r, self.X
        with r.scope():
            self._schedule(skip, largest=largest and largest.address, any_rank=done is None)
        G, L, info = self._squares(X.dtype)
        r.clear(G)
        for step in range(self.fields["steps"]):
            idle = self.idle.narrow(0, step, 1).address
            weight, growth = (
                r.flat(x.narrow(0, step, 1).as_matrices()) for x in (self.weights, self.growths)
            )
            gemm(
                r,
                X.mH,
                X,
                G,
                scale=weight,
                addend=self.identity,
                result=Output.LOWER_ONLY,
                skip=idle,
            )
            cholesky.factor(r, G, L, info, skip=idle)
            invert_triangle(r, L, G, idle)
            gemm(r, X, G.mH, U, b_part=Part.UPPER, skip=idle)
            gemm(r, U, G, X, b_part=Part.LOWER, scale=growth, addend=X, skip=idle)
        r.copy(X, X, scales=self.factor.as_matrices())
        last: dict[str, Any] = {"skip": self.declined, "bounded": True}
        gemm(r, X.mH, X, G, factor=-1, addend=self.identity, result=Output.HERMITIAN, **last)
        if done:
            r.launch("qdwh_judge", **self.fields, errors=self._lengths(G), done=done.address)
        gemm(r, X, G, U, factor=0.5, addend=X, **last)


def hermitian_part(r: CudaRecorder, U: View, A: View, H: View, factor: float, skip: int) -> None:
    """Of factor · Uᴴ A. The rounding of U then moves its eigenvalues only in second order."""
    gemm(r, U.mH, A, H, factor=factor / 2, result=Output.LOWER_ONLY, skip=skip)
    gemm(r, A.mH, U, H, factor=factor / 2, result=Output.HERMITIAN, addend=H, skip=skip)
