"""What is put on each `Conv2d`, so that it runs on halotile whoever calls it."""

import copy
import functools
import inspect
import types
import weakref
from typing import Any

from torch import Tensor, nn

from halotile.torch._layers import Layer, Outcome, as_tensor, is_intercepted, refuse_training
from halotile.torch._layouts import is_channels_last, scope
from halotile.torch._team import on_team

_FEW_WEIGHTS = 1 << 17  # PyTorch multiplies one pixel by these before a call of ours has started


class Lone:
    """A convolution's `_conv_forward`, for calls from code that was not rewritten."""

    def __init__(self, conv: nn.Conv2d, evicted: bool) -> None:
        self.layer = Layer(conv, evicted)
        self._fused: weakref.WeakValueDictionary[Any, Layer] = weakref.WeakValueDictionary()

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        layer = self.layer
        if type(x) is Tensor and not is_intercepted():
            if x.numel() != layer.conv.in_channels or weight.numel() > _FEW_WEIGHTS:
                last = scope.free or is_channels_last(x) or is_channels_last(weight)
                y: Tensor = as_tensor(on_team(layer.run, layer.prepared(weight, bias), x, last))
                return y
            refuse_training(layer.conv, x, weight)
            layer.latest = Outcome.TOO_SMALL
        own: Tensor = nn.Conv2d._conv_forward(layer.conv, x, weight, bias)
        return own

    def fused(self, *parts: Any) -> Layer:
        """Every graph gets the same layer, so that its weights are packed and held once."""
        if not any(parts):
            return self.layer
        return self._fused.setdefault(parts, Layer(self.layer.conv, self.layer.evicted, *parts))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Lone":
        return Lone(copy.deepcopy(self.layer.conv, memo), self.layer.evicted)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the plain model, and so needs nothing of halotile's to open."""
        return functools.partial, (nn.Conv2d._conv_forward, self.layer.conv)


def lone_of(module: object) -> Lone | None:
    method = vars(module).get("_conv_forward")
    return method if isinstance(method, Lone) else None


def calls_pytorch_itself(conv: nn.Conv2d) -> bool:
    """Whether its class's `forward` shows no sign of reaching `_conv_forward`."""
    used = inspect.unwrap(type(conv).forward).__code__.co_names
    return "_conv_forward" not in used and "forward" not in used


def is_replaceable(conv: nn.Conv2d) -> bool:
    """Whether its `_conv_forward` is PyTorch's or ours, and not one of the user's own."""
    method: Any = conv._conv_forward
    inner = (
        method.__func__ if isinstance(method, types.MethodType) else getattr(method, "func", None)
    )
    return isinstance(method, Lone) or inner is nn.Conv2d._conv_forward
