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
    run: int
    lanes: Divisor
    height: Divisor
    width: Divisor
    groups: Divisor


class Spread(NamedTuple):
    """How threads share the pixels."""

    run: int  # for each thread
    lanes: int  # that take neighbouring runs


def padded_channels(channels: int, element: Element) -> int:
    return round_up(channels, ALIGNMENT // element.size)


def conversion(shape: tuple[int, ...], source: Element, target: Element, spread: Spread) -> Launch:
    """`shape` is in the order NHWC."""
    groups = ceil_div(shape[3] * target.size, ALIGNMENT)
    threads = round_up(math.prod(shape[:3]) // spread.run, spread.lanes) * groups
    kernel = launch.kernel(__file__, "channels_last", FROM=source.native, TO=target)
    return Launch(kernel, (ceil_div(threads, _THREADS), 1, 1), (_THREADS, 1, 1), overlaps=True)


def spread_of(
    shape: tuple[int, ...], strides: tuple[int, ...], size: int, alignment: int = ALIGNMENT
) -> Spread:
    """`shape` and `strides`, which are in bytes, are in the order NHWC."""
    (_, height, width, _), (image, row, pixel, channel) = shape, strides
    if abs(pixel) >= abs(channel):
        return Spread(1, 1)
    lengths = (height * row,) if row == width * pixel else (width * pixel, row)
    run = math.gcd(alignment, image, channel, *lengths, 8 * size) // size if pixel == size else 1
    return Spread(run, 8 if run * size >= 8 else 16)


def converted(call: Recorder, source: View, element: Element) -> View:
    """`source` has its axes in the order NHWC. The copy has zeros for the channels that it adds."""
    images, height, width, channels = source.shape
    padded = padded_channels(channels, element)
    target = call.scratch((images, height, width, padded), element)
    spread = spread_of(source.shape, source.strides, source.itemsize, source.alignment)
    image, row, pixel, channel = map(np.int64, source.element_strides)
    sizes = images * height * width, channels, spread.run, divisor(spread.lanes)
    axes = divisor(height), divisor(width), divisor(padded * element.size // ALIGNMENT)
    call.launch(
        conversion(source.shape, source.element, element, spread),
        Params(source, target, image, row, pixel, channel, *sizes, *axes),
    )
    return target
