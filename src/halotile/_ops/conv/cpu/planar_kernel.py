"""The generated code of `planar`: a task loads planes block by block, multiplies, and stores."""

from typing import Any, NamedTuple

from halotile._core.elements import Element
from halotile._core.machine import Target
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._cpu.records import call_with, received
from halotile._ops.conv.cpu import patches, tiles
from halotile._ops.conv.cpu.epilogue import Epilogue, Finisher
from halotile._ops.conv.cpu.frame import Frame, operands, source_plane
from halotile._ops.conv.cpu.patches import Cells
from halotile._ops.conv.cpu.tiles import Tile

MOST_VECTORS = 8  # of pixels, in a register tile: enough to hide the latency of two FMA ports


class Planes(NamedTuple):
    """A task's scratch memory, in bytes. The patch comes first, as [tap along z][channel]."""

    pitch: int  # elements from one row to the next, in the patch and in the sums
    plane: int  # it has room for a vector that overhangs its last row
    sums: int
    sum_plane: int
    end: int


class Params(NamedTuple):
    frame: Frame  # whose source has its pixels and channels exchanged
    grid: tiles.Grid
    planes: Planes
    multiply: int
    width: int  # of the source
    above: int  # padding
    left: int
    halo_rows: int
    block: int
    taps: int


class RegisterTile(NamedTuple):
    element: Element
    out_channels: int


class Storer(NamedTuple):
    epilogue: Epilogue
    spaced: bool  # whether the result's pixels have gaps


class _Pass(NamedTuple):
    """The arguments of `multiply`."""

    patch: Pointer
    weights: Pointer
    sums: Pointer
    terms: Int  # channels × taps
    pixels: Int
    adding: Int  # whether the sums hold earlier blocks


def vectors_per_tile(out_channels: int, target: Target) -> int:
    """As many as leave registers for the cells, one weight, and products if there is no FMA."""
    spare = target.registers - 1 - 2 * (not target.fma)
    return min(MOST_VECTORS, spare // (out_channels + 1))


def convolve_tile(k: Kernel, element: Element) -> None:
    params, arrays = k.params(Params), operands(k)
    tile, in_channels = tiles.tile_of_task(k, params.grid), params.frame.width
    pixels = (tile.rows - 1) * params.planes.pitch + tile.columns
    sums = k.scratch + params.planes.sums
    with k.loop(0, in_channels, params.block) as first:
        depth, channel = params.block.min(in_channels - first), tile.group * in_channels + first
        with k.loop(params.frame.z.taps) as tap:
            to = (k.scratch + tap * params.block * params.planes.plane).cast(element)
            _stage(k, params, tile, tap, channel, depth, to)
        weights = arrays.weights.cast(element) + channel * params.taps * tile.channels
        args = _Pass(k.scratch, weights, sums, depth * params.taps, pixels, adding=first)
        call_with(k, params.multiply, args)
    with k.loop(tile.channels) as n:
        channel, plane = tile.group * tile.channels + n, sums + n * params.planes.sum_plane
        offset = tile.offset(params.frame, 0) + channel * params.frame.result.channel
        place = offset, channel, tile.rows, tile.columns
        k.call_address(params.frame.store_row, k.call, plane, *place)


def _stage(
    k: Kernel, params: Any, tile: Tile, tap: Value, channel: Value, depth: Value, to: Pointer
) -> None:
    """The cells that lie in the image, and then zeros, which also cover the loader's overhang."""
    frame, pitch, lanes = params.frame, params.planes.pitch, k.target.lanes(to.element)
    plane, one = source_plane(frame, tile.image, tap), k.constant(1)
    y = Cells(plane.hidden(tile.top - params.above, frame), one, tile.rows + params.halo_rows)
    x = Cells(tile.left - params.left, one, pitch)
    (top, bottom), (left, right) = y.inside(frame.height), x.inside(params.width)
    with k.when(left < right):
        corner = channel * frame.source.pixel + (x.first + left) * frame.source.channel
        origin, place = operands(k).source + (plane.offset + corner), to + (top * pitch + left)
        rows, pitches = Cells(y.first + top, 1, bottom - top), pitch * to.element.size
        patches.stage(
            k, origin, place, rows, Cells(0, 1, depth), right - left, params.planes.plane, pitches
        )

    def clear(cells: Pointer, first: Int, end: Value) -> None:
        for i, count in k.strips(end - first, lanes):
            cells.store(first + i, k.constant(0, to.element, lanes), count)

    with k.loop(depth) as c:
        cells = to.plus_bytes(c * params.planes.plane)
        clear(cells, 0, (top * pitch + left).min(y.length * pitch))
        with k.when(right - left < pitch), k.loop(top, bottom) as row:
            clear(cells, row * pitch + right, ((row + 1) * pitch + left).min(y.length * pitch))
        clear(cells, bottom * pitch, y.length * pitch)


def multiply(k: Kernel, tile: RegisterTile, call: Value, words: Value) -> None:
    args = received(k, _Pass, words, **dict.fromkeys(("patch", "weights", "sums"), tile.element))
    lanes, vectors = k.target.lanes(tile.element), vectors_per_tile(tile.out_channels, k.target)
    offsets, sum_plane = operands(k).table, k.params(Params).planes.sum_plane
    with k.loop(0, args.pixels, vectors * lanes) as first:
        sums = [k.accumulators(vectors, tile.element, lanes) for _ in range(tile.out_channels)]
        with k.loop(args.terms) as term:
            start = (args.patch + first).plus_bytes(offsets[term])
            cells = [start.load(v * lanes, lanes) for v in range(vectors)]
            for n, row in enumerate(sums):
                weight = args.weights[term * tile.out_channels + n].spread(lanes)
                for total, cell in zip(row, cells, strict=True):
                    total.add_product(cell, weight)
                k.settle(row)
        for adding in k.either(k.index(args.adding) > 0):
            for n, row in enumerate(sums):
                place = (args.sums + first).plus_bytes(n * sum_plane)
                for v, total in enumerate(row):
                    place.store(
                        v * lanes, total + place.load(v * lanes, lanes) if adding else total
                    )


def store_plane(
    k: Kernel,
    spec: Storer,
    call: Value,
    address: Value,
    offset: Value,
    channel: Value,
    rows: Value,
    columns: Value,
) -> None:
    """End one channel's sums, whose first goes to `offset` in the result."""
    params, finisher = k.params(Params), Finisher(k, spec.epilogue)
    result, lanes = params.frame.result, k.target.lanes(spec.epilogue.sums)
    step = result.pixel if spec.spaced else None
    with k.loop(rows) as y:
        sums = k.pointer(address, spec.epilogue.sums) + y * params.planes.pitch
        for x, count in k.strips(columns, lanes):
            at = offset + y * result.row + x * result.pixel
            finisher.pixels(channel, sums.load(x, lanes), at, count, step)
