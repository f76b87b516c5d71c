"""The layers in plain NumPy and float64, against which every algorithm is checked."""

import functools
import math
from typing import Any

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, cast, float64
from halotile._ops.conv import gelu
from halotile._ops.conv.options import LAYOUTS, Kind, parse
from halotile._ops.conv.problem import Axis, ConvProblem, WeightFacts
from halotile._ops.conv.shapes import problem_of


def layer(
    kind: Kind,
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str | None = None,
    activation: Any = None,
    residual: Any = None,
) -> Array:
    given = stride, padding, dilation, groups, layout or LAYOUTS[kind.rank][0], activation
    options, slope = parse(kind, *given, output_padding)
    x, weight = _float64(x), _float64(weight)
    facts = WeightFacts(weight.shape, float64, widens=True, prepared=False)
    p = problem_of(x.shape, None, float64, facts, options)
    channels = -1 if options.channels_last else 1
    images = np.moveaxis(x.reshape(p.input_shape), channels, -1)
    weight = weight.reshape(groups, -1, weight.shape[1], *(axis.taps for axis in p.axes))
    with np.errstate(all="ignore"):
        out = (_scattered if kind.transposed else _gathered)(p, images, weight)
        out += 0 if bias is None else _float64(bias)
        if residual is not None:
            out += np.moveaxis(_float64(residual).reshape(p.result_shape), channels, -1)
        activate(out, options.activation, None if slope is None else _float64(slope))
    return np.moveaxis(out, -1, channels).reshape(p.as_given(p.result_shape)[-x.ndim :])


conv2d = functools.partial(layer, Kind(2))


def activate(sums: Array, name: str | None, slope: Any) -> None:
    """In place."""
    if name == "relu":
        np.maximum(sums, 0, out=sums)
    elif name == "relu6":
        np.clip(sums, 0, 6, out=sums)
    elif name == "silu":
        sums /= 1 + np.exp(-sums)
    elif name == "leaky_relu":
        np.multiply(sums, slope, out=sums, where=sums < 0)
    elif name == "hardswish":
        sums *= np.clip(sums / 6 + 0.5, 0, 1)
    elif name == "gelu_tanh":
        sums /= 1 + np.exp(-2 * sums * (gelu.LINEAR + gelu.CUBIC * sums * sums))
    elif name == "gelu":
        distance = np.minimum(np.abs(sums), gelu.REACH)
        tail = np.exp2(np.polyval(gelu.LOG2_OF_TAIL[::-1], distance))
        sums[...] = np.maximum(sums, 0) - distance * tail


def _gathered(p: ConvProblem, images: Array, weight: Array) -> Array:
    """Each tap reads a strided part of the padded images."""
    padded = np.pad(images, [(0, 0), *((axis.before, axis.after) for axis in p.axes), (0, 0)])
    sums = np.zeros((p.batch, *(axis.outputs for axis in p.axes), p.groups * p.out_channels))
    for taps in np.ndindex(weight.shape[3:]):
        cells = [_places(axis, tap, axis.outputs) for axis, tap in zip(p.axes, taps, strict=True)]
        sums += _mixed(padded[:, *cells], weight[..., *taps].transpose(0, 2, 1))
    return sums


def _scattered(p: ConvProblem, images: Array, weight: Array) -> Array:
    """Each tap adds to a strided part of the result, which is cropped afterwards."""
    sizes = [axis.span(axis.size) + max(0, -axis.after) for axis in p.axes]
    sums = np.zeros((p.batch, *sizes, p.groups * p.out_channels))
    for taps in np.ndindex(weight.shape[3:]):
        places = [_places(axis, tap, axis.size) for axis, tap in zip(p.axes, taps, strict=True)]
        sums[:, *places] += _mixed(images, weight[..., *taps])
    return sums[:, *(slice(axis.before, axis.before + axis.outputs) for axis in p.axes)]


def _mixed(cells: Array, matrices: Array) -> Array:
    """`matrices` has one of (inputs, outputs) for each group."""
    (groups, in_channels, out_channels), pixels = matrices.shape, cells.shape[:-1]
    by_group = cells.reshape(math.prod(pixels), groups, in_channels).transpose(1, 0, 2)
    products: Array = by_group @ np.ascontiguousarray(matrices)
    return products.transpose(1, 0, 2).reshape(*pixels, groups * out_channels)


def _places(axis: Axis, tap: int, count: int) -> slice:
    first = tap * axis.dilation
    return slice(first, first + count * axis.stride, axis.stride)


def _float64(value: Any) -> Array:
    return cast(arrays.as_array(value, "an operand"), float64)
