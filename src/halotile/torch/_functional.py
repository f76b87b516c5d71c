"""Calls of `torch.nn.functional`'s convolutions, taken over while a module's `forward` runs."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from halotile._core.elements import float32
from halotile._ops.conv.options import Kind, Options
from halotile._ops.conv.problem import WeightFacts
from halotile.torch import _backend, _eligibility, _layouts, _modes, _modules
from halotile.torch._backend import AS_PYTORCH, TO_FIRST, TO_LAST, Parameters
from halotile.torch._team import on_team

KINDS: dict[Any, Kind] = {getattr(torch, k.function_name): k for k in _modules.CLASSES.values()}
NAMES = frozenset(kind.function_name for kind in KINDS.values())
_DEFAULTS = {
    "bias": None,
    "stride": 1,
    "padding": 0,
    "output_padding": 0,
    "dilation": 1,
    "groups": 1,
}
_ORDERS = {
    False: ("input", "weight", "bias", "stride", "padding", "dilation", "groups"),
    True: ("input", "weight", "bias", "stride", "padding", "output_padding", "groups", "dilation"),
}


class _Local(threading.local):
    calls: "Calls | None" = None  # of the innermost module that is running and makes any


_local = _Local()


class Calls:
    """Those of one module."""

    def __init__(self) -> None:
        self.latest: list[str | None] = []  # for each call, why PyTorch ran it

    def during(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run code that calls PyTorch's functions itself."""
        outer, _local.calls = _local.calls, self
        try:
            with _Redirection():
                return forward(*args, **kwargs)
        finally:
            _local.calls = outer

    def in_place_of(self, function: Any) -> Callable[..., Any]:
        return functools.partial(self.make, function)

    def make(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = on_pytorch(_attempt_call, KINDS[function], args, kwargs)
        self.latest.append(result if isinstance(result, str) else None)
        return on_pytorch(function, *args, **kwargs) if isinstance(result, str) else result


class _Redirection(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _local.calls is not None and func in KINDS:
            return _local.calls.make(func, *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


def on_pytorch(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call it with no convolution taken over."""
    outer, _local.calls = _local.calls, None
    try:
        return function(*args, **kwargs)
    finally:
        _local.calls = outer


def attempt(x: Tensor, parameters: Parameters, options: Options | str, channels_last: bool) -> Any:
    """The convolution of a plain tensor, or why PyTorch should make it."""
    if isinstance(options, str):
        return options
    weight, bias, _ = parameters
    facts = WeightFacts(tuple(weight.shape), float32, widens=False, prepared=False)
    reason = why_not_parameters(weight, bias, options)
    if reason := reason or _backend.why_not_shapes(x, None, facts, options):
        return reason
    if isinstance(weight, nn.Parameter) and (bias is None or isinstance(bias, nn.Parameter)):
        call = _backend.packed(parameters, options, x, AS_PYTORCH).call_for(x, channels_last)
        return call if isinstance(call, str) else call(x)
    if x.is_cuda and x.dtype == torch.float32:
        return "cuDNN is quicker in float32 on weights that are computed for each call"
    x = x.permute(TO_LAST[x.dim()]) if channels_last else x
    options = _backend.in_layout(options, channels_last)
    result = _backend.convolve(x, parameters, options, AS_PYTORCH, prepared=False)
    return result.permute(TO_FIRST[x.dim()]) if channels_last else result


def out_channels(weight: Tensor, options: Options) -> int:
    return weight.shape[1] * options.groups if options.kind.transposed else len(weight)


def why_not_parameters(weight: Tensor, bias: Any, options: Options) -> str | None:
    if weight.dim() != options.kind.rank + 2 or not weight.numel() or len(weight) % options.groups:
        return "its weights have a shape that halotile does not take"
    if bias is None:
        return None
    expected = (out_channels(weight, options),), _modes.type_of_products(weight), weight.device
    if _eligibility.is_plain(bias) and (
        (bias.shape, _modes.type_of_products(bias), bias.device) == expected
    ):
        return None
    return "its bias does not match its weights"


def _attempt_call(kind: Kind, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    order = _ORDERS[kind.transposed]
    named: dict[str, Any] = _DEFAULTS | dict(zip(order, args, strict=False)) | kwargs
    x, weight, bias = named.get("input"), named.get("weight"), named["bias"]
    if len(args) > len(order) or not kwargs.keys() <= set(order[len(args) :]):
        return "PyTorch refuses its arguments"
    if x is None or weight is None or not all(map(_eligibility.is_plain, (x, weight))):
        return "its latest operands were not plain, dense tensors"
    if _modes.needs_gradients(x, weight, bias if isinstance(bias, Tensor) else None):
        return "its latest call needed gradients"
    dtype = _modes.type_of_products(weight)
    reason = _modes.transform() or _eligibility.why_not_convolution(weight, dtype)
    if reason := reason or _eligibility.why_not_input(x, weight, dtype, _modes.type_of_products(x)):
        return reason
    geometry = (named[name] for name in ("stride", "padding", "dilation", "groups"))
    options = _modules.checked(kind, *geometry, named["output_padding"])  # type: ignore[call-arg]
    if not isinstance(options, str) and options.padding is None and max(options.stride) > 1:
        return 'PyTorch refuses a stride with padding="same"'
    last = _layouts.suits_channels_last(x, weight)
    return on_team(attempt, x.to(dtype), Parameters(weight, bias), options, last)
