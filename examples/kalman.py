"""Learns the process noise of a Kalman filter from many tracks, by backprop through the filter.

A state is a position and a velocity in space. Each measurement of a position comes with its own
variance, so every track has its own covariance.
"""

from functools import partial

import torch
from common import DEVICE, options, train
from torch import Tensor
from torch.nn.functional import pad

import torch_fastlinalg as fl

args = options(__doc__, 131072, "the number of tracks")
linalg = torch.linalg if args.stock else fl
cholesky = linalg.cholesky_ex if args.stock else partial(fl.cholesky_ex, backend=args.linalg)

positions = (0.3 * torch.randn(32, args.size, 3, 1)).cumsum(0).cumsum(0).to(DEVICE)
variances = (0.1 + torch.rand(32, args.size, 3)).to(DEVICE)
measured = positions + variances[..., None].sqrt() * torch.randn_like(positions)
# The filter keeps [P x], a covariance beside its mean, so that one product serves both.
observations = list(zip(pad(measured, (6, 0)), variances.diag_embed(), strict=True))
motion = (torch.eye(6) + torch.ones(3).diag(3)).to(DEVICE)
both_sides = torch.block_diag(motion.T, torch.ones(1, 1, device=DEVICE))
prior = torch.eye(6, 7, device=DEVICE).repeat(args.size, 1, 1)
root = torch.eye(6, device=DEVICE, requires_grad=True)
optimizer = torch.optim.Adam([root], lr=0.02, fused=True)


def step() -> Tensor:
    optimizer.zero_grad()
    state, noise = prior, pad(root @ root.T, (0, 1))
    factors, whitened = [], []
    for position, variance in observations:
        state = linalg.matmul(motion, linalg.matmul(state, both_sides)) + noise
        seen = state[:, :3] - position
        L = cholesky(seen[..., :3] + variance).L
        W = linalg.solve_triangular(L, seen, upper=False)
        state = state - linalg.matmul(W[..., :6].mT, W)
        factors.append(L)
        whitened.append(W)
    misfit = torch.stack(whitened)[..., 6].square().mean() / 2
    loss = misfit + torch.stack(factors).diagonal(dim1=-2, dim2=-1).log().mean()
    loss.backward()
    optimizer.step()
    return loss


train(step, args.steps)
