"""SOAP on a deep network: Adam in the eigenbases of Shampoo's factors, which QR keeps up to date.

The hidden layers are one stack of weights. On a GPU the whole step is one CUDA graph.
"""

import torch
from common import DEVICE, digits, options, train_in_a_graph
from torch import Tensor, nn

import torch_fastlinalg as fl

args = options(__doc__, 512, "the width of the hidden layers")
linalg, n = torch.linalg if args.stock else fl, args.size
images, labels = digits()
first, last = torch.randn(64, n, device=DEVICE) / 8, torch.randn(n, 10, device=DEVICE) / n**0.5
weights = (torch.randn(6, n, n, device=DEVICE) / n**0.5).requires_grad_()
momentum, variance = torch.zeros_like(weights), torch.zeros_like(weights)
# For each weight, running means of G Gᵀ and of Gᵀ G, and their approximate eigenvectors.
factors = torch.eye(n, device=DEVICE).repeat(2, len(weights), 1, 1) * 1e-4
bases = torch.eye(n, device=DEVICE).repeat(2, len(weights), 1, 1)


def step() -> Tensor:
    x = images @ first
    for W in weights:
        x = torch.tanh(x @ W)
    loss = nn.functional.cross_entropy(x @ last, labels, label_smoothing=0.1)
    (G,) = torch.autograd.grad(loss, weights)
    with torch.no_grad():
        factors.lerp_(torch.stack([G @ G.mT, G.mT @ G]), 0.05)
        left, right = bases.copy_(linalg.qr(factors @ bases).Q)  # A step of subspace iteration.
        momentum.lerp_(G, 0.1)
        variance.lerp_((left.mT @ G @ right).square(), 0.05)
        direction = left.mT @ momentum @ right / (variance.sqrt() + 1e-4)
        weights.sub_(left @ direction @ right.mT, alpha=1e-3)
    return loss.detach()


train_in_a_graph(step, args)
