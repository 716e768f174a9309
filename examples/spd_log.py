"""A compiled network that classifies an image by the logarithm of its features' covariance."""

import torch
from common import DEVICE, digits, options, train
from torch import Tensor, nn

import torch_fastlinalg as fl

args = options(__doc__, 32, "the number of features")
images, labels = digits()
patches = nn.functional.unfold(images.view(-1, 1, 8, 8), 3, padding=1).mT
features = nn.Linear(9, args.size, device=DEVICE)
classifier = nn.Linear(args.size**2, 10, device=DEVICE)
optimizer = torch.optim.Adam([*features.parameters(), *classifier.parameters()], lr=0.01)


def logarithm(C: Tensor) -> Tensor:
    if args.linalg == "torch":
        w, V = torch.linalg.eigh(C)
        return (V * (w[:, None] + 1e-3).log()) @ V.mT
    return fl.spectral.log(C, eps=1e-3, backend=args.linalg)


# torch.linalg.eigh waits for the host, so it cannot be replayed from a CUDA graph.
@torch.compile(fullgraph=True, mode="default" if args.linalg == "torch" else "reduce-overhead")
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
