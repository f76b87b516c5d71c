"""One of a model's convolutions, with whatever is fused into it, on halotile."""

import contextlib
import copy
import functools
import itertools
import types
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from halotile._core import arrays
from halotile._core.elements import Array, cast, float32, float64
from halotile._core.machine import host_isa
from halotile._ops.conv import api
from halotile.torch._layouts import is_channels_last, scope
from halotile.torch._team import on_team
from halotile.torch._watch import Watch

# Between two layers an image stays a NumPy array with the axes NHWC, whatever its strides.
Image: TypeAlias = Tensor | Array

_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


class Activation(NamedTuple):
    name: str  # as `conv2d` has it
    slope: float | nn.PReLU | None
    function: Callable[[Tensor], Tensor]  # PyTorch's own


class Prepared(NamedTuple):
    """A layer's weights and, unless it stays with PyTorch, halotile's forms of it."""

    weight: Tensor
    bias: Tensor | None
    geometry: tuple[Any, ...] = ()
    watch: Watch | None = None
    dtype: Any = None
    variants: dict[tuple[bool, bool], api.Conv2d] | None = None  # by (NHWC, activated)


class Layer:
    """conv → norm → + residual → activation. It reads the modules anew on every call."""

    def __init__(
        self,
        conv: nn.Conv2d,
        evicted: bool,
        norm: nn.BatchNorm2d | None = None,
        add: Callable[[Tensor, Any], Any] | None = None,
        activation: Activation | None = None,
    ) -> None:
        self.conv, self.evicted = conv, evicted
        self.norm, self.add, self.activation = norm, add, activation
        self._prepared: Prepared | None = None

    def __call__(self, x: Any, channels_last: bool, residual: Any = None) -> Any:
        return as_tensor(self.run(self.prepared(*self.weights()), x, channels_last, residual))

    def weights(self) -> tuple[Tensor, Tensor | None]:
        return self.conv.weight, self.conv.bias

    def modules(self) -> list[nn.Module]:
        slope = self.activation and self.activation.slope
        return [m for m in (self.conv, self.norm, slope) if isinstance(m, nn.Module)]

    def prepared(self, weight: Tensor, bias: Tensor | None) -> Prepared:
        """With the numbers that the modules hold now."""
        conv, others = self.conv, self.modules()[1:]
        found = [weight, bias, *(held[name] for m in others for held, name in places_of(m))]
        tensors = [tensor for tensor in found if tensor is not None]
        refuse_training(conv, *tensors)
        if why_not(weight):
            return Prepared(weight, bias)
        geometry = conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode
        last = self._prepared
        if not (
            last and last.geometry == geometry and last.watch and last.watch.unchanged(tensors)
        ):
            layer, both = self._fold(weight, bias), (False, True)
            variants = {
                (nhwc, activated): api.variant(
                    layer,
                    layout="NHWC" if nhwc else "NCHW",
                    activated=activated,
                    evicted=self.evicted,
                )
                for nhwc, activated in itertools.product(both, both)
            }
            dtype = _as_array(torch.empty(0, 0, 0, 0, dtype=weight.dtype)).dtype
            last = self._prepared = Prepared(
                weight, bias, geometry, Watch(tensors), dtype, variants
            )
        return last

    def run(self, prepared: Prepared, x: Image, channels_last: bool, residual: Any = None) -> Image:
        """No copy is made: the kernels read `x` in any layout, and write the one asked for."""
        conv, padded, variants, y = self.conv, x, prepared.variants, None
        if variants and conv.padding_mode != "zeros":
            padded = functional.pad(
                as_tensor(x), conv._reversed_padding_repeated_twice, conv.padding_mode
            )
        array = padded if type(padded) is np.ndarray else self._readable(padded)
        if variants and array is not None and array.dtype == prepared.dtype:
            try:
                if self.add is None:
                    return _apply(variants[channels_last, True], array, channels_last)
                if (other := self._readable(residual)) is not None:
                    nhwc = other.flags.c_contiguous  # the result follows it, as PyTorch's sum would
                    return _apply(variants[nhwc, True], array, nhwc, other)
            except (ValueError, api.Mismatch):
                pass
            with contextlib.suppress(ValueError):  # PyTorch words the error, as users know it
                y = as_tensor(_apply(variants[channels_last, False], array, channels_last))
        if y is None:
            y = nn.Conv2d._conv_forward(conv, as_tensor(x), prepared.weight, prepared.bias)
            y = y if self.norm is None else self.norm(y)
        y = self.add(y, as_tensor(residual)) if self.add else y
        return self.activation.function(y) if self.activation else y

    def _readable(self, x: Any) -> Array | None:
        if type(x) is np.ndarray:
            return x
        if not (is_plain(x) and x.dim() == 4 and x.dtype in _TYPES):
            return None
        refuse_training(self.conv, x)
        return _as_array(x)

    def _fold(self, weight: Tensor, bias: Tensor | None) -> api.Conv2d:
        conv, norm, activation = self.conv, self.norm, self.activation
        taps, terms = _numbers(weight), 0 if bias is None else _numbers(bias)
        if norm is not None:
            scale = 1 / np.sqrt(_numbers(norm.running_var) + norm.eps)
            scale *= 1 if norm.weight is None else _numbers(norm.weight)
            terms = (terms - _numbers(norm.running_mean)) * scale
            terms += 0 if norm.bias is None else _numbers(norm.bias)
            taps *= scale[:, None, None, None]
        ending: Any = activation and activation.name
        if activation and (slope := activation.slope) is not None:
            ending = ending, _numbers(slope.weight) if isinstance(slope, nn.PReLU) else slope
        left, right, top, bottom = _zeros_around(conv)
        return api.Conv2d(
            cast(taps, float64 if weight.dtype is torch.float64 else float32),
            terms + np.zeros(len(taps)),
            stride=conv.stride,
            padding=((top, bottom), (left, right)),
            dilation=conv.dilation,
            groups=conv.groups,
            activation=ending,
        )


def places_of(module: nn.Module) -> list[tuple[dict[str, Any], str]]:
    """Where its own parameters and buffers are kept."""
    return [(held, name) for held in (module._parameters, module._buffers) for name in held]


def _apply(layer: api.Conv2d, x: Array, nhwc: bool, residual: Array | None = None) -> Array:
    if nhwc:
        return api.apply(layer, x, None, residual)
    planes = None if residual is None else residual.transpose(0, 3, 1, 2)
    return api.apply(layer, x.transpose(0, 3, 1, 2), None, planes).transpose(0, 2, 3, 1)


def _as_array(x: Tensor) -> Array:
    return arrays.as_array(x, "x").transpose(0, 2, 3, 1)


def as_tensor(x: Any) -> Any:
    return arrays.as_tensor(x.transpose(0, 3, 1, 2)) if type(x) is np.ndarray else x


class Lone:
    """A convolution's `_conv_forward`, for calls from code that was not rewritten."""

    def __init__(self, conv: nn.Conv2d, evicted: bool) -> None:
        self.layer = Layer(conv, evicted)

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        layer: Layer = self.layer
        if not is_plain(x):
            own: Tensor = nn.Conv2d._conv_forward(layer.conv, x, weight, bias)
            return own
        last = scope.free or is_channels_last(x) or is_channels_last(weight)
        result: Tensor = as_tensor(on_team(layer.run, layer.prepared(weight, bias), x, last))
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> "Lone":
        return Lone(copy.deepcopy(self.layer.conv, memo), self.layer.evicted)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the plain model, and so needs nothing of halotile's to open."""
        return functools.partial, (nn.Conv2d._conv_forward, self.layer.conv)


def is_replaceable(conv: nn.Conv2d) -> bool:
    """Whether its `_conv_forward` is PyTorch's or ours, and not one of the user's own."""
    method: Any = conv._conv_forward
    inner = (
        method.__func__ if isinstance(method, types.MethodType) else getattr(method, "func", None)
    )
    return isinstance(method, Lone) or inner is nn.Conv2d._conv_forward


def why_not(weight: Tensor) -> str | None:
    """Why a convolution with these weights stays with PyTorch."""
    if type(weight) not in (Tensor, nn.Parameter) or weight.layout is not torch.strided:
        return f"its weights are a {type(weight).__name__}"
    if not weight.is_cpu:
        return f"its weights are on {weight.device}"
    if weight.dtype not in _TYPES:
        return f"its weights are {weight.dtype}"
    if weight.itemsize > 2:
        return None
    native = (
        ("avx512bf16", "bf16") if weight.dtype is torch.bfloat16 else ("avx512fp16", "fullfp16")
    )
    return (
        f"PyTorch uses this CPU's {weight.dtype} products"
        if any(map(host_isa().has, native))
        else None
    )


def is_plain(x: Any) -> bool:
    """Whether `x` is memory to compute on now, and nothing is recording or recasting the call."""
    return (
        type(x) is Tensor
        and x.is_cpu
        and not (torch.compiler.is_compiling() or torch._C._is_tracing())
        and not torch.is_autocast_enabled("cpu")
    )


def refuse_training(module: nn.Module, *tensors: Tensor) -> None:
    if module.training:
        raise RuntimeError(
            "an accelerated model is for inference, but is in training mode: call .eval()"
        )
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        raise RuntimeError(
            "an accelerated model computes no gradients, but an input or a weight needs them: "
            "call it under torch.no_grad(), or use the original model"
        )


def _zeros_around(conv: nn.Conv2d) -> list[int]:
    if conv.padding_mode != "zeros":
        return [0] * 4
    if isinstance(conv.padding, str):
        return conv._reversed_padding_repeated_twice
    return [conv.padding[-1]] * 2 + [conv.padding[0]] * 2


def _numbers(tensor: Any) -> Array:
    """A float64 copy. A NumPy view of the tensor itself would let it change unseen."""
    array: Array = tensor.detach().to(torch.float64, copy=True).numpy()
    return array
