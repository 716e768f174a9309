"""What a user would write without this library, where one torch call does not do it well."""

from collections.abc import Callable
from ctypes import CDLL, byref, c_double, c_int64, c_size_t, c_void_p, create_string_buffer
from typing import Any

import torch
from torch import Tensor

from .._ops.eigh import cusolver
from .._runtime.plan import DTYPE_CODES

_WORKSPACE_BYTES = 16 * 2**30
_LOWER = 0


def bare_eigh(A: Tensor, vectors: bool = True) -> tuple[Tensor, Tensor]:
    """cusolverDnXsyevBatched with no scaling and no check. Before 2.12, torch loops instead."""
    V = A.mT.clone(memory_format=torch.contiguous_format)
    w = A.new_empty(A.shape[:-1], dtype=A.dtype.to_real())
    status = A.new_empty(len(A), dtype=torch.int32)
    count = cusolver.chunk_size(V, w, vectors, _WORKSPACE_BYTES)
    for parts in zip(V.split(count), w.split(count), status.split(count), strict=True):
        cusolver.syev_batched(*parts, vectors)
    return w, V.mT


def _column_major(M: Tensor) -> Tensor:
    return M.mT.clone(memory_format=torch.contiguous_format).mT


def _typed(x: Tensor) -> tuple[Any, ...]:
    """cuSOLVER's arguments for an array: its type, its address, and a matrix's pitch."""
    pitch = [c_int64(len(x))] * (x.dim() == 2)
    return cusolver.DATA_TYPES[x.dtype], c_void_p(x.data_ptr()), *pitch


def _generic(name: str, M: Tensor, *arguments: Any, last: tuple[Any, ...] = ()) -> None:
    """Calls a function of cuSOLVER's 64-bit interface, with the workspace that it asks for."""
    arguments = None, *arguments, cusolver.DATA_TYPES[M.dtype]
    device, host = c_size_t(), c_size_t()
    cusolver.call(M.device, f"cusolverDnX{name}_bufferSize", *arguments, byref(device), byref(host))
    room, status = M.new_empty(device.value, dtype=torch.uint8), M.new_empty(1, dtype=torch.int32)
    arguments += c_void_p(room.data_ptr()), device, create_string_buffer(host.value), host
    cusolver.call(M.device, f"cusolverDnX{name}", *arguments, c_void_p(status.data_ptr()), *last)


def bare_syevd(M: Tensor, vectors: bool) -> tuple[Tensor, Tensor]:
    V, w = _column_major(M), M.real.new_empty(len(M))
    _generic("syevd", M, vectors, _LOWER, c_int64(len(M)), *_typed(V), *_typed(w))
    return w, V


def bare_potrf(M: Tensor) -> Tensor:
    """Leaves the other triangle as it was."""
    L = M.clone().mT  # A plain copy. The factor of a complex matrix comes out conjugated.
    _generic("potrf", M, _LOWER, c_int64(len(M)), *_typed(L))
    return L


def bare_svd(M: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """cusolverDnXgesvdp, the fastest of cuSOLVER's methods above n = 32. The reduced form."""
    A, S = _column_major(M), M.real.new_empty(min(M.shape))
    U, V = (M.new_empty(len(S), side).mT for side in M.shape)
    arrays = (*_typed(A), *_typed(S), *_typed(U), *_typed(V))
    _generic("gesvdp", M, True, True, *map(c_int64, M.shape), *arrays, last=(byref(c_double()),))
    return U, S, V.mH


def bare_lu(A: Tensor, invert: bool) -> Callable[[], Tensor]:
    """cuBLAS's getrfBatched on a plain copy, which is the transpose, and then its getriBatched."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    letter, (batch, n, _) = "SDCZ"[DTYPE_CODES[A.dtype]], A.shape
    LU, X = (torch.empty(A.shape, dtype=A.dtype, device=A.device) for _ in range(2))
    offsets = torch.arange(batch, device=A.device) * n * n * A.itemsize
    integers = (A.new_empty(size, dtype=torch.int32) for size in (batch * n, batch))
    arrays = offsets + LU.data_ptr(), offsets + X.data_ptr(), *integers

    def run() -> Tensor:
        factors, inverses, pivots, info = (c_void_p(x.data_ptr()) for x in arrays)
        given = c_void_p(torch.cuda.current_blas_handle()), n, factors, n, pivots
        LU.copy_(A)
        status = getattr(library, f"cublas{letter}getrfBatched")(*given, info, batch)
        if invert:
            status |= getattr(library, f"cublas{letter}getriBatched")(
                *given, inverses, n, info, batch
            )
        if status:
            raise RuntimeError(f"cuBLAS failed with status {status}")
        return X if invert else LU

    return run


def cholesky_qr(A: Tensor) -> tuple[Tensor, Tensor]:
    """One pass, in double precision."""
    wide = A.to(torch.promote_types(A.dtype, torch.float64))
    R = torch.linalg.cholesky_ex(wide.mH @ wide, upper=True).L
    return torch.linalg.solve_triangular(R, wide, upper=True, left=False).to(A.dtype), R.to(A.dtype)


def on_streams(function: Callable[[Tensor], object], count: int) -> Callable[[Tensor], None]:
    streams = [torch.cuda.Stream() for _ in range(count)]

    def run(A: Tensor) -> None:
        caller = torch.cuda.current_stream()
        for stream, part in zip(streams, A.chunk(count), strict=False):
            stream.wait_stream(caller)
            with stream:
                function(part)
        for stream in streams:
            caller.wait_stream(stream)

    return run


def pivoted_cholesky(A: Tensor, rank: int) -> Tensor:
    remaining = A.diagonal(dim1=-2, dim2=-1).real.clone()
    rows = A.new_zeros(len(A), rank, A.shape[-1])
    for j in range(rank):
        pivot, index = remaining[:, None].max(-1, keepdim=True)
        known = rows[:, :j].take_along_dim(index, -1).mH @ rows[:, :j]
        rows[:, j, None] = (A.take_along_dim(index, -2) - known) * pivot.rsqrt()
        remaining -= rows[:, j].abs().square()
    return rows.mH


def eigh_gradient(w: Tensor, V: Tensor, gw: Tensor, gV: Tensor) -> Tensor:
    """torch's formula."""
    X = V.mH @ gV
    inner = 0.5 * (X - X.mH) / (w[..., None, :] - w[..., None])
    inner.diagonal(dim1=-2, dim2=-1).copy_(gw)
    return V @ inner @ V.mH


class _BareEigh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor) -> tuple[Tensor, Tensor]:
        pairs = bare_eigh(A)
        ctx.save_for_backward(*pairs)
        return pairs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return eigh_gradient(*ctx.saved_tensors, *grads)


def batched_eigh(A: Tensor) -> tuple[Tensor, Tensor]:
    """`bare_eigh` with a gradient. On the CPU, torch's own."""
    return _BareEigh.apply(A) if A.is_cuda else torch.linalg.eigh(A)


def power(A: Tensor, p: float) -> Tensor:
    w, V = batched_eigh(A)
    return (V * w[..., None, :] ** p) @ V.mH


def inv_quad_logdet(A: Tensor, B: Tensor) -> tuple[Tensor, Tensor]:
    L = torch.linalg.cholesky_ex(A).L
    Z = torch.linalg.solve_triangular(L, B, upper=False)
    squares = (Z.conj() * Z).real if Z.is_complex() else Z.square()
    return squares.sum(-2), 2 * L.diagonal(dim1=-2, dim2=-1).real.log().sum(-1)
