"""Runs every kernel, in every dtype, under compute-sanitizer's four tools. Needs a GPU."""

import argparse
import itertools
import os
import subprocess
import sys

import forced_plans
import op_db
import torch
from support import DTYPES, GPUS, name, pretending

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families

TOOLS = ["memcheck", "racecheck", "initcheck", "synccheck"]


def matrices(n, dtype):
    """A dense one, a diagonal one and one with a bad pivot."""
    A = families.make("wishart", 3, n, dtype)
    A[1] = A[1].diag().diag()
    A[2, -1, -1] = -1e-3
    return A.cuda()


def eigh(A):
    assert not fl.eigh_ex(A).info.cpu().any()
    fl.eigvalsh(A)


def cholesky(A):
    for upper in (False, True):
        assert fl.cholesky_ex(A, upper=upper).info.tolist() == [0, 0, A.shape[-1]]
        fl.cholesky_jittered(A, jitter=10.0, max_tries=2, upper=upper)


def products(A):
    for X in (A, A.mT):
        for Y in (A, A.mT):
            fl.matmul(X, Y)
        for nrhs in (1, 11, A.shape[-1]):
            fl.cholesky_solve(A[..., :nrhs], X)
            fl.solve_triangular(X, A[:, :nrhs], upper=True, left=False)


def gradients(A):
    A = (A + 0.1 * torch.eye(A.shape[-1], device=A.device)).requires_grad_()
    L, B = fl.cholesky_ex(A).L, A[..., :2]
    outputs = [*fl.eigh_ex(A)[:2], fl.spectral.log(A), fl.spectral.apply(A, torch.sin)]
    outputs += [fl.cholesky_inverse(L), fl.cholesky_solve(B, L[0]), fl.matmul(A[0], B)]
    outputs += [*fl.inv_quad_logdet(A, B)[:2], fl.solve_triangular(L, B, upper=False)]
    outputs += [*fl.svd_ex(A[..., ::2])[:3], *fl.svd_ex(A[:, ::2])[:3], fl.svdvals(A)]
    LU, pivots, _ = fl.lu_factor_ex(A)
    outputs += [fl.lu_solve(LU, pivots, B, adjoint=adjoint) for adjoint in (False, True)]
    outputs += [fl.lu_factor_ex(X).LU for X in (A[..., ::2], A[:, ::2])]
    outputs += [*fl.eigh_ex(A * 0)[:2], fl.solve_triangular(L, B, upper=True, unitriangular=True)]
    with fl.override_torch(wait=False):
        outputs += [torch.linalg.cholesky(A - 1), *torch.linalg.svd(L), torch.linalg.det(A)]
    torch.autograd.grad(outputs, A, [x.detach() for x in outputs])


def long_products(dtype):
    for side in (3, 40):
        A = torch.randn(side, 1100, dtype=dtype).cuda()
        fl.matmul(A, A.mH)
    with forced_plans.sm90_gemms(), forced_plans.small_leaves(), forced_plans.reflector_panels():
        eigh(matrices(140, dtype))
        fl.matmul(A, A.mH), fl.matmul(A.mH[:260], A[:, :128]), fl.matmul(A.mH[:260], A[:, :64])
        fl.cholesky_inverse(matrices(140, dtype)[:1])


def rectangles(A):
    for B in (A, A[..., ::2], A[:, ::2]):
        fl.qr(B, "complete"), fl.geqrf(B), fl.svd_ex(B), fl.svdvals(B)
    assert not fl.polar(A, special=not A.is_complex()).info.cpu().any()


def graded(A):
    scales = torch.logspace(-9, 0, A.shape[-1], device=A.device)
    with pretending(GPUS["h100"]._replace(multiprocessors=1 + (A.shape[-1] > 32))):
        eigh(A * scales.sqrt() * scales.sqrt()[:, None])
    jump = torch.where(scales > 1e-4, 1, 1e-4)
    eigh(A * jump * jump[:, None])
    rectangles(A * scales), rectangles(A * scales[:, None])
    fl.matmul(A.real.abs(), A.real.abs() / 0), fl.solve_triangular(A * 1e-40, A, upper=False)


def partial(A):
    fl.eigh_ex(A, subset_by_index=(-1, None))
    for down in (False, True):
        fl.cholesky_update(A, A[..., :2] / 2, downdate=down, upper=down)
    for group_size in (1, 2):
        with forced_plans.pivoting_group(group_size):
            fl.cholesky_pivoted(A, 9)


def qr_panels(dtype):
    A = matrices(90, dtype)[:2]
    fl.svd_ex(
        families.rectangular("mixed-rows", (1, 1100, 20), dtype).cuda() * A[0, 0, :20] ** 9, False
    )
    fl.qr(matrices(131, dtype)[:2, :, :50]), fl.geqrf(A)
    for width, group_size in ((8, 1), (16, 3)):
        with forced_plans.qr_panels(width, group_size, 30), forced_plans.reflector_panels(32):
            fl.qr(A[..., :70]), fl.geqrf(A[:, :40])


def qr_blocks(dtype):
    """Of the two matrices, the second falls back."""
    A = torch.randn(2, 200, 140, dtype=dtype).cuda()
    A[1, 9:] *= 1e-9
    with forced_plans.qr_panels(32, 2, 70, gram=True, outer_width=128):
        fl.qr(A)
    with forced_plans.reflector_panels(32):
        fl.qr(A[:1, :, :40])
    with forced_plans.left_looking_qr(64):
        fl.qr(A[..., :100])


def subsets(dtype):
    A = matrices(70, dtype)
    A[2, 2:] *= 1e-9
    with forced_plans.subspace_iteration(12, 2):
        fl.eigh_ex(A, subset_by_index=(-2, None))
    with forced_plans.leading_triplets():
        fl.svd_ex(A, subset_by_index=(0, 2))


def merges(dtype):
    for lanes in (1, 32):
        with forced_plans.merges(lanes, sm90_from=32):
            eigh(matrices(75, dtype))
        with forced_plans.merges(lanes, unstored_to=64):
            eigh(matrices(75 + lanes, dtype))
    if dtype is torch.float32:
        with forced_plans.tensor_strips(3):
            eigh(matrices(133, dtype)), fl.qr(matrices(133, dtype)[..., :70])


def every_op(n, dtype):
    """Above its largest size an op is cuSOLVER's, whose geev fails initcheck."""
    for call in (call for op in op_db.OPS if n <= (op.largest or n) for call in op.calls):
        op_db.with_gradient(call, *(x.cuda() for x in op_db.operands(3, n, dtype, "cpu")))
    A = matrices(n, dtype)
    eigh(A)
    cholesky(A)
    products(A)
    gradients(A)
    rectangles(A)
    graded(A)
    partial(A)
    if n > 4:
        # On a GPU this small, three matrices are a full batch.
        with pretending(GPUS["h100"]._replace(multiprocessors=int(n > 32))):
            eigh(A)


def reduction(kind, dtype):
    with forced_plans.stages(kind, dtype) as n:
        assert not fl.eigh_ex(matrices(n, dtype)[:2]).info.cpu().any()


def two_stages(dtype):
    if not dtype.is_complex:
        with forced_plans.two_stages():
            eigh(matrices(140, dtype)), eigh(matrices(277, dtype))


def iteration(dtype):
    A = matrices(70, dtype)
    A[2, :, 9:] = 0
    with forced_plans.qdwh():
        fl.polar(A), fl.svd_ex(A[:, :40])


def tile_tasks(dtype):
    for overlap, split_fp16 in itertools.product((False, True), {False, dtype is torch.float32}):
        with forced_plans.tile_tasks(overlap, split_fp16):
            cholesky(matrices(200, dtype))


def panels(dtype):
    with forced_plans.narrow_panels():
        assert fl.cholesky_ex(matrices(520, dtype)[0]).info.item() == 0


def lu_panels(dtype):
    torch.ops.fastlinalg._lu(matrices(270, dtype)[..., :40])
    with pretending(GPUS["h100"]._replace(multiprocessors=1)):
        A = torch.randn(130, 7, 7, dtype=dtype).cuda()
        fl.lu_factor_ex(A), fl.inv_ex(A), fl.solve_ex(A, A[..., 0])
        for n in (41, 64):
            A = torch.randn(4, n, n, dtype=dtype).cuda()
            fl.lu_factor_ex(A.mT), fl.inv_ex(A), fl.solve_ex(A, A[..., 0]), fl.solve_ex(A, A)
    for rows, gpu in ((0, "h100"), (32, "h100"), (32, "a100")):
        with pretending(GPUS[gpu]), forced_plans.lu_panels(rows):
            A = matrices(75, dtype)
            fl.lu_factor_ex(A[..., :40]), fl.lu_factor_ex(A[:, :40]), fl.inv_ex(A), fl.det(A)


def general(dtype):
    """Both kinds of team, matrices that lack rank or need balancing, and the larger plans."""
    for batch, rows, columns in ((40, 4, 3), (40, 3, 4), (2, 45, 13), (2, 13, 45), (2, 40, 35)):
        kinds = "gaussian", "rank-deficient", "mixed-rows"
        A = torch.cat(
            [families.rectangular(f, (batch, rows, columns), dtype) for f in kinds]
        ).cuda()
        A[0, 0, 0], n = torch.nan, min(rows, columns)
        with pretending(GPUS["h100"]._replace(multiprocessors=1)):
            fl.lstsq(A, A[..., :1]), fl.lstsq(A.mH, A[:, :2].mH), fl.pinv(A)
            fl.pinv(A[:, :n, :n], hermitian=True), fl.matrix_exp(A[:, :n, :n])
            fl.eig_ex(A[:, : min(n, 32), : min(n, 32)])
    with fl.override_torch(wait=False):
        torch.linalg.lstsq(A, A[..., :1]), torch.linalg.lstsq(A.mH, A[:, :2].mH)


def exponentials(dtype):
    """Of each degree, and with up to two squarings."""
    norms = torch.tensor([0, 1e-9, 1e-4, 1e-2, 0.2, 1, 4]).view(-1, 1, 1)
    A = (norms * torch.randn(7, 131, 131, dtype=dtype).abs().to(dtype) / 131).cuda()
    with forced_plans.low_degrees():
        fl.matrix_exp(A[:, :40, :40] * 3)
    for columns in (64, 128):
        with forced_plans.sm90_squarings(columns):
            fl.matrix_exp(A[-2:])


PARTS = {
    "expm": exponentials,
    "general": general,
    "lu": lu_panels,
    "small": lambda dtype: [every_op(n, dtype) for n in (1, 2, 3, 4, 7, 13, 31)],
    "tiles": lambda dtype: every_op(70, dtype),
    "cholesky": lambda dtype: [cholesky(matrices(n, dtype)) for n in (40, 60, 127, 131)],
    "tasks": tile_tasks,
    "reduction": lambda dtype: [reduction(kind, dtype) for kind in forced_plans.STAGE_KINDS],
    "band": two_stages,
    "qdwh": iteration,
    "panels": panels,
    "qr": qr_panels,
    "blocks": qr_blocks,
    "subsets": subsets,
    "merges": merges,
    "products": long_products,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", default=TOOLS, choices=TOOLS)
    parser.add_argument("--dtypes", nargs="+", default=list(map(name, DTYPES)))
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        for dtype, part in itertools.product(options.dtypes, options.parts):
            PARTS[part](getattr(torch, dtype))
            print(dtype, part, "done", flush=True)
        return False
    # Without torch's cache, every tensor is an allocation with bounds of its own.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    inside = [sys.executable, *sys.argv, "--inside"]
    failed = False
    for tool in options.tools:
        # initcheck has to see torch's writes too.
        ours = [] if tool == "initcheck" else ["--kernel-name", "kns=_ZN2fl"]
        ours += ["--num-cuda-barriers", "128"] * (tool == "synccheck")
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *ours, *inside]
        print(tool, flush=True)
        failed |= subprocess.run(command, env=environment).returncode != 0
    return failed


if __name__ == "__main__":
    sys.exit(main())
