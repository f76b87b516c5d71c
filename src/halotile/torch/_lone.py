"""What is put on each convolution, so that it runs on halotile whoever calls it."""

import copy
import functools
import inspect
import types
import weakref
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from halotile.torch import _direct, _eligibility, _functional, _layouts, _modes, _modules
from halotile.torch._backend import AS_PYTORCH, TO_FIRST, TO_LAST, in_layout
from halotile.torch._layers import FUSED, Layer, Outcome
from halotile.torch._team import on_team
from halotile.torch._tracing import Replacement

_FEW_WEIGHTS = 1 << 17  # PyTorch multiplies one pixel by these before a call of ours has started


class Lone:
    """A convolution's `_conv_forward`, for calls from code that was not rewritten."""

    def __init__(self, conv: nn.Module, evicted: bool) -> None:
        self.layer = Layer(conv, evicted)
        self._fused: weakref.WeakValueDictionary[Any, Layer] = weakref.WeakValueDictionary()

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        return self._convolve(x, weight, bias)

    def fused(self, *parts: Any) -> Layer:
        """Every graph gets the same layer, so that its weights are packed and held once."""
        if not any(parts):
            return self.layer
        layer = Layer(self.layer.conv, self.layer.evicted, *parts)
        layer.bare = self.layer
        return self._fused.setdefault(parts, layer)

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        layer, conv = self.layer, self.layer.conv
        reason = _modes.transform()
        if not (reason or _eligibility.is_plain(x)):
            reason = "its latest input was not a plain, dense tensor"
        if _modes.is_traced():
            result = reason or _in_graph(conv, x, weight, bias)
            layer.note(Outcome(reason=result) if isinstance(result, str) else FUSED)
            return _modules.convolve(conv, x, weight, bias) if isinstance(result, str) else result
        if not reason and x.is_cpu and x.numel() == conv.in_channels:
            _modes.refuse_training(conv, x, weight)
            reason = "it is quicker on a single pixel" if weight.numel() <= _FEW_WEIGHTS else None
        if reason:
            layer.note(Outcome(reason=reason))
            return _functional.on_pytorch(_modules.convolve, conv, x, weight, bias)
        call = layer.prepared(weight, bias), x, _layouts.suits_channels_last(x, weight)
        return (layer.run(*call) if x.is_cuda else on_team(layer.run, *call))[0]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Lone":
        return type(self)(copy.deepcopy(self.layer.conv, memo), self.layer.evicted)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the plain model, and so needs nothing of halotile's to open."""
        conv = self.layer.conv
        return functools.partial, (_modules.base_of(conv)._conv_forward, conv)


class LoneTransposed(Lone, Replacement):
    """A transposed convolution's `forward`, since it has no `_conv_forward`."""

    def __init__(self, conv: nn.Module, evicted: bool) -> None:
        super().__init__(conv, evicted)
        self.module, self._calls = conv, _functional.Calls()

    def __call__(self, input: Tensor, output_size: Any = None) -> Any:  # type: ignore[override]
        conv: Any = self.module
        if output_size is None:
            return self._convolve(input, conv.weight, conv.bias)
        if _modes.is_traced():
            self.layer.note(Outcome(reason="it was traced with an output_size"))
            return type(conv).forward(conv, input, output_size)
        self._calls.latest = []
        result = self._calls.during(type(conv).forward, conv, input, output_size)
        self.layer.note(Outcome(next(iter(self._calls.latest), None)))
        return result

    __reduce__ = Replacement.__reduce__


def _in_graph(conv: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """The operator's result, in the layout that PyTorch would give, or why it has none."""
    _modes.refuse_training(conv, x, weight, bias)
    dtype, options = _modes.type_of_products(weight), _modules.options_of(conv)
    if isinstance(options, str):
        return options
    reason = _eligibility.why_not_convolution(weight, dtype)
    if reason := reason or _eligibility.why_not_input(x, weight, dtype, _modes.type_of_products(x)):
        return reason
    if conv.padding_mode != "zeros":
        x = functional.pad(x, conv._reversed_padding_repeated_twice, conv.padding_mode)
    last = _layouts.is_channels_last(x) or _layouts.is_channels_last(weight)
    x = x.to(dtype).permute(TO_LAST[x.dim()]) if last else x.to(dtype)
    parameters, stored = (weight, bias, None, None), _modules.holds(conv, weight, bias)
    result = _direct.conv(x, *parameters, in_layout(options, last), AS_PYTORCH, prepared=stored)
    return result.permute(TO_FIRST[x.dim()]) if last else result


def lone_of(module: object) -> Lone | None:
    found = (vars(module).get(name) for name in ("_conv_forward", "forward"))
    return next((method for method in found if isinstance(method, Lone)), None)


def reaches_conv_forward(conv: nn.Module) -> bool:
    """Whether its class's `forward` shows a sign of that."""
    used = inspect.unwrap(type(conv).forward).__code__.co_names
    return not conv.transposed and ("_conv_forward" in used or "forward" in used)


def is_replaceable(conv: Any) -> bool:
    """Whether its `_conv_forward` is PyTorch's or ours, and not one of the user's own."""
    method = conv._conv_forward
    inner = (
        method.__func__ if isinstance(method, types.MethodType) else getattr(method, "func", None)
    )
    return isinstance(method, Lone) or inner is _modules.base_of(conv)._conv_forward
