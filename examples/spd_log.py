"""A compiled network that classifies an image by the logarithm of its features' covariance."""

import torch
from common import DEVICE, digits, options, train
from torch import Tensor, nn

import torch_fastlinalg as fl

args = options(__doc__, 16, "the number of features")
images, labels = digits()
patches = nn.functional.unfold(images.view(-1, 1, 8, 8), 3, padding=1).mT
features = nn.Linear(9, args.size, device=DEVICE)
classifier = nn.Linear(args.size**2, 10, device=DEVICE)
optimizer = torch.optim.Adam([*features.parameters(), *classifier.parameters()], lr=0.01)


def logarithm(C: Tensor) -> Tensor:
    if args.linalg == "torch":
        # float32 eigenvalues tie now and then, and torch's gradient is NaN at a tie.
        w, V = torch.linalg.eigh(C.double())
        return ((V * (w[:, None] + 1e-3).log()) @ V.mT).float()
    return fl.spectral.log(C, eps=1e-3, backend=args.linalg)


@torch.compile(fullgraph=True)
def loss_of(patches: Tensor, labels: Tensor) -> Tensor:
    x = torch.sin(3 * features(patches))
    covariance = x.mT @ x / x.shape[1]
    return nn.functional.cross_entropy(classifier(logarithm(covariance).flatten(1)), labels)


def step() -> Tensor:
    optimizer.zero_grad()
    loss = loss_of(patches, labels)
    loss.backward()
    optimizer.step()
    return loss


train(step, args.steps)
