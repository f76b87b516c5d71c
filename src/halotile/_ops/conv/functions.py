"""The layers as functions, which read their weights on every call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from halotile._core.plan import Algorithm
from halotile._ops import tracers
from halotile._ops.binding import Binder
from halotile._ops.call import PlannedCall
from halotile._ops.conv import calls
from halotile._ops.conv.algorithms import OPERATIONS
from halotile._ops.conv.options import Kind, parse
from halotile._ops.conv.weights import SLOPE

_BINDERS = {kind: Binder(each, "x", "weight", "bias", SLOPE) for kind, each in OPERATIONS.items()}
_KINDS = list(OPERATIONS)
_1D, _2D, _3D, _TRANSPOSED_1D, _TRANSPOSED_2D, _TRANSPOSED_3D = _KINDS
_OPTIONS = ("stride", "padding", "dilation", "groups", "layout", "activation", "output_padding")


def conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NCL",
    activation: Any = None,
    algorithm: str | Algorithm = "auto",
    device: Any = None,
    out: Any = None,
) -> Any:
    """`conv2d` along one axis.

    `weight` is (Cout, Cin/groups, k), and `layout` is "NCL" or "NLC".
    """
    given = stride, padding, dilation, groups, layout, activation
    return _run(_1D, given, algorithm, device, x, weight, bias, out)


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NCHW",
    activation: Any = None,
    algorithm: str | Algorithm = "auto",
    device: Any = None,
    out: Any = None,
) -> Any:
    """A convolution layer, with the meaning of `torch.nn.functional.conv2d`.

    `weight` is (Cout, Cin/groups, kH, kW). `layout`, "NCHW" or "NHWC", describes `x` and the
    result; `x` may lack the batch axis. `padding` is an int, (h, w), ((top, bottom), (left,
    right)), "valid" or "same". `activation` is None, "relu", "relu6", "silu" or ("leaky_relu",
    slope). To use the same weights again, `Conv2d` is faster.
    """
    given = stride, padding, dilation, groups, layout, activation
    return _run(_2D, given, algorithm, device, x, weight, bias, out)


def conv3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NCDHW",
    activation: Any = None,
    algorithm: str | Algorithm = "auto",
    device: Any = None,
    out: Any = None,
) -> Any:
    """`conv2d` along three axes.

    `weight` is (Cout, Cin/groups, kD, kH, kW), and `layout` is "NCDHW" or "NDHWC".
    """
    given = stride, padding, dilation, groups, layout, activation
    return _run(_3D, given, algorithm, device, x, weight, bias, out)


def conv_transpose1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NCL",
    activation: Any = None,
    algorithm: str | Algorithm = "auto",
    device: Any = None,
    out: Any = None,
) -> Any:
    """`conv_transpose2d` along one axis.

    `weight` is (Cin, Cout/groups, k), and `layout` is "NCL" or "NLC".
    """
    given = stride, padding, dilation, groups, layout, activation, output_padding
    return _run(_TRANSPOSED_1D, given, algorithm, device, x, weight, bias, out)


def conv_transpose2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NCHW",
    activation: Any = None,
    algorithm: str | Algorithm = "auto",
    device: Any = None,
    out: Any = None,
) -> Any:
    """A transposed layer, with the meaning of `torch.nn.functional.conv_transpose2d`.

    `weight` is (Cin, Cout/groups, kH, kW). `padding` crops the result, and is never a string.
    `output_padding` lengthens its far end. The other arguments are those of `conv2d`.
    """
    given = stride, padding, dilation, groups, layout, activation, output_padding
    return _run(_TRANSPOSED_2D, given, algorithm, device, x, weight, bias, out)


def conv_transpose3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NCDHW",
    activation: Any = None,
    algorithm: str | Algorithm = "auto",
    device: Any = None,
    out: Any = None,
) -> Any:
    """`conv_transpose2d` along three axes.

    `weight` is (Cin, Cout/groups, kD, kH, kW), and `layout` is "NCDHW" or "NDHWC".
    """
    given = stride, padding, dilation, groups, layout, activation, output_padding
    return _run(_TRANSPOSED_3D, given, algorithm, device, x, weight, bias, out)


FUNCTIONS: dict[Kind, Callable[..., Any]] = dict(
    zip(
        _KINDS,
        (conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d),
        strict=True,
    )
)


def plan_function(
    kind: Kind, x: Any, weight: Any, bias: Any = None, **keywords: Any
) -> PlannedCall:
    """What the function of that kind would bind."""
    named = (FUNCTIONS[kind].__kwdefaults__ or {}) | keywords
    given = tuple(named[name] for name in _OPTIONS if name in named)
    choice = named["algorithm"], named["device"]
    call: PlannedCall = _call(Binder.plan, kind, given, *choice, x, weight, bias, named["out"])
    return call


def _run(
    kind: Kind,
    given: tuple[Any, ...],
    algorithm: Any,
    device: Any,
    x: Any,
    weight: Any,
    bias: Any,
    out: Any,
) -> Any:
    if tracers.watch(x):
        traced = tracers.calls()
        if not traced.has_operator(x, algorithm, device, out):
            return traced.untraced(_run, kind, given, algorithm, device, x, weight, bias, out)
        options, slope = parse(kind, *given)
        return traced.convolution(x, weight, bias, slope, options, algorithm, out)
    return _call(Binder.run, kind, given, algorithm, device, x, weight, bias, out)


def _call(
    action: Callable[..., Any],
    kind: Kind,
    given: tuple[Any, ...],
    algorithm: Any,
    device: Any,
    x: Any,
    weight: Any,
    bias: Any,
    out: Any,
) -> Any:
    options, slope = parse(kind, *given)
    # A number is bound with the call, and an array is read by each.
    is_number = slope is None or isinstance(slope, int | float | np.number)
    number, slopes = (slope, None) if is_number else (None, slope)
    fixed, inputs = (algorithm, device, options, number), (x, weight, bias, slopes)
    return action(_BINDERS[kind], calls.of_function, fixed, inputs, out)
