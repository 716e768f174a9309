"""Fits 64 Gaussian processes at once: each predicts one pixel of a digit from the other pixels."""

import torch
from common import DEVICE, digits, gaussian_terms, options, train
from torch import Tensor

args = options(__doc__, 768, "the number of images")
images = digits()[0][: args.size]
targets = (images - images.mean(0)).T[..., None] + 0.01 * torch.randn(64, args.size, 1).to(DEVICE)
differences = (images.T[:, :, None] - images.T[:, None]) ** 2
distances = differences.sum(0) - differences
identity = torch.eye(args.size, device=DEVICE)
# The logarithms of each process's squared length, signal variance and noise variance.
parameters = torch.tensor([3.0, -2, -4], device=DEVICE).view(3, 1, 1, 1).repeat(1, 64, 1, 1)
optimizer = torch.optim.Adam([parameters.requires_grad_()], lr=0.1, fused=True)


def step() -> Tensor:
    optimizer.zero_grad()
    length, signal, noise = parameters
    K = torch.addcmul(signal, distances, -(-length).exp()).exp().addcmul(noise.exp(), identity)
    misfit, logdet = gaussian_terms(args, K, targets)
    loss = (misfit.sum() + logdet.sum()) / (2 * targets.numel())
    loss.backward()
    optimizer.step()
    return loss


train(step, args.steps)
