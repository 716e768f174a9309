"""Finds the poses of many calibrated cameras, each from the images of twelve known points.

Three points give up to four poses, as the roots of Grunert's quartic. The best of those is refined
by Gauss-Newton steps on the rigid motions.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

import torch_fastlinalg as fl

CAMERAS, NOISE = 1024, 1e-3
torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(0)

# Three rotations and three translations, as 4×4 matrices.
AXES = torch.eye(3)
GENERATORS = torch.zeros(6, 4, 4)
GENERATORS[:3, :3, :3] = torch.linalg.cross(AXES[None], AXES[:, None])
GENERATORS[3:, :3, 3] = AXES


def motion(twist: Tensor) -> Tensor:
    return fl.matrix_exp(torch.tensordot(twist, GENERATORS, 1))


def image(points: Tensor) -> Tensor:
    return points[..., :2, :] / points[..., 2:3, :]


def poses_from_three(world: Tensor, pixels: Tensor) -> Tensor:
    """The second and third points are u and v times as far away as the first."""
    rays = normalize(pad(pixels, (0, 0, 0, 1), value=1), dim=-2)
    alpha, beta, gamma = (rays.roll(1, -1) * rays.roll(2, -1)).sum(-2).split(1, -1)
    a, b, c = (world.roll(1, -1) - world.roll(2, -1)).square().sum(-2).split(1, -1)

    def terms(v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        side = 1 + v * v - 2 * v * beta
        return side, (a - c) / b * side + 1 - v * v, 2 * (gamma - v * alpha)

    nodes = torch.linspace(-2, 2, 5)
    side, top, bottom = terms(nodes)
    samples = top * (top - 2 * gamma * bottom) + (1 - c / b * side) * bottom * bottom
    quartic = samples @ fl.pinv(torch.vander(nodes)).T
    companion = torch.ones(3).diag(-1).repeat(len(world), 1, 1)
    companion[:, 0] = -quartic[:, 1:] / quartic[:, :1]
    v = fl.eig_ex(companion).eigenvalues.real
    side, top, bottom = terms(v)
    depths = (b / side).sqrt()[..., None] * torch.stack([v**0, top / bottom, v], -1)
    seen, world = rays[:, None] * depths[:, :, None], world[:, None]
    R = fl.polar(seen @ (world - world.mean(-1, keepdim=True)).mT, special=True).U
    return torch.cat([R, (seen - R @ world).mean(-1, keepdim=True)], -1)


world = pad(torch.rand(CAMERAS, 3, 12) * 4 - 2, (0, 0, 0, 1), value=1)
world[:, :3, :3] = 2 * AXES  # A wide triangle.
truth = motion(torch.tensor([0.0, 0, 0, 0, 0, 6])) @ motion(torch.randn(CAMERAS, 6) / 3)
pixels = image(truth @ world) + NOISE * torch.randn(CAMERAS, 2, 12)

candidates = poses_from_three(world[:, :3, :3], pixels[..., :3])
misfits = (image(candidates @ world[:, None]) - pixels[:, None]).square().sum((-2, -1))
pose = truth.new_tensor([0, 0, 0, 1]).repeat(CAMERAS, 4, 1)
pose[:, :3] = candidates[torch.arange(CAMERAS), misfits.nan_to_num(torch.inf).argmin(-1)]
for step in range(8):
    points = pose @ world
    errors, moves = pixels - image(points), GENERATORS @ points[:, None]
    print(f"step {step}: the worst camera is off by {errors.std((1, 2)).max() / NOISE:.2f} noises")
    slopes = (moves[:, :, :2] - image(points)[:, None] * moves[:, :, 2:3]) / points[:, None, 2:3]
    pose = motion(fl.lstsq(slopes.flatten(2).mT, errors.flatten(1)).solution) @ pose
print(f"largest error in a rotation: {(pose - truth)[:, :3, :3].abs().max():.4f}")
