"""Group norms between convolutions, on a GPU.

PyTorch gives each group of each image one block, so on a few large images most of the GPU idles.
It also copies channels-last input. Its plain reductions do neither, so those are used instead.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from halotile.torch import _modes

_MOST_GROUPS = 96  # in all the images; more would fill the GPU
_LEAST_CELLS = 100_000  # in a group; one block sums fewer in the time of the dozen launches here


class GroupNorm(NamedTuple):
    """The target of a node whose result only convolutions read, so that any layout will do."""

    module: nn.GroupNorm

    def suits(self, like: Tensor) -> bool:
        """Whether `spread` is quicker, on as many images and pixels as `like` has."""
        norm = self.module
        if not like.is_cuda or like.dim() < 3 or not like.numel():
            return False
        cells = like[0, 0].numel() * norm.num_channels // norm.num_groups
        return len(like) * norm.num_groups <= _MOST_GROUPS and cells >= _LEAST_CELLS

    def __call__(self, x: Tensor) -> Tensor:
        norm = self.module
        is_usual = type(x) is Tensor and self.suits(x) and x.shape[1] == norm.num_channels
        if is_usual and not _modes.needs_gradients(x, norm.weight, norm.bias):
            types = {_modes.type_of_products(each) for each in (x, *norm.parameters())}
            if len(types) == 1 and x.is_floating_point():
                return spread(norm, x)
        result: Tensor = norm(x)
        return result


def spread(norm: nn.GroupNorm, x: Tensor) -> Tensor:
    """From each channel's moments. The result has the type and the layout of `x`."""
    wide, groups = torch.promote_types(x.dtype, torch.float32), (len(x), norm.num_groups, -1)
    # A variance could overflow 16 bits.
    moments = torch.std_mean(x, tuple(range(2, x.dim())), correction=0)
    deviations, means = (each.to(wide).reshape(groups) for each in moments)
    between, mean = torch.var_mean(means, -1, correction=0, keepdim=True)
    scale = (deviations.square().mean(-1, keepdim=True) + between + norm.eps).rsqrt()
    if norm.weight is not None:
        scale = scale * norm.weight.reshape(groups[1:])
    shift = -mean * scale
    if norm.bias is not None:
        shift = shift + norm.bias.reshape(groups[1:])
    shape = (*x.shape[:2], *[1] * (x.dim() - 2))
    scale, shift = (each.expand_as(means).reshape(shape) for each in (scale, shift))
    return torch.addcmul(shift, x, scale, out=torch.empty_like(x))
