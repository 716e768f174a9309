"""The energy of the 2D Ising model, by backprop through a tensor renormalisation group.

Each step halves the lattice by two truncated SVDs. Symmetry ties many of their singular values, so
the gradient needs `broadening`. See Levin and Nave, 2007, and Liao, Liu, Wang and Xiang,
"Differentiable programming tensor networks", 2019.
"""

import math

import torch
from common import DEVICE
from torch import Tensor

import torch_fastlinalg as fl

BOND, STEPS = 16, 20


def log_partition_per_site(beta: Tensor) -> Tensor:
    a, b = beta.cosh().sqrt(), beta.sinh().sqrt()
    half = torch.stack([a, b, a, -b]).view(2, 2)  # Of a bond's Boltzmann weights.
    T, total = torch.einsum("su,sl,sd,sr->uldr", half, half, half, half), 0 * beta
    for step in range(STEPS):
        size, n = T.detach().abs().max(), len(T)
        T, total = T / size, total + size.log() / 2**step
        bond = min(BOND, n * n) if step else 2  # The first tensor has rank 2.
        cuts = torch.stack([T, T.permute(1, 2, 3, 0)]).view(2, n * n, n * n)
        U, S, Vh, _ = fl.svd_ex(cuts, broadening=1e-12, subset_by_index=(0, bond))
        roots = S.sqrt()[:, None]
        (ul, ld), (dr, ru) = ((B * roots).unflatten(1, (n, n)) for B in (U, Vh.mT))
        # A piece at each corner of a square, whose sides are left, bottom, right and top.
        T = torch.einsum("ltw,blx,rby,trz->wxyz", dr, ru, ul, ld)
    return total + torch.einsum("ulul", T).log() / 2**STEPS


def onsager_energy(beta: float) -> float:
    k = 2 * math.sinh(2 * beta) / math.cosh(2 * beta) ** 2
    angles = (torch.arange(1000) + 0.5) * math.pi / 2000
    elliptic = (1 - (k * angles.sin()) ** 2).rsqrt().mean().item()
    return -(1 + (2 * math.tanh(2 * beta) ** 2 - 1) * elliptic) / math.tanh(2 * beta)


for value in (0.3, 0.4, 0.5):
    beta = torch.tensor(value, dtype=torch.float64, device=DEVICE, requires_grad=True)
    (slope,) = torch.autograd.grad(log_partition_per_site(beta), beta)
    print(f"beta {value}: energy {-slope:.5f}, exactly {onsager_energy(value):.5f}")
