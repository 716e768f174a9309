"""Run by test_distributed.py: two gloo processes factor a batch that is sharded between them."""

import sys

import torch
import torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.utils._pytree import tree_leaves

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families

# The second argument is replicated, and broadcasts.
CASES = {
    "eigh": lambda A, B: fl.eigh(A),
    "eigh_ex": lambda A, B: fl.eigh_ex(A, "U"),
    "eigvalsh": lambda A, B: fl.eigvalsh(A),
    "cholesky": lambda A, B: fl.cholesky(A, upper=True),
    "cholesky_ex": lambda A, B: torch.ops.fastlinalg.cholesky_ex(A),
    "cholesky_jittered": lambda A, B: fl.cholesky_jittered(A),
    "cholesky_solve": lambda A, B: fl.cholesky_solve(B, A),
    "cholesky_inverse": lambda A, B: fl.cholesky_inverse(A),
    "solve_triangular": lambda A, B: fl.solve_triangular(B, A, upper=False, left=False),
    "inv_quad_logdet": lambda A, B: fl.inv_quad_logdet(A, B),
    "matmul": lambda A, B: fl.matmul(B, A),
    "shared-factor": lambda A, B: fl.inv_quad_logdet(B, A).inv_quad,
    "spectral": lambda A, B: fl.spectral.log(A),
    "eigh-subset": lambda A, B: fl.eigh(A, subset_by_index=(1, 3)),
    "qr": lambda A, B: fl.qr(A),
    "qr-r": lambda A, B: fl.qr(A, "r").R,
    "svd": lambda A, B: fl.svd_ex(A),
    "svdvals": lambda A, B: fl.svdvals(A),
    "polar": lambda A, B: fl.polar(A),
    "cholesky_update": lambda A, B: fl.cholesky_update(A, B),
    "cholesky_pivoted": lambda A, B: fl.cholesky_pivoted(A, 2),
}


def gradient(outputs, A):
    loss = sum(x.sin().sum() for x in outputs if x.requires_grad)
    return torch.autograd.grad(loss, A)[0]


def work(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    A = (families.make("wishart", 12, 4, torch.float64) + torch.eye(4)).view(4, 3, 4, 4)
    A, B = A.requires_grad_(), A[0, 0].detach()
    replicated = distribute_tensor(B, mesh, [Replicate()])
    for name, function in CASES.items():
        expected = tree_leaves(function(A, B))
        expected.append(gradient(expected, A))
        # The second batch dimension does not divide evenly, and the last is no batch dimension.
        for dim in (0, 1, 3):
            sharded = distribute_tensor(A.detach(), mesh, [Shard(dim)]).requires_grad_()
            with CommDebugMode() as communication:
                outputs = tree_leaves(function(sharded, replicated))
            if dim < 2:
                assert communication.get_total_counts() == 0, name
                assert all(x.placements == (Shard(dim),) for x in outputs), name
            outputs.append(gradient(outputs, sharded))
            torch.testing.assert_close([x.full_tensor() for x in outputs], expected)
        print(name, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, (sys.argv[1],), nprocs=2)
