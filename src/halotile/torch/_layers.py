"""One of a model's convolutions, with whatever is fused into it, on halotile."""

import contextlib
import enum
import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional

from halotile._core import arrays
from halotile._core.elements import Array, cast, float32, float64
from halotile._core.machine import host_isa
from halotile._ops.conv import api
from halotile._ops.conv.calls import Parts
from halotile.torch._watch import Watch

# Between two layers an image stays a NumPy array with the axes NHWC, whatever its strides.
Image: TypeAlias = Tensor | Array
Zeros: TypeAlias = tuple[int, ...]  # cells to the left, right, top and bottom

_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


class Activation(NamedTuple):
    name: str  # as `conv2d` has it
    slope: float | nn.PReLU | None

    def on_pytorch(self, x: Tensor) -> Tensor:
        if isinstance(self.slope, nn.PReLU):
            return functional.prelu(x, self.slope.weight)
        slope = () if self.slope is None else (self.slope,)
        result: Tensor = getattr(functional, self.name)(x, *slope, inplace=True)
        return result


class Outcome(enum.Enum):
    """How a layer's latest call went."""

    NOT_CALLED = enum.auto()
    FUSED = enum.auto()
    ADDED_APART = enum.auto()  # PyTorch added the residual, and then activated
    REFUSED = enum.auto()
    TOO_SMALL = enum.auto()


_FUSED = Outcome.FUSED  # looking a member up is slow


class Prepared(NamedTuple):
    """A layer's weights and, unless it stays with PyTorch, halotile's forms of it."""

    weight: Tensor
    bias: Tensor | None
    settings: tuple[Any, ...] = ()
    watch: Watch | None = None
    dtype: Any = None
    variants: dict[tuple[bool, bool], api.Layer] | None = None  # by (NHWC, activated)


class Layer:
    """zeros → conv → norm → + residual → activation. It follows changes to its modules."""

    def __init__(
        self,
        conv: nn.Conv2d,
        evicted: bool,
        zeros: Zeros | None = None,
        norm: nn.BatchNorm2d | None = None,
        add: Callable[[Tensor, Any], Any] | None = None,
        activation: Activation | None = None,
    ) -> None:
        self.conv, self.evicted = conv, evicted
        self.zeros, self.norm, self.add, self.activation = zeros, norm, add, activation
        self.latest = Outcome.NOT_CALLED
        self._prepared: Prepared | None = None

    def __call__(self) -> None:
        """A node's target must be callable, but a program calls `run`."""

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
        if why_not(weight) or (self.norm and self.norm.running_var is None):
            return Prepared(weight, bias)
        eps = self.norm and self.norm.eps
        settings = conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode, eps
        last = self._prepared
        if not (
            last and last.settings == settings and last.watch and last.watch.unchanged(tensors)
        ):
            parts, both = api.parts_of(self._fold(weight, bias)), (False, True)
            # The result has the type of x, though the folded weights are wider.
            parts = parts._replace(
                weights=parts.weights.known_as(widens=False, evicted=self.evicted)
            )
            variants = {key: _variant(parts, *key) for key in itertools.product(both, both)}
            dtype = _as_array(torch.empty(0, 0, 0, 0, dtype=weight.dtype)).dtype
            last = self._prepared = Prepared(
                weight, bias, settings, Watch(tensors), dtype, variants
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
            self.latest = _FUSED
            try:
                if self.add is None:
                    return _apply(variants[channels_last, True], array, channels_last)
                other = self._readable(residual)
                if other is not None and other.dtype == array.dtype:
                    nhwc = other.flags.c_contiguous  # the result follows it, as PyTorch's sum would
                    if nhwc or other.transpose(0, 3, 1, 2).flags.c_contiguous:
                        return _apply(variants[nhwc, True], array, nhwc, other)
            except ValueError:
                pass
            with contextlib.suppress(ValueError):  # PyTorch words the error, as users know it
                y = as_tensor(_apply(variants[channels_last, False], array, channels_last))
        self.latest = Outcome.REFUSED if y is None else Outcome.ADDED_APART
        if y is None:
            x = functional.pad(as_tensor(x), self.zeros) if self.zeros else x
            y = nn.Conv2d._conv_forward(conv, as_tensor(x), prepared.weight, prepared.bias)
            y = y if self.norm is None else self.norm(y)
        y = self.add(y, as_tensor(residual)) if self.add else y
        return self.activation.on_pytorch(y) if self.activation else y

    def _readable(self, x: Any) -> Array | None:
        if type(x) is np.ndarray:
            return x
        if not (type(x) is Tensor and x.is_cpu and x.dim() == 4 and x.dtype in _TYPES):
            return None
        if x.layout is not torch.strided:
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
        left, right, top, bottom = map(operator.add, _zeros_around(conv), self.zeros or [0] * 4)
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


def _variant(parts: Parts, nhwc: bool, activated: bool) -> api.Layer:
    activation = parts.options.activation if activated else None
    options = parts.options._replace(layout="NHWC" if nhwc else "NCHW", activation=activation)
    return api.layer_of(parts._replace(options=options))


def _apply(layer: api.Layer, x: Array, nhwc: bool, residual: Array | None = None) -> Array:
    if not nhwc:
        x = x.transpose(0, 3, 1, 2)
        residual = None if residual is None else residual.transpose(0, 3, 1, 2)
    result: Array = layer(x, residual=residual)
    return result if nhwc else result.transpose(0, 2, 3, 1)


def _as_array(x: Tensor) -> Array:
    return arrays.as_array(x, "x").transpose(0, 2, 3, 1)


def as_tensor(x: Any) -> Any:
    return arrays.as_tensor(x.transpose(0, 3, 1, 2)) if type(x) is np.ndarray else x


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


def is_intercepted() -> bool:
    """Whether PyTorch is recording, recasting or transforming calls, and so must see them all."""
    return (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch.is_autocast_enabled("cpu")
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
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
