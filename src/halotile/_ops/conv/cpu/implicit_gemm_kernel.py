"""The generated code of `implicit_gemm`: the packing of its weights, and one task."""

from typing import Any, NamedTuple

from halotile._core.elements import Element, int64
from halotile._cpu.language import Kernel, Pointer, Value
from halotile._ops.conv.cpu import (
    multiply,
    packing,
    patches,
    tiles,
)
from halotile._ops.conv.cpu.frame import Frame, operands, source_plane
from halotile._ops.conv.cpu.multiply import Panels, Pass, Routines
from halotile._ops.conv.cpu.patches import Patch
from halotile._ops.conv.cpu.tiles import Tile


class Scratch(NamedTuple):
    """Offsets in bytes. The table of pixels comes first."""

    patch: int
    sums: int
    pitch: int  # of the sums: from one pixel to the next
    panel: int  # from one panel's sums to the next
    end: int


class WindowStrides(NamedTuple):
    """Bytes from the window of one output to the next, in the source or in the patch."""

    image: int  # only in the patch
    row: int
    pixel: int


class Params(NamedTuple):
    frame: Frame
    grid: tiles.Grid
    patch: Patch
    scratch: Scratch
    panels: Panels
    routines: Routines
    padded: int
    in_channels: int
    block: int
    taps: int
    passes: int
    run: int  # taps of a row that lie end to end in the patch, and so count as one
    in_place: int
    from_registers: int
    window_strides: WindowStrides
    pace: int


def pack_block(k: Kernel, element: Element) -> None:
    """Packed weights are [group][panel][block][tap][input][width]."""
    piece, lanes = packing.piece_of_task(k, element), k.target.lanes(element)
    panel = (piece.group * piece.padded + piece.channel) * piece.in_channels
    block = piece.packed + (panel + piece.first * piece.width) * piece.taps
    with k.loop(piece.taps) as tap:
        for c, n in piece.vectors(k):
            vector = piece.staged.load((c * piece.taps + tap) * piece.width + n, lanes)
            block.store((tap * piece.depth + c) * piece.width + n, vector)


def convolve_tile(k: Kernel, element: Element) -> None:
    params, arrays = k.params(Params), operands(k)
    tile = tiles.tile_of_task(k, params.grid)
    rows, patch = k.scratch.cast(int64), k.scratch + params.scratch.patch
    pixels = _tabulate_pixels(k, params, tile, rows)
    group_size = params.padded * params.in_channels * params.taps
    weights = arrays.weights.cast(element) + tile.group * group_size
    source, end = params.frame.source, tile.channel + tile.channels

    def panel_at(channel: Value, first: Value) -> Pointer:
        width = params.panels.width.min(params.padded - channel)
        panel: Pointer = weights + (channel * params.in_channels + first * width) * params.taps
        return panel

    next_cells = k.variable(arrays.source.address + (tile.left + tile.columns) * source.pixel)
    with k.loop(0, params.in_channels, params.block) as first:
        depth = params.block.min(params.in_channels - first)
        last = first + params.block >= params.in_channels
        origin = arrays.source + (tile.group * params.in_channels + first) * source.channel
        with k.when(params.in_place.equals(0)), k.loop(tile.images) as n:
            to = patch + n * params.window_strides.image
            patches.stage_image(k, params.patch, origin, tile.image + n, to, tile.area, depth)
        corner = tile.top * params.window_strides.row + tile.left * params.window_strides.pixel
        cells = k.pointer(
            (params.in_place > 0).select((origin + corner).address, patch.address), element
        )
        with k.loop(tile.channel, end, params.panels.width) as channel:
            following = channel + params.panels.width
            wraps = following >= end
            # After this range comes its next block, and after its last block the next range.
            restart = last.select((end < params.panels.out_channels).select(end, 0), tile.channel)
            next_first = wraps.select(last.select(0, first + params.block), first)
            index = (channel - tile.channel) // params.panels.width
            sums = k.scratch + (params.scratch.sums + index * params.scratch.panel)
            absolute = tile.group * params.panels.out_channels + channel  # over all groups
            channels = following.min(end) - channel
            taps = params.taps // params.passes
            size = taps * depth * params.panels.width.min(params.padded - channel)  # of a pass
            next_panel = panel_at(wraps.select(restart, following), next_first)
            with k.loop(params.passes) as part:
                panel, ends = panel_at(channel, first) + part * size, part + 1 >= params.passes
                next_weights = ends.select(next_panel.address, (panel + size).address)
                upcoming = (params.pace > 0).select(next_cells, next_weights)
                adds_nothing = _adds_nothing(k, params, tile, part, panel, size)
                arguments = Pass(
                    source=cells,
                    rows=rows,
                    pixels=pixels,
                    offsets=arrays.table + part * (taps // params.run),
                    taps=adds_nothing.select(0, taps // params.run),
                    depth=depth * params.run,
                    panel=panel,
                    upcoming=k.pointer(upcoming, element),
                    sums=sums,
                    pitch=params.scratch.pitch,
                    adding=first + part,
                    finishing=(last & ends).select(params.from_registers, 0),
                    offset=absolute * params.frame.result.channel,
                    channel=absolute,
                    channels=channels,
                    pace=params.pace,
                )
                is_last = following >= params.panels.out_channels
                multiply.run_pass(k, params.routines, is_last, arguments)
            next_cells.add(params.pace * depth)
            with k.when(last & params.from_registers.equals(0)):
                tiles.store_tile(k, tile, sums, params.scratch.pitch, absolute, channels)


def _adds_nothing(
    k: Kernel, params: Any, tile: Tile, part: Value, panel: Pointer, size: Value
) -> Value:
    """Whether a pass reads only a plane of padding, with no NaN or Inf among its weights."""
    idle, lanes = k.variable(0), k.target.lanes(panel.element)
    with (
        k.when((params.passes > 1) & tile.images.equals(1)),
        k.when(~source_plane(params.frame, tile.image, part).exists),
    ):
        zeros = k.variable(k.constant(0, panel.element, lanes))
        with k.loop(0, size, lanes) as at:
            zeros.add_product(panel.load(at, lanes), 0)
        idle.set(zeros.is_nan().any().select(0, 1))
    return idle > 0


def _tabulate_pixels(k: Kernel, params: Any, tile: Tile, table: Pointer) -> Value:
    """Fill the table of `Pass.rows`, and give the number of pixels."""
    count, result, lanes = k.variable(0), params.frame.result, k.target.lanes(int64)

    def pairs(in_source: Value, in_result: Value) -> Value:
        return in_source.spread(2).with_lane(1, in_result).shuffle([0, 1] * (lanes // 2))

    steps = pairs(params.window_strides.pixel, result.pixel)
    distances = steps * k.constant([lane // 2 for lane in range(lanes)], int64, lanes)
    with k.loop(tile.images) as n:
        plane, corner = source_plane(params.frame, tile.image + n, 0), tile.offset(params.frame, n)
        image = (params.in_place > 0).select(plane.offset, n * params.window_strides.image)
        with k.loop(tile.rows) as y:
            first = pairs(image + y * params.window_strides.row, corner + y * result.row)
            entries = k.variable(first + distances)
            with k.loop(0, tile.columns, lanes // 2) as x:  # the last vector may overhang
                table.store(2 * (count + x), entries)
                entries.add(steps * (lanes // 2))
            count.add(tile.columns)
    with k.loop(count, count + multiply.MOST_PIXELS) as surplus:
        table.store(2 * surplus, table.load(2 * count - 2, 2))
    return count.get()
