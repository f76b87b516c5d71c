"""The activations that a convolution can take in, as they show in a graph."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from halotile.torch import _nodes

_NAMES: dict[Any, str] = {
    **dict.fromkeys([nn.ReLU, functional.relu, torch.relu, torch.relu_, "relu", "relu_"], "relu"),
    **dict.fromkeys([nn.ReLU6, functional.relu6], "relu6"),
    **dict.fromkeys([nn.SiLU, functional.silu], "silu"),
    **dict.fromkeys([nn.LeakyReLU, nn.PReLU, functional.leaky_relu], "leaky_relu"),
    **dict.fromkeys([nn.Hardswish, functional.hardswish], "hardswish"),
    **dict.fromkeys([nn.GELU, functional.gelu], "gelu"),
}
_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


class Activation(NamedTuple):
    name: str  # as the kernels have it
    slope: float | nn.PReLU | None

    @property
    def is_gelu(self) -> bool:
        return self.name.startswith("gelu")

    def on_pytorch(self, x: Tensor) -> Tensor:
        """It may overwrite `x`."""
        if isinstance(self.slope, nn.PReLU):
            return functional.prelu(x, self.slope.weight)
        if self.is_gelu:
            return functional.gelu(x, approximate="none" if self.name == "gelu" else "tanh")
        slope = () if self.slope is None else (self.slope,)
        result: Tensor = getattr(functional, self.name)(x, *slope, inplace=True)
        return result


def found_in(node: fx.Node, x: fx.Node) -> Activation | None:
    """The one that `node` applies to `x`, if that is all that it does."""
    module = _nodes.known(node)
    name = _NAMES.get(node.target if module is None else type(module))
    if name is None or node.args != (x,) or len(node.all_input_nodes) != 1:
        return None
    settings: Any = node.kwargs if module is None else vars(module)
    if name == "gelu":
        name = _GELUS.get(settings.get("approximate", "none"))
    bounds = settings.get("min_val", 0), settings.get("max_val", 6)
    if name is None or (name == "relu6" and bounds != (0, 6)):
        return None
    if isinstance(module, nn.PReLU):
        return Activation(name, module)
    return Activation(name, settings.get("negative_slope", 0.01) if name == "leaky_relu" else None)
