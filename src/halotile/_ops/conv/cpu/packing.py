"""Weights, rearranged into panels on all threads.

A panel's weights are transposed a block of input channels at a time, by the routine that loads
patches: each output channel is a "channel" to it, and each (input, tap) a "pixel".
"""

import functools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from halotile._core import arrays
from halotile._core.elements import Array, Element
from halotile._core.integers import ceil_div
from halotile._core.machine import Target
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Kernel, Pointer, Value
from halotile._cpu.pool import Job
from halotile._ops.conv.cpu import loading, patches
from halotile._ops.conv.cpu.frame import Frame
from halotile._ops.conv.cpu.multiply import Panels
from halotile._ops.conv.problem import ConvProblem, Strides
from halotile._ops.conv.weights import Weights


class Params(NamedTuple):
    frame: Frame
    panels: Panels
    padded: int
    in_channels: int
    taps: int
    block: int
    blocks: int


class Piece(NamedTuple):
    """One task: a block of one panel, in scratch as [input][tap][width]."""

    staged: Pointer
    packed: Pointer  # the whole array
    group: Value
    channel: Value  # the panel's first, in its group
    width: Value
    padded: Value  # output channels in a group
    first: Value  # input channel
    depth: Value
    in_channels: Value
    taps: Value

    def vectors(self, k: Kernel) -> Iterator[tuple[Value, Value]]:
        """Each input channel of the block, and each vector's first lane."""
        with (
            k.loop(self.depth) as c,
            k.loop(0, self.width, k.target.lanes(self.staged.element)) as n,
        ):
            yield c, n


def piece_of_task(k: Kernel, element: Element) -> Piece:
    source, packed = k.arrays(k.scratch.element, element)
    params = k.params(Params)
    first = k.task % params.blocks * params.block
    panel = k.task // params.blocks % params.panels.number
    group, channel = k.task // params.blocks // params.panels.number, panel * params.panels.width
    width = (
        (panel + 1)
        .equals(params.panels.number)
        .select(params.panels.last_width, params.panels.width)
    )
    depth = params.block.min(params.in_channels - first)
    channels = width.min(params.panels.out_channels - channel)
    origin = source + (group * params.panels.out_channels + channel) * params.frame.source.channel
    row = patches.Cells(0, 1, 1)
    columns = patches.Cells(first * params.taps, 1, depth * params.taps)
    patches.stage(k, origin, k.scratch, row, columns, channels, width * element.size, 0)
    staged = k.scratch.cast(element)
    return Piece(
        staged,
        packed,
        group,
        channel,
        width,
        params.padded,
        first,
        depth,
        params.in_channels,
        params.taps,
    )


def packer(
    writer: Callable[..., None],
    spec: Hashable,
    p: ConvProblem,
    panels: Panels,
    target: Target,
    *,
    block: int,
    planes: int,
    extended: Callable[[Params], tuple[Any, ...]] = lambda params: params,
) -> Callable[[Weights], Array]:
    """The function that packs with `writer`, which makes `planes` values of each set of taps.

    `extended` gives the writer's own params, which begin with these.
    """
    shape = (p.groups, planes * p.in_channels, panels.padded)
    size, depth = p.weight_type.size, p.in_channels * p.taps
    strides = Strides(image=0, row=0, pixel=size, channel=depth * size)
    blocks = ceil_div(p.in_channels, block)

    @functools.cache  # a layer that has this form already needs no kernel to make it
    def job() -> Job:
        load = loading.loader(p.weight_type, p.sum_type, strides, 1, target)
        frame = Frame(strides, height=1, width=depth, load_patch=load)
        return Job(
            compiled(writer, spec, target),
            extended(Params(frame, panels, panels.padded, p.in_channels, p.taps, block, blocks)),
            tasks=p.groups * panels.number * blocks,
            seconds=math.prod(shape) * p.sum_type.size / 1e10,
            scratch_bytes=block * p.taps * panels.width * p.sum_type.size + patches.SLACK,
        )

    def pack(weights: Weights) -> Array:
        packed = arrays.empty(shape, p.sum_type, aligned=True)
        job()(weights.plain, packed)
        return packed

    return pack
