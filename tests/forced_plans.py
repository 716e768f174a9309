"""Lets small matrices reach the code that the planner keeps for large ones."""

import contextlib
from unittest import mock

import torch

from torch_fastlinalg._ops.cholesky import cuda_plan as cholesky
from torch_fastlinalg._ops.cholesky_inverse import cuda as inverse
from torch_fastlinalg._ops.cholesky_pivoted import cuda as pivoted
from torch_fastlinalg._ops.eigh import cuda_plan as eigh
from torch_fastlinalg._ops.eigh import cuda_subspace as subspace
from torch_fastlinalg._ops.eigh.cuda_reduction import Stage
from torch_fastlinalg._ops.lu import cuda_plan as lu
from torch_fastlinalg._ops.matmul import cuda_plan as gemm
from torch_fastlinalg._ops.matrix_exp import cuda as expm
from torch_fastlinalg._ops.polar import cuda as polar
from torch_fastlinalg._ops.qr import cuda_plan as qr
from torch_fastlinalg._ops.shared import cuda_reflectors as reflectors
from torch_fastlinalg._ops.svd import cuda as svd
from torch_fastlinalg._ops.triangular import cuda as triangular
from torch_fastlinalg._runtime.registry import forget_plans

STAGE_KINDS = ("overflowing", "groups", "clusters", "streamed", "crowded")


def stages_of(kind, dtype):
    """A matrix size and its stages. In the first kind, rows overflow into shared memory.

    In the last, one block streams runs that it cannot hold, in complex128 more than it has warps.
    """
    n = {4: 170, 8: 126, 16: 78}[dtype.itemsize]
    return {
        "overflowing": (n, [(n, 64, 1, 1, 60000), (60, 256, 1, 1, 0), (30, 64, 1, 1, 0)]),
        "groups": (
            70,
            [(70, 256, 5, 1, 0), (67, 256, 3, 1, 0), (64, 256, 2, 2, 0), (60, 256, 1, 1, 0)],
        ),
        "clusters": (70, [(n, 256, side, 1, 0, True) for n, side in ((70, 4), (66, 3), (61, 2))]),
        "streamed": (131, [(67, 256, 1, 1, 0)]),
        "crowded": (262, [(70 if dtype.itemsize == 16 else 134, 256, 1, 1, 0)]),
    }[kind]


@contextlib.contextmanager
def replanned(module, **changes):
    with contextlib.ExitStack() as stack:
        for forget in (eigh.plan_eigh.cache_clear, forget_plans):
            forget()
            stack.callback(forget)
        stack.enter_context(mock.patch.multiple(module, **changes))
        yield


@contextlib.contextmanager
def stages(kind, dtype):
    """Gives the matrix size that goes with the stages."""
    n, chosen = stages_of(kind, dtype)
    plan = tuple(Stage(*stage) for stage in chosen)
    streaming = {"blocks": 1 if kind == "crowded" else 3, "shared_bytes": 99 * 1024}
    with replanned(eigh, plan_reduction=lambda *_: plan, _streaming=lambda _: streaming):
        yield n


def two_stages():
    return replanned(eigh, _prefers_two_stages=lambda dtype, batch, n, columns: n > 32)


def subspace_iteration(width, rounds):
    def block_width(batch, n, wanted):
        return width * (n > width and len(wanted) < n)

    return replanned(subspace, block_width=block_width, _rounds=lambda *_: rounds)


@contextlib.contextmanager
def qdwh():
    """For matrices above 32×32."""

    def for_svd(dtype, batch, n, seldom):
        return dtype.to_real() is torch.float64 and n > 32

    with (
        replanned(svd, _suits_polar=for_svd),
        replanned(polar, _suits_iteration=lambda _, n, gpu: n > 32),
    ):
        yield


def svd_chunks(size):
    return replanned(svd, chunk_size=lambda _: size)


def leading_triplets():
    return replanned(svd, has_leading_route=lambda *_: True)


def workspace_limit(limit):
    return replanned(eigh, workspace_limit=lambda *_: limit)


def sm90_gemms():
    def sm90(dtype, batch, rows, columns, size_k, gpu):
        return gemm.has_sm90_gemm(dtype, gpu)

    return replanned(gemm, _takes_sm90=sm90)


@contextlib.contextmanager
def reflector_panels(width=96):
    def plan(dtype, batch, rows, columns, gpu):
        sm90 = gemm.has_sm90_gemm(dtype, gpu)
        return reflectors.Reflecting(width=width, sm90=sm90, blocks=8, least_share=40)

    with replanned(eigh, plan_reflecting=plan), replanned(qr, plan_reflecting=plan):
        yield


def tensor_strips(warps):
    return replanned(reflectors, _tensor_warps=lambda *_: warps)


def qr_panels(width, group_size, strip_rows, gram=False, outer_width=0):
    paneling = qr._Paneling(0, width, group_size)
    return replanned(
        qr,
        _paneling=lambda *_: paneling,
        _strip_rows=lambda _: strip_rows,
        _last_rows=lambda *_: strip_rows,
        _gram_share=lambda *_: 40 * gram,
        _outer_width=lambda *_: outer_width,
        _block_width=lambda *_: 0,
        _fits_block=lambda *_: False,
    )


def left_looking_qr(width):
    return replanned(qr, _block_width=lambda *_: width)


def lu_panels(rows=512, widths=(64,)):
    """With 0 rows to a block, a panel stays in memory."""
    return replanned(
        lu,
        _most_rows=lambda _: rows,
        _plan_block=lambda *_: None,
        block_widths=lambda *_: widths,
    )


def solves_by_halves(leaf):
    return replanned(triangular, leaf_rows=lambda *_: leaf)


def sm90_squarings(columns):
    def width(dtype, batch, n, gpu):
        return gpu.warpgroups * (columns if dtype is torch.float64 else 64)

    return replanned(expm, _sm90_columns=width)


def low_degrees():
    return replanned(expm, _lowers_degree=lambda *_: True)


def pivoting_group(group_size):
    return replanned(pivoted, _pivoting_group=lambda *_: group_size)


def merges(root_lanes, sm90_from=0, unstored_to=0):
    def plan(dtype, batch, n, gpu):
        sm90 = gemm.has_sm90_gemm(dtype.to_real(), gpu)
        sizes = {"unstored_to": unstored_to, "sm90_from": sm90_from * sm90}
        return {"leaf": 32, "root_lanes": root_lanes, "blocks": 2, **sizes}

    return replanned(eigh, _merging=plan)


def small_leaves():
    return replanned(inverse, inverse_leaf=lambda *_: 64)


def tile_tasks(overlap, split_fp16):
    return replanned(
        cholesky,
        _overlaps=lambda *_: overlap,
        _has_split_fp16=lambda dtype, *_: split_fp16 and dtype is torch.float32,
    )


def narrow_panels():
    return replanned(
        cholesky,
        _panel_width=lambda dtype, batch, n, gpu: 256 * gemm.has_sm90_gemm(dtype, gpu),
    )
