"""SOAP on a byte-level transformer: Adam in the eigenbases of Shampoo's factors.

The first bases come from eigh, and every tenth step renews them by a power step and a QR. Each kind
of weight is one stack over the layers. On a GPU the other steps are one CUDA graph.
"""

import itertools
from collections.abc import Iterator
from pydoc_data.topics import topics

import torch
from common import DEVICE, graphed, options, train
from torch import Tensor
from torch.nn import functional

import torch_fastlinalg as fl

args = options(__doc__, 768, "the width of the transformer")
eigh = args.eigh if args.stock else fl.eigh
torch.set_float32_matmul_precision("high")  # For the model. No result of ours depends on it.
n, layers = args.size, 4
batch, length, heads = max(4, n // 48), min(256, n), max(1, n // 64)
text = torch.tensor(list("".join(topics.values()).encode()), device=DEVICE)
cursors = torch.randint(len(text), [batch], device=DEVICE)


def weight(*shape: int) -> Tensor:
    return (0.02 * torch.randn(shape, device=DEVICE)).requires_grad_()


tokens, places = weight(256, n), weight(length, n)
stacks = [weight(layers, *shape) for shape in ((3 * n, n), (n, n), (4 * n, n), (n, 4 * n))]


def loss_on(starts: Tensor) -> Tensor:
    window = text[starts[:, None] + torch.arange(length + 1, device=DEVICE)]
    x = functional.embedding(window[:, :-1], tokens) + places
    for into_heads, out_of_heads, up, down in zip(*stacks, strict=True):
        qkv = functional.layer_norm(x, [n]) @ into_heads.T
        qkv = qkv.view(len(x), length, 3, heads, -1).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*qkv, is_causal=True)
        x = x + attended.transpose(1, 2).flatten(2) @ out_of_heads.T
        x = x + functional.gelu(functional.layer_norm(x, [n]) @ up.T) @ down.T
    logits = functional.layer_norm(x, [n]) @ tokens.T
    return functional.cross_entropy(logits.flatten(0, 1), window[:, 1:].flatten())


def gradients() -> tuple[Tensor, tuple[Tensor, ...]]:
    loss = loss_on(cursors.add_(length).remainder_(len(text) - length))
    return loss.detach(), torch.autograd.grad(loss, [tokens, places, *stacks])


class Soap:
    """Running means of G Gᵀ and of Gᵀ G, their approximate eigenvectors, and Adam's moments."""

    def __init__(self, G: Tensor) -> None:
        self.factors = [0.05 * fl.matmul(X, X.mT) for X in (G, G.mT)]
        self.bases = [eigh(factor)[1].flip(-1) for factor in self.factors]
        self.momentum, self.variance = torch.zeros_like(G), torch.zeros_like(G)

    def direction(self, G: Tensor) -> Tensor:
        for factor, X in zip(self.factors, (G, G.mT), strict=True):
            factor.lerp_(X @ X.mT, 0.05)
        left, right = self.bases
        self.momentum.lerp_(G, 0.05)
        self.variance.lerp_((left.mT @ G @ right).square(), 0.05)
        return left @ (left.mT @ self.momentum @ right / (self.variance.sqrt() + 1e-8)) @ right.mT

    def images(self) -> Iterator[Tensor]:
        """A power step. The vectors are sorted by their eigenvalues, and the variance with them."""
        for factor, basis, dim in zip(self.factors, self.bases, (-2, -1), strict=True):
            image = fl.matmul(factor, basis)
            order = (basis * image).sum(-2, keepdim=True).argsort(descending=True)
            self.variance.copy_(self.variance.take_along_dim(order.mT if dim == -2 else order, dim))
            yield image.take_along_dim(order, -1)


def renew_bases() -> None:
    images = [image for state in states for image in state.images()]
    factored = map(torch.linalg.qr, images) if args.stock else fl.foreach(fl.qr, images)
    for basis, (Q, _) in zip((B for state in states for B in state.bases), factored, strict=True):
        basis.copy_(Q)


states = [Soap(G) for G in gradients()[1][2:]]
rate = torch.zeros((), device=DEVICE)
adam = torch.optim.Adam([tokens, places], rate, capturable=DEVICE == "cuda")


def step() -> Tensor:
    loss, (tokens.grad, places.grad, *rest) = gradients()
    adam.step()
    with torch.no_grad():
        for W, state, G in zip(stacks, states, rest, strict=True):
            W.sub_(rate * state.direction(G))
    return loss


run, count = graphed(step, args), itertools.count(1)


def scheduled_step() -> Tensor:
    k = next(count)
    rate.fill_(3e-3 * min(10 * k / args.steps, 1.1 - k / args.steps))
    if k % 10 == 0:
        renew_bases()
    return run()


train(scheduled_step, args.steps)
with torch.no_grad():
    starts = torch.linspace(0, len(text) - length - 1, 16 * batch, device=DEVICE).long()
    print(f"over the whole text: {torch.stack([*map(loss_on, starts.split(batch))]).mean():.4f}")
