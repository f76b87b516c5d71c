"""A convolution layer in plain NumPy and float64, against which every algorithm is checked."""

from typing import Any

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, cast, float64
from halotile._ops.conv.options import parse
from halotile._ops.conv.problem import Axis, WeightFacts, problem_of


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
) -> Array:
    options, slope = parse(stride, padding, dilation, groups, layout, activation)
    x, weight = _float64(x), _float64(weight)
    facts = WeightFacts(weight.shape, float64, widens=True, prepared=False)
    p = problem_of(x.shape, None, float64, facts, options)
    images = x.reshape(p.input_shape)
    images = images if layout == "NHWC" else images.transpose(0, 2, 3, 1)
    padded = np.pad(images, [(0, 0), (p.y.before, p.y.after), (p.x.before, p.x.after), (0, 0)])
    sums = np.zeros((groups, p.pixels, p.outputs))
    with np.errstate(all="ignore"):
        for i, j in np.ndindex(p.y.taps, p.x.taps):
            cells = padded[:, _cells(p.y, i), _cells(p.x, j)].reshape(p.pixels, groups, p.inputs)
            taps = weight[:, :, i, j].reshape(groups, p.outputs, p.inputs)
            sums += cells.transpose(1, 0, 2) @ np.ascontiguousarray(taps.transpose(0, 2, 1))
        out = sums.transpose(1, 0, 2).reshape(p.batch, p.y.outputs, p.x.outputs, len(weight))
        out += 0 if bias is None else _float64(bias)
        activate(out, options.activation, None if slope is None else _float64(slope))
    out = out if layout == "NHWC" else out.transpose(0, 3, 1, 2)
    return out if x.ndim == 4 else out[0]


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


def _cells(axis: Axis, tap: int) -> slice:
    first = tap * axis.dilation
    return slice(first, first + axis.outputs * axis.stride, axis.stride)


def _float64(value: Any) -> Array:
    return cast(arrays.as_array(value, "an operand"), float64)
