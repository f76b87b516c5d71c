"""The launch that turns any images into dense NHWC."""

import math
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Element
from halotile._core.integers import ceil_div, round_up
from halotile._cuda import launch
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.launch import Launch
from halotile._cuda.views import View
from halotile._ops.conv.cuda.hopper.access import ALIGNMENT
from halotile._ops.gpu.recorder import Recorder

_THREADS = 256


class Params(NamedTuple):
    source: View
    target: View
    image_stride: np.int64
    row_stride: np.int64
    pixel_stride: np.int64
    channel_stride: np.int64
    pixels: int
    channels: int
    height: Divisor
    width: Divisor
    groups: Divisor


def padded_channels(channels: int, element: Element) -> int:
    return round_up(channels, ALIGNMENT // element.size)


def conversion(
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    source: Element,
    target: Element,
    alignment: int = ALIGNMENT,
) -> Launch:
    """`shape` and `strides`, which are in bytes, are in the order NHWC."""
    (images, height, width, channels), (image, row, pixel, channel) = shape, strides
    run, lanes = 1, 1
    if abs(pixel) < abs(channel):
        lengths = (height * row,) if row == width * pixel else (width * pixel, row)
        if pixel == source.size:
            run = math.gcd(alignment, image, channel, *lengths, 8 * pixel) // source.size
        lanes = 8 if run * source.size >= 8 else 16
    defines = {"FROM": source.native, "TO": target, "RUN": run, "LANES": lanes}
    groups = ceil_div(channels * target.size, ALIGNMENT)
    threads = round_up(images * height * width // run, lanes) * groups
    kernel = launch.kernel(__file__, "channels_last", **defines)
    return Launch(kernel, (ceil_div(threads, _THREADS), 1, 1), (_THREADS, 1, 1), overlaps=True)


def converted(call: Recorder, source: View, element: Element) -> View:
    """`source` has its axes in the order NHWC. The copy has zeros for the channels that it adds."""
    images, height, width, channels = source.shape
    padded = padded_channels(channels, element)
    target = call.scratch((images, height, width, padded), element)
    image, row, pixel, channel = map(np.int64, source.element_strides)
    sizes = images * height * width, channels, divisor(height), divisor(width)
    groups = divisor(padded * element.size // ALIGNMENT)
    call.launch(
        conversion(source.shape, source.strides, source.element, element, source.alignment),
        Params(source, target, image, row, pixel, channel, *sizes, groups),
    )
    return target
