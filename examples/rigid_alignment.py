"""Learns the shape that rotated, noisy point clouds share, by backprop through Kabsch's method.

Each step aligns every cloud with the shape by the nearest rotation.
"""

import torch
from common import DEVICE, options, train
from torch import Tensor

import torch_fastlinalg as fl

args = options(__doc__, 262144, "the number of clouds")
matmul = torch.matmul if args.stock else fl.matmul


def nearest_rotation(M: Tensor) -> Tensor:
    if not args.stock:
        return fl.polar(M, special=True).U
    U, _, Vh = torch.linalg.svd(M)
    sign = torch.linalg.det(U @ Vh).detach()[:, None, None]
    return torch.cat([U[..., :2], U[..., 2:] * sign], -1) @ Vh


truth, turns = torch.randn(3, 16), torch.randn(args.size, 3, 3)
clouds = (torch.matrix_exp(turns - turns.mT) @ truth + 0.1 * torch.randn(args.size, 3, 16)).to(
    DEVICE
)
shape = (truth + 0.5 * torch.randn(3, 16)).to(DEVICE).requires_grad_()
optimizer = torch.optim.Adam([shape], lr=0.05, fused=True)


def step() -> Tensor:
    optimizer.zero_grad()
    rotations = nearest_rotation(matmul(clouds, shape.T))
    loss = (matmul(rotations, shape) - clouds).square().mean()
    loss.backward()
    optimizer.step()
    return loss


train(step, args.steps)
