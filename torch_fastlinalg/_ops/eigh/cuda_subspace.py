"""A few eigenpairs at one end of a large matrix's spectrum: see csrc/subspace/subspace.h."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..._runtime.plan import Plan, round_up
from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View
from ..._tensors import contiguous
from ..cholesky import cuda as cholesky
from ..matmul.cuda import gemm
from ..qr import cuda as qr

_PLAN = Plan("native", "hermitian_copy", "Chebyshev-filtered subspace iteration, with a proof")


def block_width(batch: int, n: int, wanted: range) -> int:
    """0 where the direct solver is quicker. 128 loses 10% to 64 at n = 4096, and gains at 8192."""
    width, at_end = (
        round_up(3 * len(wanted), 128 if n > 4096 else 64),
        wanted.start == 0 or wanted.stop == n,
    )
    return width if at_end and 32 * width <= n and batch <= 32 else 0


def _rounds(eps: float, n: int, width: int) -> int:
    """Enough for the edge of a random matrix's spectrum, where gaps shrink as n^(-2/3)."""
    digits = -math.log10(eps)
    return 1 + math.ceil(digits * (n / width) ** (1 / 3) / 9.5)


class Iteration:
    """`decompose(A, w, V, info)` solves its small eigenproblems."""

    def __init__(
        self, r: CudaRecorder, A: View, width: int, decompose: Callable[..., None]
    ) -> None:
        (batch, n, _), self.r, self.A, self._decompose = A.shape, r, A, decompose
        self.matrix, self.moved = (r.matrices(A.shape, A.dtype) for _ in range(2))
        self.X, self.image, self.Q, self.spare = (
            r.matrices((batch, n, width), A.dtype) for _ in range(4)
        )
        self.ritz, self.weights, self.scale = self._reals(width), self._reals(width), self._reals()
        self.idle = r.temporary(contiguous((r.kernels.MOST_DEGREE // 2, batch), torch.int32))
        self.largest, self.status = (r.temporary(contiguous([batch], torch.int32)) for _ in "ab")
        state = r.temporary(contiguous((batch, r.kernels.SUBSPACE_STATE_BYTES), torch.uint8))
        arrays = {"matrix": self.matrix, "block": self.X, "image": self.image, "ritz": self.ritz}
        arrays |= {"weights": self.weights, "scale": self.scale, "idle": self.idle}
        arrays |= {"diagonal": self._reals(n), "state": state}
        self.fields: dict[str, Any] = {name: view.address for name, view in arrays.items()}
        self.fields |= {"dtype": A.dtype, "batch": batch, "n": n, "width": width}

    def _reals(self, *shape: int) -> View:
        return self.r.temporary(contiguous((self.A.shape[0], *shape), self.A.dtype.to_real()))

    def _idle(self, pair: int = 0) -> int:
        return self.idle.narrow(0, pair, 1).address

    def _begin(self, negated: bool) -> None:
        r, (batch, n, _), steps = self.r, self.A.shape, self.r.kernels.LANCZOS_STEPS
        shape = {"dtype": self.A.dtype, "batch": batch, "n": n}
        r.launch(_PLAN, **shape, a=self.A, out=self.moved, negated=negated)
        scaled = {"source": self.moved, "target": self.matrix, "largest": self.largest.address}
        r.launch("scale", **self.A.as_problem(), **scaled, target_rows=n)
        T, nodes, V = self._reals(steps, steps).mT, self._reals(steps), self._reals(steps, steps).mT
        parts = {"tridiagonal": T, "nodes": nodes, "vectors": V, "last_coupling": self._reals()}
        lanczos = {name: view.address for name, view in parts.items()}
        r.launch("subspace_probe", **self.fields, **lanczos)
        self._decompose(T, nodes, V, self.status)
        r.launch("subspace_begin", **self.fields, **lanczos)

    def _filter(self, matrix: View) -> None:
        """In place. The recurrence's terms carry signs that make each step an addition."""
        even, odd, scale = self.X, self.spare, self.scale.as_matrices()
        for pair in range(self.idle.shape[0]):
            options: dict[str, Any] = {"scale": scale, "skip": self._idle(pair)}
            first: dict[str, Any] = {"addend": odd} if pair else {"factor": 0.5}
            gemm(self.r, matrix, even, odd, **options, **first)
            gemm(self.r, matrix, odd, even, **options, factor=-1, addend=even)

    def _rayleigh_ritz(self, small: View, vectors: View) -> None:
        r, skip = self.r, self._idle()
        qr.factor(r, self.X, vectors, self.Q)
        gemm(r, self.matrix, self.Q, self.spare, skip=skip)
        gemm(r, self.Q.mH, self.spare, small, skip=skip)
        self._decompose(small, self.ritz, vectors, self.status)
        gemm(r, self.Q, vectors, self.X, skip=skip)
        gemm(r, self.spare, vectors, self.image, skip=skip)

    def _move_pairs(self, count: int, **options: Any) -> None:
        X, weighted = self.X.narrow(-1, 0, count), self.spare.narrow(-1, 0, count)
        self.r.copy(X, weighted, scales=self.weights.narrow(-1, 0, count).as_row())
        gemm(self.r, weighted, X.mH, self.moved, addend=self.matrix, **options)

    def run(
        self, w: View, V: View | None, info: View, done: View, highest: bool, slack: float
    ) -> None:
        """Fills the results of the matrices that it marks as `done`."""
        r, (batch, n, width), count = self.r, self.X.shape, w.shape[-1]
        self.fields |= {"wanted": count, "slack": slack}
        self._begin(highest)
        small, vectors = (r.matrices((batch, width, width), self.A.dtype) for _ in range(2))
        matrix = self.matrix
        for left in reversed(range(_rounds(slack or torch.finfo(self.A.dtype).eps, n, width))):
            self._filter(matrix)
            self._rayleigh_ritz(small, vectors)
            r.launch("subspace_review", **self.fields, left=left)
            self._move_pairs(count, skip=self._idle() if left else None)
            matrix = self.moved
        cholesky.factor(r, self.moved, self.matrix, self.status)
        places = {"largest": self.largest, "proof": self.status, "values": w, "vectors": V}
        places |= {"info": info, "done": done}
        addresses = {name: view and view.address for name, view in places.items()}
        r.launch("subspace_finish", **self.fields, **addresses, negated=highest)
