"""The product of LU's pivots in torch ops, with its power of two apart."""

import math

import torch
from torch import Tensor

from ..._runtime import torch_private


def permutation_sign(pivots: Tensor) -> Tensor:
    return 1 - 2 * ((pivots > torch.ones_like(pivots).cumsum(-1)).sum(-1) % 2)


def times_power_of_two(x: Tensor, bits: Tensor) -> Tensor:
    """That power itself may be out of range."""
    most = math.floor(math.log2(torch.finfo(x.dtype).max)) - 2
    third = (bits / 3).round().clamp(-most, most)
    return x * third.exp2() * third.exp2() * (bits - 2 * third).clamp(-most, most).exp2()


def scaled_product(entries: Tensor) -> tuple[Tensor, Tensor]:
    """A mantissa and an exponent. Each entry is scaled so that the running product stays near 1."""
    running = entries.detach().abs().log2().nan_to_num(0, 0, 0).cumsum(-1).round()
    bits = running.diff(prepend=torch.zeros_like(running[..., :1]))
    scaled = times_power_of_two(entries, -bits)
    # `prod` may take them in another order, but torch 2.11 cannot shard `cumprod`.
    sharded = torch_private.is_wrapper_subclass(scaled)
    return scaled.prod(-1) if sharded else scaled.cumprod(-1)[..., -1], running[..., -1]
