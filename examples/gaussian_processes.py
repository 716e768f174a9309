"""Fits 64 Gaussian processes at once: each predicts one pixel of a digit from the other pixels."""

import torch
from common import DEVICE, digits, options, train
from torch import Tensor

import torch_fastlinalg as fl

args = options(__doc__, 768, "the number of images")
images = digits()[0][: args.size]
targets = (images - images.mean(0)).T[..., None] + 0.01 * torch.randn(64, args.size, 1).to(DEVICE)
differences = (images.T[:, :, None] - images.T[:, None]) ** 2
distances = differences.sum(0) - differences
identity = torch.eye(args.size, device=DEVICE)
# The logarithms of each process's squared length, signal variance and noise variance.
parameters = torch.tensor([3.0, -2, -4], device=DEVICE).view(3, 1, 1, 1).repeat(1, 64, 1, 1)
optimizer = torch.optim.Adam([parameters.requires_grad_()], lr=0.1)


def factor(K: Tensor) -> Tensor:
    if args.linalg == "auto":
        return fl.cholesky_jittered(K).L
    # The same retries on the host, which has to wait for each result.
    amount = 1e-6 * K.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
    jitter = torch.zeros_like(amount)
    for retry in range(7):
        if args.linalg == "torch":
            L, info = torch.linalg.cholesky_ex(K + jitter * identity)
        else:
            L, info = fl.cholesky_ex(K + jitter * identity, backend=args.linalg)
        if not info.any():
            break
        jitter = torch.where(info[:, None, None] > 0, amount * 10**retry, jitter)
    return L


def step() -> Tensor:
    optimizer.zero_grad()
    length, signal, noise = parameters.exp()
    L = factor(signal * torch.exp(-distances / length) + noise * identity)
    solve = torch.linalg.solve_triangular if args.linalg == "torch" else fl.solve_triangular
    misfit = solve(L, targets, upper=False).square().mean() / 2
    loss = misfit + L.diagonal(dim1=1, dim2=2).log().mean()
    loss.backward()
    optimizer.step()
    return loss


train(step, args.steps)
