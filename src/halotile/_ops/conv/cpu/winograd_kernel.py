"""The kernel of `winograd`.

A task takes a block of tiles and a range of output channels through three steps, all in cache: it
transforms the tiles' input into planes, multiplies each plane by its weights, and transforms the
products back. A plane's products overwrite the plane before it, so that they take no more room.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from halotile._core.elements import int64
from halotile._cpu.language import Kernel, Value
from halotile._ops.conv.cpu import multiply, patches, storing
from halotile._ops.conv.cpu.frame import Frame, operands
from halotile._ops.conv.cpu.multiply import Panels, Pass, Routines
from halotile._ops.conv.cpu.winograd_transforms import Transform

STAGED_CHANNELS = 64  # at a time, for tiles that are not read or written in place


class Blocks(NamedTuple):
    """The tiling: one task's share."""

    tiles: int
    channels: int


class Scratch(NamedTuple):
    """Offsets and pitches in bytes. The table of rows comes first."""

    staged: int
    planes: int
    plane: int
    pitch: int  # from one tile to the next, in a plane
    end: int


class Side(NamedTuple):
    """The rows or the columns of an image."""

    tiles: int
    outputs: int
    dilation: int
    before: int


class Numbers(NamedTuple):
    frame: Frame
    y: Side
    x: Side
    scratch: Scratch
    panels: Panels
    routines: Routines
    blocks: Blocks
    tiles: int  # in all
    parts: int  # ranges of output channels
    padded: int
    inputs: int
    block: int
    input_routine: int
    result_routine: int  # 0 if sums cannot go straight to the result
    buffer_routine: int
    in_place: int
    most_staged: int  # neighbouring tiles that one patch serves


class _Run(NamedTuple):
    """Tiles that lie side by side."""

    first: Value  # its place in the block
    tiles: Value
    image: Value
    band: Value  # of output rows, whose flag it sets if a sum is not finite
    top: Value  # the first output
    left: Value


def _runs(k: Kernel, g: Any, m: int, first: Value, count: Value, most: Value) -> Iterator[_Run]:
    def start(side: Side, tile: Value) -> Value:
        return tile // side.dilation * (m * side.dilation) + tile % side.dilation

    index, bands = k.variable(0), (g.y.tiles + g.y.dilation - 1) // g.y.dilation
    with k.forever():
        k.leave(index >= count)
        line, column = (first + index) // g.x.tiles, (first + index) % g.x.tiles
        image, row = line // g.y.tiles, line % g.y.tiles
        length = most.min(g.x.tiles - column).min(count - index)
        band = image * bands + row // g.y.dilation
        yield _Run(index.get(), length, image, band, start(g.y, row), start(g.x, column))
        index.add(length)


def convolve_block(k: Kernel, spec: Transform) -> None:
    g = k.numbers(Numbers)
    blocks = (g.tiles + g.blocks.tiles - 1) // g.blocks.tiles
    first, part = k.task % blocks * g.blocks.tiles, k.task // blocks
    group, channel = part // g.parts, part % g.parts * g.blocks.channels
    count = g.blocks.tiles.min(g.tiles - first)
    channels = g.blocks.channels.min(g.panels.outputs - channel)
    for run in _runs(k, g, spec.m, first, count, (g.in_place > 0).select(1, g.most_staged)):
        _transform_inputs(k, spec, g, run, group)
    _multiply_planes(k, spec, g, count, group, channel, channel + channels)
    for run in _runs(k, g, spec.m, first, count, (g.result_routine > 0).select(1, g.most_staged)):
        _transform_outputs(k, spec, g, run, group * g.panels.outputs + channel, channels)


def _transform_inputs(k: Kernel, spec: Transform, g: Any, run: _Run, group: Value) -> None:
    source, size, n = g.frame.source, spec.element.size, spec.m + 2
    origin = operands(k).source + (run.image * source.image + group * g.inputs * source.channel)
    y = patches.Cells(run.top - g.y.before, g.y.dilation, n)
    x = patches.Cells(run.left - g.x.before, g.x.dilation, run.tiles * spec.m + 2)
    planes = k.scratch + (g.scratch.planes + g.scratch.plane + run.first * g.scratch.pitch)

    def within(cells: Any, limit: Value) -> Value:
        inside: Value = (cells.first >= 0) & (cells.first + (n - 1) * cells.step < limit)
        return inside

    needs_no_patch = (g.in_place > 0) & within(y, g.frame.height) & within(x, g.frame.width)
    for in_place in k.either(needs_no_patch):
        if in_place:
            cell = origin + (y.first * source.row + x.first * source.pixel)
            steps = (y.step * source.row, x.step * source.pixel)
            k.call_address(g.input_routine, cell, *steps, g.inputs, planes, g.scratch.plane)
            continue
        patch, pixel = k.scratch + g.scratch.staged, STAGED_CHANNELS * size
        row = x.length * pixel
        with k.loop(0, g.inputs, STAGED_CHANNELS) as c:
            depth = (g.inputs - c).min(STAGED_CHANNELS)
            patches.stage(k, origin + c * source.channel, patch, y, x, depth, pixel, row)
            with k.loop(run.tiles) as tile:
                cell = patch + tile * spec.m * pixel
                to = planes + (tile * g.scratch.pitch + c * size)
                whole = depth.max(k.target.lanes(spec.element))
                k.call_address(g.input_routine, cell, row, pixel, whole, to, g.scratch.plane)


def _multiply_planes(
    k: Kernel, spec: Transform, g: Any, count: Value, group: Value, start: Value, end: Value
) -> None:
    rows, offsets, planes = k.scratch.cast(int64), k.stack(int64, 1), (spec.m + 2) ** 2
    offsets[0] = 0
    with k.loop(count + multiply.MOST_PIXELS) as tile:
        rows[2 * tile] = tile.min(count - 1) * g.scratch.pitch
    weights = operands(k).weights.cast(spec.element) + group * planes * g.padded * g.inputs
    with k.loop(planes) as plane, k.loop(start, end, g.panels.width) as channel:
        products = (k.scratch + (g.scratch.planes + plane * g.scratch.plane)).cast(spec.element)
        panel = weights + (plane * g.padded + channel) * g.inputs
        following, width = channel + g.panels.width, g.panels.width.min(g.padded - channel)
        restart = weights + (((plane + 1) % planes) * g.padded + start) * g.inputs
        with k.loop(0, g.inputs, g.block) as c:
            depth = g.block.min(g.inputs - c)
            wraps = (following >= end) & (c + depth >= g.inputs)
            ahead = wraps.select(restart.address, (panel + (c + depth) * width).address)
            next_panel = k.pointer(ahead, spec.element)
            arguments = Pass(
                source=products.plus_bytes(g.scratch.plane) + c,
                rows=rows,
                pixels=count,
                offsets=offsets,
                taps=1,
                depth=depth,
                panel=panel + c * width,
                next_panel=next_panel,
                sums=products + (channel - start),
                pitch=g.scratch.pitch,
                adding=c,
            )
            multiply.run_pass(k, g.routines, following >= g.panels.outputs, arguments)


def _transform_outputs(
    k: Kernel, spec: Transform, g: Any, run: _Run, channel: Value, channels: Value
) -> None:
    result, size, lanes = g.frame.result, spec.element.size, k.target.lanes(spec.element)
    planes = k.scratch + (g.scratch.planes + run.first * g.scratch.pitch)
    offset = run.image * result.image + run.top * result.row + run.left * result.pixel
    offset += channel * result.channel
    down, across = g.y.dilation * result.row, g.x.dilation * result.pixel
    rows = ((g.y.outputs - run.top - 1) // g.y.dilation + 1).min(spec.m)
    columns = ((g.x.outputs - run.left - 1) // g.x.dilation + 1).min(run.tiles * spec.m)
    flag, whole = operands(k).table + run.band, (rows * columns).equals(spec.m**2)
    for straight in k.either((g.result_routine > 0) & whole & (channels >= lanes)):
        if straight:
            routine, plane = g.result_routine, g.scratch.plane
            place = (offset, down, across, channel)
            k.call_address(routine, k.call, planes, plane, channels, *place, flag)
            continue
        buffer, pixel = k.scratch + g.scratch.staged, STAGED_CHANNELS * size
        row = run.tiles * spec.m * pixel
        with k.loop(0, channels, STAGED_CHANNELS) as c:
            depth = (channels - c).min(STAGED_CHANNELS)
            with k.loop(run.tiles) as tile:
                first = planes + (tile * g.scratch.pitch + c * size)
                products = (first, g.scratch.plane, depth.max(lanes))
                slot = (buffer + tile * spec.m * pixel, row, pixel, 0)
                k.call_address(g.buffer_routine, k.call, *products, *slot, flag)
            with k.loop(rows) as i:
                at = offset + i * down + c * result.channel
                storing.store(k, buffer + i * row, pixel, at, across, columns, channel + c, depth)
