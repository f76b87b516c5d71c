"""Group norms between convolutions, with their activations.

On a GPU, PyTorch gives each group of each image one block, so on a few large images most of the
GPU idles. It also copies channels-last input. halotile's kernel does neither.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from halotile._ops.group_norm import two_passes
from halotile._ops.group_norm.api import group_norm
from halotile.torch import _modes
from halotile.torch._activations import Activation
from halotile.torch._backend import as_operand, as_tensor

_TYPES = (torch.float16, torch.bfloat16, torch.float32)


class GroupNorm(NamedTuple):
    """The target of a node whose result only convolutions read, so that any layout will do."""

    module: nn.GroupNorm
    activation: Activation | None

    def suits(self, like: Tensor) -> bool:
        """Whether the kernel takes about as many pixels as `like` has, of its type and device."""
        if not (like.is_cuda and like.dtype in _TYPES and 3 <= like.dim() <= 5 and like.numel()):
            return False
        pixel_bytes = self.module.num_channels * like.element_size()
        return two_passes.takes(like.numel() // like.shape[1], pixel_bytes)

    def __call__(self, x: Tensor) -> Tensor:
        norm, activation = self
        if type(x) is Tensor and self.suits(x) and x.stride(1) == 1 and self._matches(x):
            name, terms = activation and activation.name, (norm.weight, norm.bias, norm.eps)
            return as_tensor(group_norm(as_operand(x, True), norm.num_groups, *terms, name), True)
        result: Tensor = norm(x)
        return activation.on_pytorch(result) if activation else result

    def _matches(self, x: Tensor) -> bool:
        """Otherwise PyTorch runs it, or says what is wrong."""
        norm = self.module
        terms = [each for each in (norm.weight, norm.bias) if each is not None]
        product_type = _modes.type_of_products(x)
        return (
            x.shape[1] == norm.num_channels
            and norm.num_channels % norm.num_groups == 0
            and not _modes.needs_gradients(x, *terms)
            and all(each.device == x.device and each.shape == x.shape[1:2] for each in terms)
            and all(_modes.type_of_products(each) == product_type for each in terms)
        )
