"""Lets small matrices reach the code that the planner keeps for large ones."""

import contextlib
from unittest import mock

import torch

from torch_fastlinalg._backends.native import inverse
from torch_fastlinalg._ops.registry import forget_plans
from torch_fastlinalg._plan import cholesky, eigh, products
from torch_fastlinalg._plan.reduction import Residency, Stage

BLOCK, CLUSTER, GRID = Residency
# With so few threads, rows overflow from registers into shared memory.
STAGES = {
    "shared": [Stage(100, BLOCK, 1, 128, 1), Stage(32, BLOCK, 1, 32, 1)],
    "cluster": [Stage(100, CLUSTER, 7, 64, 1), Stage(60, CLUSTER, 2, 32, 1)],
    "grid": [Stage(100, GRID, 35, 32, 2), Stage(88, GRID, 3, 64, 4), Stage(8, BLOCK, 1, 64, 1)],
    "streamed": [Stage(67, BLOCK, 1, 128, 1)],
}


@contextlib.contextmanager
def replanned(module, **changes):
    with contextlib.ExitStack() as stack:
        for forget in (eigh.plan_eigh.cache_clear, forget_plans):
            forget()
            stack.callback(forget)
        stack.enter_context(mock.patch.multiple(module, **changes))
        yield


@contextlib.contextmanager
def stages(kind):
    """Gives the matrix size that goes with the stages."""
    with replanned(eigh, plan_reduction=lambda *_: tuple(STAGES[kind])):
        yield 163 if kind == "streamed" else 100


def workspace_limit(limit):
    return replanned(eigh, workspace_limit=lambda *_: limit)


def wide_products():
    def wide(dtype, batch, rows, columns, depth, gpu):
        return gpu.warpgroups and dtype is torch.float32

    return replanned(products, _is_wide=wide)


def joined_panels():
    def back(dtype, batch, n, gpu):
        return {"wide": gpu.warpgroups and dtype is torch.float32, "splits": 2, "least_share": 40}

    return replanned(eigh, _back_transform=back)


def small_leaves():
    return replanned(inverse, inverse_leaf=lambda *_: 64)


def narrow_panels():
    return replanned(cholesky, _panel_width=lambda dtype, batch, n, gpu: 256 * gpu.warpgroups)
