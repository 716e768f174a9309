"""Run by test_distributed.py: two gloo processes factor a batch that is sharded between them."""

import sys

import torch
import torch.distributed as dist
from op_db import CALLS
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.utils._pytree import tree_leaves

from torch_fastlinalg.bench import families


def gradient(outputs, A):
    terms = [x.sin().real.sum() for x in outputs if x.requires_grad]
    return torch.autograd.grad(sum(terms), A) if terms else ()


def work(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    A = (families.make("wishart", 12, 4, torch.float64) + torch.eye(4)).view(4, 3, 4, 4)
    A, B = A.requires_grad_(), A[0, 0, :, :2].detach()
    replicated = distribute_tensor(B, mesh, [Replicate()])
    for name, function in CALLS.items():
        expected = tree_leaves(function(A, B))
        expected.extend(gradient(expected, A))
        # The second batch dimension does not divide evenly, and the last is no batch dimension.
        for dim in (0, 1, 3):
            sharded = distribute_tensor(A.detach(), mesh, [Shard(dim)]).requires_grad_()
            with CommDebugMode() as communication:
                outputs = tree_leaves(function(sharded, replicated))
            if dim < 2:
                assert communication.get_total_counts() == 0, name
                assert all(x.placements == (Shard(dim),) for x in outputs), name
            outputs.extend(gradient(outputs, sharded))
            torch.testing.assert_close([x.full_tensor() for x in outputs], expected)
        print(name, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, (sys.argv[1],), nprocs=2)
