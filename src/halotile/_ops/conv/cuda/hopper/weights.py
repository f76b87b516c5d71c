"""A layer's weights as the kernel reads them: rows of (tap, input channel)."""

import numpy as np

from halotile._core.elements import Array, Element, cast, dtype_of, float32
from halotile._cuda.views import View
from halotile._ops.conv.cuda.hopper import weight_parts
from halotile._ops.conv.cuda.hopper.access import ALIGNMENT, are_mappable, stored_as
from halotile._ops.conv.cuda.hopper.channels_last import converted, padded_channels
from halotile._ops.conv.cuda.hopper.params import PackedWeights
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Recorder

_CHANNELS_LAST = (0, 2, 3, 1)


def packed(call: Recorder, weights: Weights, operand: Element) -> PackedWeights:
    if weights.facts.prepared:
        return weights.packed(("wgmma", operand), lambda w: _kept(call, w.plain, operand))
    assert isinstance(weights.plain, View)
    element, source = stored_as(operand), call.strided(weights.plain)
    if operand == float32:
        source = source if source.element == element else call.dense(source, element)
        parts, scales = weight_parts.cut_on_gpu(call, source.transpose(_CHANNELS_LAST))
        return PackedWeights(parts, scales, False)
    source = source.transpose(_CHANNELS_LAST)
    if (rows := _as_rows(source, element)) is None:
        rows = _as_rows(converted(call, source, element), element)
    assert rows is not None
    return PackedWeights(rows, None, False)


def _as_rows(weights: View, element: Element) -> View | None:
    """The same memory, if TMA can read it. `weights` has its channels last."""
    out_channels, rows, columns, in_channels = weights.shape
    out, row, column, channel = weights.strides
    tap = column if columns > 1 else row if rows > 1 else out
    has_even_taps = rows == 1 or row == columns * tap
    is_typed = weights.element == element and weights.alignment % ALIGNMENT == 0
    if not (is_typed and has_even_taps and channel == element.size and are_mappable(out, tap)):
        return None
    return weights.viewed((1, out_channels, rows * columns, in_channels), (out, out, tap, channel))


def _kept(call: Recorder, plain: Array, operand: Element) -> PackedWeights:
    element = stored_as(operand)
    out_channels, in_channels, height, width = plain.shape
    shape = out_channels, height, width, padded_channels(in_channels, element)
    rows = np.zeros(shape, dtype_of(element))
    rows[..., :in_channels] = cast(plain, element).transpose(_CHANNELS_LAST)
    rows = rows.reshape(out_channels, height * width, -1)
    if operand != float32:
        return PackedWeights(call.kept(rows[None]), None, True)
    parts, scales = weight_parts.cut_on_host(rows)
    return PackedWeights(call.kept(parts), call.kept(scales), True)
