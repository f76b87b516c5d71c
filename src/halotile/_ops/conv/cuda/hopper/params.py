"""The kernel's parameters, as in tiles.cuh."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from halotile._cuda import tensor_map as tensor_maps
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.tensor_map import Im2col, TensorMap, tensor_map
from halotile._cuda.views import View
from halotile._ops.conv.cuda.hopper.access import MOST_COPIED, corners
from halotile._ops.conv.cuda.hopper.shapes import CONSUMERS, MMA_M
from halotile._ops.conv.cuda.hopper.tiling import (
    BARRIER_BYTES,
    BOX_COLUMNS,
    CHUNK_ROW_BYTES,
    SLAB_BYTES,
    GemmTiling,
)
from halotile._ops.conv.problem import ConvProblem

_PAIR_BYTES = 16  # a slot's two barriers
_NO_MAP = np.zeros(tensor_maps.SIZE, np.uint8)
# From a Layout's axes to a map's, outermost first. Images lie inside rows.
_MAP_AXES = {"by_pixels": (0, 2, 1, 3, 4), "by_planes": (0, 2, 1, 4, 3)}


class TileGrid(NamedTuple):
    total: int
    pixels: int
    channels: int
    channel_tiles: Divisor
    column_tiles: Divisor
    row_tiles: Divisor
    image_tiles: Divisor
    sharers: Divisor
    is_run: int
    image_shift: int


class Window(NamedTuple):
    taps: int
    stride: int
    dilation: int
    before: int


class Patch(NamedTuple):
    bytes: int
    group_bytes: int
    taps_across: int
    taps: int
    next_tap_bytes: int
    next_row_bytes: int


class Walk(NamedTuple):
    z: Window
    y: Window
    x: Window
    taps: Divisor
    taps_down: Divisor
    taps_across: Divisor
    patch_taps: Divisor
    group_outputs: Divisor
    group_inputs: int
    steps: int
    gathers: int
    patch: Patch
    weight_bytes: int
    split: Divisor
    portion: Divisor
    quads: Divisor
    weights_stay: int
    in_lockstep: int
    weights_are_constant: int
    patch_laps: int
    patch_places: int
    weight_laps: int
    weight_places: int


class RingLayout(NamedTuple):
    barriers: int
    buffers: int
    slots: int
    slot_bytes: int


class Pixel(NamedTuple):
    volume: int
    image: int
    y: int
    x: int


class Strides(NamedTuple):
    volume: np.int64
    image: np.int64
    row: np.int64
    pixel: np.int64
    channel: np.int64


class Source(NamedTuple):
    cells: View | None
    strides: Strides
    piece: int


class Result(NamedTuple):
    cells: View
    strides: Strides
    channels: int
    piece: int
    end: Pixel
    is_flat: int
    is_linear: int
    depth: Divisor
    height: Divisor
    width: Divisor


class Params(NamedTuple):
    x_map: Any  # a map that is not needed is zeros, which cost a call nothing
    weight_map: TensorMap
    out_maps: tuple[Any, ...]
    residual_maps: tuple[Any, ...]
    tiles: TileGrid
    walk: Walk
    patches: RingLayout
    weights: RingLayout
    chunks: tuple[RingLayout, ...]
    turns: int
    terms: int
    partials: int
    result: Result
    epilogue: Any
    scales: View | None
    x: Source


class Layers(NamedTuple):
    each: tuple[Params, ...]
    ends: tuple[int, ...]


class PackedWeights(NamedTuple):
    cells: View  # (part, output channel, tap, input channel)
    scales: View | None  # in float32, of each output channel's sums
    are_constant: bool  # no kernel writes them


def params(
    problem: ConvProblem, t: GemmTiling, x: View, weights: PackedWeights, out: View, epilogue: Any
) -> Params:
    """`x` and `out` have the five axes of a `Layout`."""
    patches, weight_ring, *chunks, turns = _ring_layouts(t)
    box = t.depth, 1, t.channels, len(weights.cells)
    weight_map = tensor_map(weights.cells, box, swizzle=SLAB_BYTES)
    residual = epilogue.residual.viewed(out.shape, out.strides) if problem.residual else None
    operand, is_copied = t.access.operand, t.access.load_piece > 0
    return Params(
        _NO_MAP if is_copied else dataclasses.replace(_x_map(problem, t, x), element=operand),
        dataclasses.replace(weight_map, element=operand),
        _chunk_maps(t, out),
        _chunk_maps(t, residual),
        _tile_grid(t),
        _walk(problem, t, weights.are_constant),
        patches,
        weight_ring,
        tuple(chunks),
        turns.barriers,
        BARRIER_BYTES,
        t.rings.start,
        _result(t, out),
        epilogue,
        weights.scales,
        Source(x if is_copied else None, _strides(x), t.access.load_piece),
    )


def _strides(array: View) -> Strides:
    return Strides(*map(np.int64, array.element_strides))


def _tile_grid(t: GemmTiling) -> TileGrid:
    images, rows, columns, channels = map(divisor, t.counts)
    kind = int(t.patch != "box"), t.tile[0].bit_length() - 1
    sharers = divisor(t.tiles // t.counts[3] if t.pixels_first else 1)
    return TileGrid(t.tiles, t.pixels, t.channels, channels, columns, rows, images, sharers, *kind)


def _result(t: GemmTiling, out: View) -> Result:
    depth, height, width = map(divisor, out.shape[1:4])
    is_run = t.access.out.joins_images if t.is_flat else t.patch == "run"
    is_linear = is_run and abs(out.strides[3]) < MOST_COPIED
    kind = int(t.is_flat), int(is_linear)
    sizes = out.shape[4], t.store_piece, Pixel(*t.extent), *kind, depth, height, width
    return Result(out, _strides(out), *sizes)


def _ring_layouts(t: GemmTiling) -> list[RingLayout]:
    """One after another, and last an empty one, where the barriers for turns lie."""
    rings = t.rings
    sizes = [(rings.patches, rings.patch_bytes), (rings.weights, rings.weight_bytes)]
    sizes += [(rings.chunks, rings.chunk_bytes)] * CONSUMERS + [(0, 0)]
    layouts, barriers, buffers = [], 0, rings.start
    for slots, slot_bytes in sizes:
        layouts.append(RingLayout(barriers, buffers, slots, slot_bytes))
        barriers, buffers = barriers + slots * _PAIR_BYTES, buffers + slots * slot_bytes
    if t.in_lockstep:  # each slot holds a patch and then its weights
        layouts[0] = both = layouts[0]._replace(slot_bytes=rings.patch_bytes + rings.weight_bytes)
        layouts[1] = both._replace(buffers=both.buffers + rings.patch_bytes)
    return layouts


def _walk(problem: ConvProblem, t: GemmTiling, weights_are_constant: bool) -> Walk:
    axes = problem.z, problem.y, problem.x
    z, y, x = (Window(a.taps, a.stride, a.dilation, a.before) for a in axes)
    patch = _patch(problem, t)
    return Walk(
        z,
        y,
        x,
        divisor(problem.taps),
        divisor(y.taps),
        divisor(x.taps),
        divisor(t.patch_taps),
        divisor(problem.out_channels),
        problem.in_channels,
        t.steps,
        int(t.patch == "gathered"),
        patch,
        t.rings.weight_bytes // SLAB_BYTES * t.depth * t.access.operand.size,
        divisor(t.split),
        divisor(t.portion),
        divisor(t.channels // 4),
        int(t.rings.weights_stay),
        int(t.in_lockstep),
        int(weights_are_constant),
        *divmod(t.steps // patch.taps, t.rings.patches),
        *divmod(t.steps, t.rings.weights),
    )


def _patch(problem: ConvProblem, t: GemmTiling) -> Patch:
    images, _, columns = t.patch_box
    group = columns if t.patch == "box" else BOX_COLUMNS
    sizes = t.patch_pixels * t.depth * t.access.operand.size, group * SLAB_BYTES
    if t.is_flat:
        return Patch(*sizes, 1, 1, 0, 0)
    y, x = problem.y, problem.x
    next_tap = x.dilation * (x.taps > 1)
    next_row = y.dilation * (y.taps > 1) * images * columns - (x.window - 1)
    return Patch(*sizes, x.taps, t.patch_taps, next_tap * SLAB_BYTES, next_row * SLAB_BYTES)


def _x_map(problem: ConvProblem, t: GemmTiling, x: View) -> TensorMap:
    if t.patch == "gathered":
        axes = problem.axes[::-1]
        lower, upper = zip(*map(corners, axes), strict=True)
        strides = 1, *(axis.stride for axis in axes), 1
        x = x.transpose(range(x.ndim)[-t.map_axes :])
        box, windows = (t.depth, t.pixels), Im2col(lower, upper)
        return tensor_map(x, box, swizzle=SLAB_BYTES, traversal_strides=strides, im2col=windows)
    if t.access.reads_planes and x.itemsize == 4:
        return dataclasses.replace(_map(t, x, "by_planes", (*t.patch_box, t.depth)), swizzle=0)
    if t.access.reads_planes:
        return _map(t, x, "by_planes", (1, 1, MMA_M, t.depth))
    return _map(t, x, "by_pixels", (*t.patch_box, t.depth))


def _chunk_maps(t: GemmTiling, out: View | None) -> tuple[Any, ...]:
    """For a whole chunk, and for a narrower last one."""
    if out is None or not t.stores_by_tma or t.split > 1:
        return _NO_MAP, _NO_MAP

    def chunk_map(n: int) -> TensorMap:
        pixels, channels = (n, MMA_M) if t.shape.swapped else (MMA_M, n)
        images, columns = t.tile[0], min(t.tile[2], pixels)
        return _map(t, out, t.store, (images, pixels // columns // images, columns, channels))

    whole = CHUNK_ROW_BYTES // out.itemsize
    count, rest = divmod(t.shape.n, whole)
    return chunk_map(whole) if count else _NO_MAP, chunk_map(rest) if rest else _NO_MAP


def _map(t: GemmTiling, array: View, order: str, box: tuple[int, ...]) -> TensorMap:
    """`box` is (images, rows, columns, channels)."""
    if t.is_flat:
        volume, image, _, pixel, channel = array.strides
        array = array.viewed((*t.extent, array.shape[-1]), (volume, image, image, pixel, channel))
    axes = _MAP_AXES[order][-t.map_axes :]
    sizes = [(1, *box)[axis] for axis in axes[::-1]]
    return tensor_map(array.transpose(axes), sizes, swizzle=SLAB_BYTES)
