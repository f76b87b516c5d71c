"""The kernel of `winograd`.

A task takes a block of tiles and a range of output channels through three steps, all in cache: it
transforms the tiles' input into planes, multiplies each plane by its weights, and transforms the
products back. A plane's products overwrite the plane before it, so that they take no more room.

A plane has a row for each (slice of the source along z, fold, tile). In 3-D a block is several
outputs deep, so that each transformed slice serves as many as there are taps along z.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from halotile._core.elements import int64
from halotile._cpu.language import Kernel, Pointer, Value
from halotile._ops.conv.cpu import multiply, patches, storing
from halotile._ops.conv.cpu.frame import Frame, Plane, operands, result_plane, source_plane
from halotile._ops.conv.cpu.multiply import Panels, Pass, Routines
from halotile._ops.conv.cpu.winograd_transforms import Transform

STAGED_CHANNELS = 64  # at a time, for tiles that are not read or written in place


class Blocks(NamedTuple):
    """The tiling: one task's share."""

    tiles: int
    channels: int
    depth: int = 1  # outputs along z. It is 1 unless their windows are one slice apart.

    @property
    def rows(self) -> int:
        """Of each product."""
        return self.tiles * self.depth


class Scratch(NamedTuple):
    """Offsets and pitches in bytes. The table of rows comes first."""

    offsets: int  # the table of folds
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
    stride: int
    step: int  # from one of a tile's cells to the next
    folds: int


class Numbers(NamedTuple):
    frame: Frame
    y: Side
    x: Side
    scratch: Scratch
    panels: Panels
    routines: Routines
    blocks: Blocks
    tiles: int  # in one slice of each volume of the batch
    parts: int  # ranges of output channels
    padded: int
    inputs: int
    block: int
    folds: int  # with the taps along z
    joined: int  # folds in one pass
    input_routine: int
    result_routine: int  # 0 if sums cannot go straight to the result
    buffer_routine: int
    in_place: int
    most_staged: int  # neighbouring tiles that one patch serves


class _Block(NamedTuple):
    """One task's tiles, at run time."""

    first: Value
    tiles: Value
    z: Value
    depth: Value


class _Run(NamedTuple):
    """Tiles that lie side by side."""

    first: Value  # its place in the block
    tiles: Value
    image: Value  # the block's first along z
    band: Value  # of the image's rows, whose flag it sets if a sum is not finite
    top: Value  # the first output
    left: Value


def _runs(k: Kernel, g: Any, spec: Transform, block: _Block, most: Value) -> Iterator[_Run]:
    def start(side: Side, m: int, tile: Value) -> Value:
        return tile // side.dilation * (m * side.dilation) + tile % side.dilation

    index = k.variable(0)
    with k.forever():
        k.leave(index >= block.tiles)
        line, column = (block.first + index) // g.x.tiles, (block.first + index) % g.x.tiles
        image, row = line // g.y.tiles * g.frame.z.outputs + block.z, line % g.y.tiles
        length = most.min(g.x.tiles - column).min(block.tiles - index)
        corner = start(g.y, spec.rows, row), start(g.x, spec.columns, column)
        yield _Run(index.get(), length, image, row // g.y.dilation, *corner)
        index.add(length)


def convolve_block(k: Kernel, spec: Transform) -> None:
    g = k.numbers(Numbers)
    across = (g.tiles + g.blocks.tiles - 1) // g.blocks.tiles
    down = (g.frame.z.outputs + g.blocks.depth - 1) // g.blocks.depth
    first, z = k.task % across * g.blocks.tiles, k.task // across % down * g.blocks.depth
    block = _Block(
        first, g.blocks.tiles.min(g.tiles - first), z, g.blocks.depth.min(g.frame.z.outputs - z)
    )
    part = k.task // across // down
    group, channel = part // g.parts, part % g.parts * g.blocks.channels
    channels = g.blocks.channels.min(g.panels.outputs - channel)
    origin, folds = (
        operands(k).source + group * g.inputs * g.frame.source.channel,
        g.y.folds * g.x.folds,
    )

    with k.loop(block.depth + g.frame.z.taps - 1) as slice_:
        for run in _runs(k, g, spec, block, (g.in_place > 0).select(1, g.most_staged)):
            plane = source_plane(g.frame, run.image, slice_)
            with k.loop(g.y.folds) as i, k.loop(g.x.folds) as j:
                row = (slice_ * folds + i * g.x.folds + j) * block.tiles + run.first
                corner = _first_cell(g.y, run.top, i), _first_cell(g.x, run.left, j)
                _transform_inputs(k, spec, g, origin, plane, corner, run.tiles, row)
    _multiply_planes(k, spec, g, block, group, channel, channel + channels)
    with k.loop(block.depth) as n:
        for run in _runs(k, g, spec, block, (g.result_routine > 0).select(1, g.most_staged)):
            run = run._replace(first=n * block.tiles + run.first, image=run.image + n)
            _transform_outputs(k, spec, g, run, group * g.panels.outputs + channel, channels)


def _first_cell(side: Side, output: Value, fold: Value) -> Value:
    tap = fold + fold // side.stride * (2 * side.stride)
    return output * side.stride + tap * side.dilation - side.before


def _transform_inputs(
    k: Kernel,
    spec: Transform,
    g: Any,
    source: Pointer,
    plane: Plane,
    corner: tuple[Value, Value],
    tiles: Value,
    first_row: Value,
) -> None:
    strides, size, (high, wide) = g.frame.source, spec.element.size, spec.cells
    origin = source + plane.offset
    y = patches.Cells(plane.hidden(corner[0], g.frame), g.y.step, high)
    x = patches.Cells(corner[1], g.x.step, (tiles - 1) * spec.columns + wide)
    planes = k.scratch + (g.scratch.planes + g.scratch.plane + first_row * g.scratch.pitch)

    def within(cells: Any, count: int, limit: Value) -> Value:
        inside: Value = (cells.first >= 0) & (cells.first + (count - 1) * cells.step < limit)
        return inside

    is_inside = within(y, high, g.frame.height) & within(x, wide, g.frame.width)
    for in_place in k.either((g.in_place > 0) & is_inside):
        if in_place:
            cell = origin + (y.first * strides.row + x.first * strides.pixel)
            steps = (y.step * strides.row, x.step * strides.pixel)
            k.call_address(g.input_routine, cell, *steps, g.inputs, planes, g.scratch.plane)
            continue
        patch, pixel = k.scratch + g.scratch.staged, STAGED_CHANNELS * size
        row = x.length * pixel
        with k.loop(0, g.inputs, STAGED_CHANNELS) as c:
            depth = (g.inputs - c).min(STAGED_CHANNELS)
            patches.stage(k, origin + c * strides.channel, patch, y, x, depth, pixel, row)
            with k.loop(tiles) as tile:
                cell = patch + tile * spec.columns * pixel
                to = planes + (tile * g.scratch.pitch + c * size)
                whole = depth.max(k.target.lanes(spec.element))
                k.call_address(g.input_routine, cell, row, pixel, whole, to, g.scratch.plane)


def _tabulate_rows(k: Kernel, g: Any, block: _Block) -> tuple[Pointer, Pointer]:
    """The tables `Pass.rows` and `Pass.offsets`."""
    rows, offsets = k.scratch.cast(int64), (k.scratch + g.scratch.offsets).cast(int64)
    fold, count = block.tiles * g.scratch.pitch, block.depth * block.tiles
    with k.loop(block.depth) as n, k.loop(block.tiles) as tile:
        rows[2 * (n * block.tiles + tile)] = (
            n * g.y.folds * g.x.folds * fold + tile * g.scratch.pitch
        )
    with k.loop(count, count + multiply.MOST_PIXELS) as surplus:
        rows[2 * surplus] = rows[2 * count - 2]
    with k.loop(g.joined) as n:
        offsets[n] = n * fold
    return rows, offsets


def _multiply_planes(
    k: Kernel, spec: Transform, g: Any, block: _Block, group: Value, start: Value, end: Value
) -> None:
    (rows, offsets), planes, depth = _tabulate_rows(k, g, block), spec.points, g.folds * g.inputs
    weights = operands(k).weights.cast(spec.element) + group * planes * g.padded * depth
    with k.loop(planes) as plane, k.loop(start, end, g.panels.width) as channel:
        products = (k.scratch + (g.scratch.planes + plane * g.scratch.plane)).cast(spec.element)
        panel = weights + (plane * g.padded + channel) * depth
        following, width = channel + g.panels.width, g.panels.width.min(g.padded - channel)
        restart = weights + (((plane + 1) % planes) * g.padded + start) * depth
        with k.loop(0, g.folds, g.joined) as fold, k.loop(0, g.inputs, g.block) as c:
            channels, first = g.block.min(g.inputs - c), fold * g.inputs + c
            done = first + channels * g.joined.min(g.folds - fold)
            wraps = (following >= end) & (done >= depth)
            ahead = wraps.select(restart.address, (panel + done * width).address)
            cells = products.plus_bytes(g.scratch.plane + fold * block.tiles * g.scratch.pitch)
            arguments = Pass(
                source=cells + c,
                rows=rows,
                pixels=block.depth * block.tiles,
                offsets=offsets,
                taps=g.joined.min(g.folds - fold),
                depth=channels,
                panel=panel + first * width,
                next_panel=k.pointer(ahead, spec.element),
                sums=products + (channel - start),
                pitch=g.scratch.pitch,
                adding=first,
            )
            multiply.run_pass(k, g.routines, following >= g.panels.outputs, arguments)


def _transform_outputs(
    k: Kernel, spec: Transform, g: Any, run: _Run, channel: Value, channels: Value
) -> None:
    result, size, lanes = g.frame.result, spec.element.size, k.target.lanes(spec.element)
    planes = k.scratch + (g.scratch.planes + run.first * g.scratch.pitch)
    offset = result_plane(g.frame, run.image) + run.top * result.row + run.left * result.pixel
    offset += channel * result.channel
    down, across = g.y.dilation * result.row, g.x.dilation * result.pixel
    rows = ((g.y.outputs - run.top - 1) // g.y.dilation + 1).min(spec.rows)
    columns = ((g.x.outputs - run.left - 1) // g.x.dilation + 1).min(run.tiles * spec.columns)
    bands = (g.y.tiles + g.y.dilation - 1) // g.y.dilation
    flag = operands(k).table + (run.image * bands + run.band)
    whole = (rows * columns).equals(spec.rows * spec.columns)
    for straight in k.either((g.result_routine > 0) & whole & (channels >= lanes)):
        if straight:
            routine, plane = g.result_routine, g.scratch.plane
            place = (offset, down, across, channel)
            k.call_address(routine, k.call, planes, plane, channels, *place, flag)
            continue
        buffer, pixel = k.scratch + g.scratch.staged, STAGED_CHANNELS * size
        row = run.tiles * spec.columns * pixel
        with k.loop(0, channels, STAGED_CHANNELS) as c:
            depth = (channels - c).min(STAGED_CHANNELS)
            with k.loop(run.tiles) as tile:
                first = planes + (tile * g.scratch.pitch + c * size)
                products = (first, g.scratch.plane, depth.max(lanes))
                slot = (buffer + tile * spec.columns * pixel, row, pixel, 0)
                k.call_address(g.buffer_routine, k.call, *products, *slot, flag)
            with k.loop(rows) as i:
                at = offset + i * down + c * result.channel
                storing.store(k, buffer + i * row, pixel, at, across, columns, channel + c, depth)
