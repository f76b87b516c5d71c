"""The launch that turns any images into dense NHWC. Axes are in the order NDHWC."""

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
from halotile._ops.conv.problem import ConvProblem
from halotile._ops.gpu.recorder import Recorder

_THREADS = 256


class Params(NamedTuple):
    source: View
    target: View
    volume_stride: np.int64
    image_stride: np.int64
    row_stride: np.int64
    pixel_stride: np.int64
    channel_stride: np.int64
    pixels: int
    channels: int
    run: int
    groups: int
    group_lanes: Divisor
    run_lanes: Divisor
    group_blocks: Divisor
    depth: Divisor
    height: Divisor
    width: Divisor


class Spread(NamedTuple):
    """How threads share the pixels."""

    run: int  # for each thread
    group_lanes: int  # that take neighbouring groups of channels
    run_lanes: int


def padded_channels(channels: int, element: Element) -> int:
    return round_up(channels, ALIGNMENT // element.size)


def converted_bytes(problem: ConvProblem, element: Element) -> int:
    row = padded_channels(problem.in_channels, element) * element.size
    return problem.input_pixels * problem.groups * row


def conversion(shape: tuple[int, ...], source: Element, target: Element, spread: Spread) -> Launch:
    groups = ceil_div(shape[-1] * target.size, ALIGNMENT)
    threads = round_up(math.prod(shape[:-1]) // spread.run, spread.run_lanes) * round_up(
        groups, spread.group_lanes
    )
    kernel = launch.kernel(__file__, "channels_last", FROM=source.native, TO=target)
    return Launch(kernel, (ceil_div(threads, _THREADS), 1, 1), (_THREADS, 1, 1), overlaps=True)


def spread_of(
    shape: tuple[int, ...], strides: tuple[int, ...], size: int, alignment: int = ALIGNMENT
) -> Spread:
    """`strides` are in bytes."""
    (_, _, height, width, _), (volume, image, row, pixel, channel) = shape, strides
    if abs(pixel) >= abs(channel):
        return Spread(1, 1, 1)
    lengths = (height * row,) if row == width * pixel else (width * pixel, row)
    run = (
        math.gcd(alignment, volume, image, channel, *lengths, 8 * size) // size
        if pixel == size
        else 1
    )
    return Spread(run, 4, 8) if run * size >= 4 else Spread(run, 2, 16)


def converted(call: Recorder, source: View, element: Element) -> View:
    """The copy has zeros for the channels that it adds."""
    *sides, channels = source.shape
    padded = padded_channels(channels, element)
    target = call.scratch((*sides, padded), element)
    spread = spread_of(source.shape, source.strides, source.itemsize, source.alignment)
    volume, image, row, pixel, channel = map(np.int64, source.element_strides)
    groups = padded * element.size // ALIGNMENT
    sizes = math.prod(sides), channels, spread.run, groups
    radices = *spread[1:], ceil_div(groups, spread.group_lanes), *sides[1:]
    strides = volume, image, row, pixel, channel
    call.launch(
        conversion(source.shape, source.element, element, spread),
        Params(source, target, *strides, *sizes, *map(divisor, radices)),
    )
    return target
