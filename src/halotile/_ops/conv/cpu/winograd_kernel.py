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
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._ops.conv.cpu import folds, multiply, patches, storing
from halotile._ops.conv.cpu.frame import Frame, Plane, operands, result_plane, source_plane
from halotile._ops.conv.cpu.multiply import Panels, Pass, Routines
from halotile._ops.conv.cpu.winograd_transforms import Transform
from halotile._ops.conv.problem import ConvProblem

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

    def input_rows(self, p: ConvProblem, spec: Transform) -> int:
        """Of each plane of transformed inputs."""
        return (self.depth + p.z.taps - 1) * spec.plane_folds(p) * self.tiles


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


class Params(NamedTuple):
    frame: Frame
    y: Side
    x: Side
    scratch: Scratch
    panels: Panels
    routines: Routines
    blocks: Blocks
    tiles: int  # in one slice of each volume of the batch
    parts: int  # ranges of output channels
    sharing: int  # neighbouring tasks with the same tiles: 1, or all parts of all groups
    padded: int
    in_channels: int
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


class _Line(NamedTuple):
    """The block's tiles in one row of them."""

    first: Value  # its place in the block
    tiles: Value
    column: Value  # of the first, in tiles
    image: Value  # the block's first along z
    band: Value  # of the image's rows, whose flag it sets if a sum is not finite
    top: Value  # the first output


class _Run(NamedTuple):
    """Tiles of a line that are transformed together."""

    first: Value
    tiles: Value
    left: Value


def _lines(k: Kernel, params: Any, spec: Transform, block: _Block) -> Iterator[_Line]:
    index = k.variable(0)
    with k.forever():
        k.leave(index >= block.tiles)
        line, column = divmod(block.first + index, params.x.tiles)
        volume, row = divmod(line, params.y.tiles)
        band, grid = divmod(row, params.y.dilation)
        image = volume * params.frame.z.outputs + block.z
        length = (params.x.tiles - column).min(block.tiles - index)
        top = band * spec.rows * params.y.dilation + grid
        yield _Line(index.get(), length, column, image, band, top)
        index.add(length)


def _runs(k: Kernel, params: Any, spec: Transform, line: _Line, most: Value) -> Iterator[_Run]:
    with k.loop(0, line.tiles, most) as n:
        left = k.variable((line.column + n) * spec.columns)
        with k.when(params.x.dilation > 1):
            group, grid = divmod(line.column + n, params.x.dilation)
            left.set(group * spec.columns * params.x.dilation + grid)
        yield _Run(line.first + n, most.min(line.tiles - n), left.get())


def convolve_block(k: Kernel, spec: Transform) -> None:
    params = k.params(Params)
    across = (params.tiles + params.blocks.tiles - 1) // params.blocks.tiles
    down = (params.frame.z.outputs + params.blocks.depth - 1) // params.blocks.depth
    task, neighbour = divmod(k.task, params.sharing)
    first, z = task % across * params.blocks.tiles, task // across % down * params.blocks.depth
    block = _Block(
        first,
        params.blocks.tiles.min(params.tiles - first),
        z,
        params.blocks.depth.min(params.frame.z.outputs - z),
    )
    part = task // across // down + neighbour
    group, channel = part // params.parts, part % params.parts * params.blocks.channels
    channels = params.blocks.channels.min(params.panels.out_channels - channel)
    origin = operands(k).source + group * params.in_channels * params.frame.source.channel

    read_together = (params.in_place > 0).select(1, params.most_staged)
    with k.loop(block.depth + params.frame.z.taps - 1) as slice_:
        for line in _lines(k, params, spec, block):
            plane = source_plane(params.frame, line.image, slice_)
            with k.loop(params.y.folds) as i, k.loop(params.x.folds) as j:
                row = ((slice_ * params.y.folds + i) * params.x.folds + j) * block.tiles
                top, across = _first_cell(params.y, line.top, i), _first_cell(params.x, 0, j)
                for run in _runs(k, params, spec, line, read_together):
                    corner = top, run.left * params.x.stride + across
                    _transform_inputs(
                        k, spec, params, origin, plane, corner, run.tiles, row + run.first
                    )
    _multiply_planes(k, spec, params, block, group, channel, channel + channels)
    written_together = (params.result_routine > 0).select(1, params.most_staged)
    absolute = group * params.panels.out_channels + channel
    with k.loop(block.depth) as n:
        for line in _lines(k, params, spec, block):
            line = line._replace(first=n * block.tiles + line.first, image=line.image + n)
            _transform_outputs(k, spec, params, line, written_together, absolute, channels)


def _first_cell(side: Side, output: Int, fold: Value) -> Value:
    tap = folds.first_tap(fold, side.stride)
    return tap * side.dilation + output * side.stride - side.before


def _transform_inputs(
    k: Kernel,
    spec: Transform,
    params: Any,
    source: Pointer,
    plane: Plane,
    corner: tuple[Value, Value],
    tiles: Value,
    first_row: Value,
) -> None:
    strides, size, (high, wide) = params.frame.source, spec.element.size, spec.cells
    origin = source + plane.offset
    y = patches.Cells(plane.hidden(corner[0], params.frame), params.y.step, high)
    x = patches.Cells(corner[1], params.x.step, (tiles - 1) * spec.x.advance + wide)
    planes = k.scratch + (
        params.scratch.planes + params.scratch.plane + first_row * params.scratch.pitch
    )

    def within(cells: Any, count: int, limit: Value) -> Value:
        inside: Value = (cells.first >= 0) & (cells.first + (count - 1) * cells.step < limit)
        return inside

    is_inside = within(y, high, params.frame.height) & within(x, wide, params.frame.width)
    for in_place in k.either((params.in_place > 0) & is_inside):
        if in_place:
            cell = origin + (y.first * strides.row + x.first * strides.pixel)
            steps = (y.step * strides.row, x.step * strides.pixel)
            k.call_address(
                params.input_routine, cell, *steps, params.in_channels, planes, params.scratch.plane
            )
            continue
        patch, pixel = k.scratch + params.scratch.staged, STAGED_CHANNELS * size
        row = x.length * pixel
        with k.loop(0, params.in_channels, STAGED_CHANNELS) as c:
            depth = (params.in_channels - c).min(STAGED_CHANNELS)
            patches.stage(k, origin + c * strides.channel, patch, y, x, depth, pixel, row)
            with k.loop(tiles) as tile:
                cell = patch + tile * spec.x.advance * pixel
                to = planes + (tile * params.scratch.pitch + c * size)
                whole = depth.max(k.target.lanes(spec.element))
                k.call_address(
                    params.input_routine, cell, row, pixel, whole, to, params.scratch.plane
                )


def _tabulate_rows(k: Kernel, params: Any, block: _Block) -> tuple[Pointer, Pointer]:
    """The tables `Pass.rows` and `Pass.offsets`."""
    rows, offsets = k.scratch.cast(int64), (k.scratch + params.scratch.offsets).cast(int64)
    fold, count = block.tiles * params.scratch.pitch, block.depth * block.tiles
    with k.loop(block.depth) as n, k.loop(block.tiles) as tile:
        rows[2 * (n * block.tiles + tile)] = (
            n * params.y.folds * params.x.folds * fold + tile * params.scratch.pitch
        )
    with k.loop(count, count + multiply.MOST_PIXELS) as surplus:
        rows[2 * surplus] = rows[2 * count - 2]
    with k.loop(params.joined) as n:
        offsets[n] = n * fold
    return rows, offsets


def _multiply_planes(
    k: Kernel, spec: Transform, params: Any, block: _Block, group: Value, start: Value, end: Value
) -> None:
    (rows, offsets) = _tabulate_rows(k, params, block)
    planes = spec.points
    depth = params.folds * params.in_channels
    weights = operands(k).weights.cast(spec.element) + group * planes * params.padded * depth
    with k.loop(planes) as plane, k.loop(start, end, params.panels.width) as channel:
        products = (k.scratch + (params.scratch.planes + plane * params.scratch.plane)).cast(
            spec.element
        )
        panel = weights + (plane * params.padded + channel) * depth
        following = channel + params.panels.width
        width = params.panels.width.min(params.padded - channel)
        restart = weights + (((plane + 1) % planes) * params.padded + start) * depth
        with (
            k.loop(0, params.folds, params.joined) as fold,
            k.loop(0, params.in_channels, params.block) as c,
        ):
            channels = params.block.min(params.in_channels - c)
            first = fold * params.in_channels + c
            done = first + channels * params.joined.min(params.folds - fold)
            wraps = (following >= end) & (done >= depth)
            ahead = wraps.select(restart.address, (panel + done * width).address)
            cells = products.plus_bytes(
                params.scratch.plane + fold * block.tiles * params.scratch.pitch
            )
            arguments = Pass(
                source=cells + c,
                rows=rows,
                pixels=block.depth * block.tiles,
                offsets=offsets,
                taps=params.joined.min(params.folds - fold),
                depth=channels,
                panel=panel + first * width,
                upcoming=k.pointer(ahead, spec.element),
                sums=products + (channel - start),
                pitch=params.scratch.pitch,
                adding=first,
            )
            multiply.run_pass(
                k, params.routines, following >= params.panels.out_channels, arguments
            )


def _transform_outputs(
    k: Kernel,
    spec: Transform,
    params: Any,
    line: _Line,
    together: Value,
    channel: Value,
    channels: Value,
) -> None:
    result = params.frame.result
    start = result_plane(params.frame, line.image) + line.top * result.row
    rows = ((params.y.outputs - line.top - 1) // params.y.dilation + 1).min(spec.rows)
    bands = (params.y.tiles + params.y.dilation - 1) // params.y.dilation
    flag = operands(k).table + (line.image * bands + line.band)
    for run in _runs(k, params, spec, line, together):
        offset = start + run.left * result.pixel + channel * result.channel
        _transform_run(k, spec, params, run, offset, rows, flag, channel, channels)


def _transform_run(
    k: Kernel,
    spec: Transform,
    params: Any,
    run: _Run,
    offset: Value,
    rows: Value,
    flag: Pointer,
    channel: Value,
    channels: Value,
) -> None:
    result, size, lanes = params.frame.result, spec.element.size, k.target.lanes(spec.element)
    planes = k.scratch + (params.scratch.planes + run.first * params.scratch.pitch)
    down, across = params.y.dilation * result.row, params.x.dilation * result.pixel
    columns = ((params.x.outputs - run.left - 1) // params.x.dilation + 1).min(
        run.tiles * spec.columns
    )
    whole = (rows * columns).equals(spec.rows * spec.columns)
    for straight in k.either((params.result_routine > 0) & whole & (channels >= lanes)):
        if straight:
            routine, plane = params.result_routine, params.scratch.plane
            place = (offset, down, across, channel)
            k.call_address(routine, k.call, planes, plane, channels, *place, flag)
            continue
        buffer, pixel = k.scratch + params.scratch.staged, STAGED_CHANNELS * size
        row = run.tiles * spec.columns * pixel
        with k.loop(0, channels, STAGED_CHANNELS) as c:
            depth = (channels - c).min(STAGED_CHANNELS)
            with k.loop(run.tiles) as tile:
                first = planes + (tile * params.scratch.pitch + c * size)
                products = (first, params.scratch.plane, depth.max(lanes))
                slot = (buffer + tile * spec.columns * pixel, row, pixel, 0)
                k.call_address(params.buffer_routine, k.call, *products, *slot, flag)
            with k.loop(rows) as i:
                at = offset + i * down + c * result.channel
                storing.store(k, buffer + i * row, pixel, at, across, columns, channel + c, depth)
