"""Fits a mixture of 8 Gaussians with full covariances to points in space, by gradient descent."""

import torch
from common import DEVICE, gaussian_terms, options, train
from torch import Tensor

args = options(__doc__, 500_000, "the number of points")
centres, shapes = 4 * torch.randn(8, 3), torch.randn(8, 3, 3)
cluster = torch.randint(8, (args.size,))
points = (centres[cluster] + (shapes[cluster] * torch.randn(args.size, 1, 3)).sum(-1)).T
points = points.contiguous().to(DEVICE)

identity = torch.eye(3, device=DEVICE)
means = points.T[:8, :, None].clone().requires_grad_()
roots = identity.repeat(8, 1, 1).requires_grad_()
logits = torch.zeros(8, device=DEVICE, requires_grad=True)
optimizer = torch.optim.Adam([means, roots, logits], lr=0.05, fused=True)


def step() -> Tensor:
    optimizer.zero_grad()
    covariances = torch.baddbmm(identity, roots, roots.mT, beta=0.01)
    distances, logdet = gaussian_terms(args, covariances, points - means)
    scores = (logits.log_softmax(0) - logdet / 2)[:, None].sub(distances, alpha=0.5)
    loss = -scores.logsumexp(0).mean()
    loss.backward()
    optimizer.step()
    return loss


train(step, args.steps)
