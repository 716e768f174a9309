"""An SPD network (Huang and Van Gool, 2017) that classifies an image by its features' covariance.

Each layer maps the covariance to a smaller one and puts a floor under its eigenvalues. The last
takes its logarithm. By default the loss is compiled.
"""

import math

import torch
from common import DEVICE, digits, options, train
from torch import Tensor, nn

import torch_fastlinalg as fl

args = options(__doc__, 32, "the number of features")
images, labels = digits()
patches = nn.functional.unfold(images.view(-1, 1, 8, 8), 5, padding=2).mT
features = torch.sin(8 * nn.Linear(25, args.size).to(DEVICE)(patches)).detach()
covariances = features.mT @ features / 64
sizes = [args.size, *(math.ceil(args.size * k / 8) for k in (7, 6, 5))]
maps = [
    nn.init.orthogonal_(torch.empty(shape)).to(DEVICE).requires_grad_()
    for shape in zip(sizes[1:], sizes, strict=False)
]
classifier = nn.Linear(sizes[-1] ** 2, 10, device=DEVICE)
optimizer = torch.optim.Adam([*maps, *classifier.parameters()], lr=0.01, fused=True)
matmul = torch.matmul if args.stock else fl.matmul


def of_eigenvalues(C: Tensor, last: bool) -> Tensor:
    if args.stock:
        w, V = args.eigh(C)
        return (V * ((w + 1e-3).log() if last else w.clamp(min=1e-4))[:, None]) @ V.mT
    if last:
        return fl.spectral.log(C, eps=1e-3, backend=args.linalg)
    return fl.spectral.clamp(C, min=1e-4, backend=args.linalg)


def loss_of(C: Tensor, labels: Tensor) -> Tensor:
    for W in maps:
        C = of_eigenvalues(matmul(W, matmul(C, W.T)), W is maps[-1])
    return nn.functional.cross_entropy(classifier(C.flatten(1)), labels)


# torch.linalg.eigh waits for the host, so it cannot be replayed from a CUDA graph.
if not args.eager and args.linalg != "batched-torch":
    loss_of = torch.compile(loss_of, fullgraph=True, mode=None if args.stock else "reduce-overhead")


def step() -> Tensor:
    optimizer.zero_grad()
    loss = loss_of(covariances, labels)
    loss.backward()
    optimizer.step()
    return loss


train(step, args.steps)
