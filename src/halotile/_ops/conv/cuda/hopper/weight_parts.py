"""float32 weights, cut into the parts that multiply_parts.cuh takes."""

from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array, bfloat16, cast, float32
from halotile._cuda import launch
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.launch import Launch
from halotile._cuda.views import View
from halotile._ops.conv.cuda.hopper.channels_last import padded_channels
from halotile._ops.gpu.recorder import Recorder

# As in weight_parts.cu and parts.cuh.
_TINY, _LIFT, _LOW_SCALE = np.float32(2.0**-80), np.float32(2.0**48), np.float32(1024)
_TF32_BITS, _HALF_TF32_STEP = np.uint32(0xFFFFE000), np.uint32(0x1000)
_LARGEST_TF32, _LARGEST_BFLOAT16 = np.array([0x7F7FE000, 0x7F7F0000], np.uint32).view(np.float32)


class Params(NamedTuple):
    weights: View
    high: View
    low: View
    scales: View
    out_stride: np.int64
    plane_stride: np.int64
    row_stride: np.int64
    column_stride: np.int64
    in_stride: np.int64
    in_channels: int
    depth: int
    padded_channels: Divisor
    taps_down: Divisor
    taps_across: Divisor


def cut_on_gpu(call: Recorder, weights: View) -> tuple[View, View]:
    """From weights with five axes and their channels last, the parts and the channels' scales."""
    out_channels, planes, rows, columns, in_channels = weights.shape
    taps, padded = planes * rows * columns, padded_channels(in_channels, float32)
    parts = call.scratch((2, out_channels, taps, padded), float32)
    scales = call.scratch((out_channels,), float32)
    out, plane, row, column, inner = map(np.int64, weights.element_strides)
    sizes = in_channels, taps * padded, divisor(padded), divisor(rows), divisor(columns)
    kernel, low = launch.kernel(__file__, "weight_parts"), parts.advanced(parts.size // 2)
    call.launch(
        Launch(kernel, (out_channels, 1, 1), (256, 1, 1), overlaps=True),
        Params(weights, parts, low, scales, out, plane, row, column, inner, *sizes),
    )
    return parts, scales


def cut_on_host(weights: Array) -> tuple[Array, Array]:
    """The same bits, from float32 that is already (output channel, tap, padded input channel)."""
    with np.errstate(all="ignore"):
        lifts = np.where((abs(weights) < _TINY).all(axis=(1, 2)), _LIFT, np.float32(1))
        values = weights * lifts[:, None, None]
        rounding = np.where(abs(values) < _LARGEST_TF32, _HALF_TF32_STEP, np.uint32(0))
        high = ((values.view(np.uint32) + rounding) & _TF32_BITS).view(np.float32)
        pairs = np.stack([values / _LOW_SCALE, values - high], axis=-1)
        pairs[np.isinf(values)] = 0
        low = cast(pairs.clip(-_LARGEST_BFLOAT16, _LARGEST_BFLOAT16), bfloat16)
    return np.stack([high, low.view(np.float32)[..., 0]]), 1 / lifts
