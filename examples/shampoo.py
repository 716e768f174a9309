"""A Shampoo-style optimizer on a deep network. On a GPU the whole step is one CUDA graph."""

import torch
from common import DEVICE, digits, graphed, options, train
from torch import Tensor, nn

import torch_fastlinalg as fl

args = options(__doc__, 512, "the width of the hidden layers")
images, labels = digits()
widths = [64, *[args.size] * 6, 10]
weights = [
    (torch.randn(rows, columns, device=DEVICE) / rows**0.5).requires_grad_()
    for rows, columns in zip(widths, widths[1:], strict=False)
]
# Two for each weight: running sums of G Gᵀ and of Gᵀ G.
factors = [torch.zeros(side, side, device=DEVICE) for W in weights for side in W.shape]


def inverse_fourth_roots() -> list[Tensor]:
    if not args.stock:
        return fl.spectral.foreach_power(factors, -0.25, eps=1e-4, backend=args.linalg)
    roots = {}
    for n in {len(factor) for factor in factors}:
        members = [i for i, factor in enumerate(factors) if len(factor) == n]
        w, V = args.eigh(torch.stack([factors[i] for i in members]))
        roots.update(zip(members, (V * (w[:, None] + 1e-4) ** -0.25) @ V.mT, strict=True))
    return [roots[i] for i in range(len(factors))]


def step() -> Tensor:
    x = images
    for W in weights[:-1]:
        x = torch.tanh(x @ W)
    loss = nn.functional.cross_entropy(x @ weights[-1], labels, label_smoothing=0.1)
    grads = torch.autograd.grad(loss, weights)
    with torch.no_grad():
        for G, left, right in zip(grads, factors[::2], factors[1::2], strict=True):
            left.addmm_(G, G.T)
            right.addmm_(G.T, G)
        roots = inverse_fourth_roots()
        for W, G, left, right in zip(weights, grads, roots[::2], roots[1::2], strict=True):
            W.sub_(left @ G @ right, alpha=0.03)
    return loss.detach()


train(graphed(step, args), args.steps)
