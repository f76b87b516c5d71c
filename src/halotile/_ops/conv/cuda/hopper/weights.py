"""A layer's weights as the kernel reads them: rows of (tap, input channel)."""

import math

import numpy as np

from halotile._core.elements import Array, Element, cast, float32
from halotile._core.integers import round_up
from halotile._cuda.views import View
from halotile._ops.conv.cuda.hopper import weight_parts
from halotile._ops.conv.cuda.hopper.access import ALIGNMENT, are_mappable, stored_as
from halotile._ops.conv.cuda.hopper.channels_last import converted
from halotile._ops.conv.cuda.hopper.params import PackedWeights
from halotile._ops.conv.cuda.hopper.shapes import MMA_M
from halotile._ops.conv.cuda.hopper.tiling import MMA_K_BYTES, SLAB_BYTES
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Recorder


def packed(call: Recorder, weights: Weights, operand: Element) -> PackedWeights:
    if weights.facts.prepared:
        return weights.packed(("wgmma", operand), lambda w: _kept(call, w.plain, operand))
    assert isinstance(weights.plain, View)
    element, source = stored_as(operand), call.strided(weights.plain)
    if operand == float32:
        source = source if source.element == element else call.dense(source, element)
        parts, scales = weight_parts.cut_on_gpu(call, _channels_last(source))
        return PackedWeights(parts, scales, False)
    source = _channels_last(source)
    if (rows := _as_rows(source, element)) is None:
        rows = _as_rows(converted(call, source, element), element)
    assert rows is not None
    return PackedWeights(rows, None, False)


def _channels_last(weights: View) -> View:
    """As (output channel, plane, row, column, input channel)."""
    if weights.ndim == 4:
        return weights[None].transpose((1, 0, 3, 4, 2))
    return weights.transpose((0, 2, 3, 4, 1))


def _as_rows(weights: View, element: Element) -> View | None:
    """The same memory, if TMA can read it. `weights` has its channels last."""
    (out_channels, *taps, in_channels), (out, *strides, channel) = weights.shape, weights.strides
    tap = next((strides[a] for a in reversed(range(len(taps))) if taps[a] > 1), out)
    even = [tap * math.prod(taps[a + 1 :]) if taps[a] > 1 else strides[a] for a in range(len(taps))]
    is_typed = weights.element == element and weights.alignment % ALIGNMENT == 0
    if not (is_typed and strides == even and channel == element.size and are_mappable(out, tap)):
        return None
    return weights.viewed((1, out_channels, math.prod(taps), in_channels), (out, out, tap, channel))


def _kept(call: Recorder, plain: Array, operand: Element) -> PackedWeights:
    element = stored_as(operand)
    out_channels, in_channels, *taps = plain.shape
    # TMA is slow to fill in zeros, so rows are as long as its loads, and fill the usual tiles.
    unit = SLAB_BYTES if in_channels * element.size > SLAB_BYTES else MMA_K_BYTES
    padded = round_up(out_channels, MMA_M if out_channels <= MMA_M else 2 * MMA_M)
    shape = padded, math.prod(taps), round_up(in_channels, unit // element.size)
    values = cast(plain, element).reshape(out_channels, in_channels, -1)
    rows = np.zeros(shape, values.dtype)  # bfloat16 has two NumPy types, which do not mix
    rows[:out_channels, :, :in_channels] = values.swapaxes(1, 2)
    if operand != float32:
        return PackedWeights(call.kept(rows[None]), None, True)
    parts, scales = weight_parts.cut_on_host(rows)
    return PackedWeights(call.kept(parts), call.kept(scales), True)
