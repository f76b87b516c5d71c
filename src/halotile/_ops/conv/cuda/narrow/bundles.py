"""The shape of a block of `narrow_mma`, and of its shared memory. Its .cu defines the terms.

Problems here have been through `as_volumes`.
"""

import itertools
import math
from typing import NamedTuple

from halotile._core.integers import ceil_div, odd_multiple, round_up
from halotile._cuda.gpu import SECTOR, WARP
from halotile._ops.conv.cuda.narrow import operands, staged_planes
from halotile._ops.conv.problem import Axis, ConvProblem

_BANKS_BYTES = 128
_MOST_STAGED_INPUTS = 32  # a deeper bundle has more use for the shared memory
_CACHED_BYTES = 64 << 20  # of a larger result, sectors leave L2 before their other part is written


class Bundle(NamedTuple):
    """The groups that are multiplied together, and how their cells are moved."""

    groups: int
    in_channels: int
    out_channels: int
    unit: int  # channels
    size: int  # bytes of an element
    reads_planes: bool
    writes_planes: bool
    gathers: bool
    load_run: int  # the neighbouring elements in each load that gathers
    planar: bool  # a lane stores runs of 4 pixels
    staged: bool  # planes are stored through shared memory

    @property
    def units(self) -> int:
        return ceil_div(self.in_channels, self.unit)

    @property
    def unit_bytes(self) -> int:
        return self.unit * self.size

    @property
    def store_run(self) -> int:
        if self.writes_planes:
            return 4 if self.planar else 1
        return math.gcd(16 // self.size, self.out_channels)


class PatchTiling(NamedTuple):
    """The knobs."""

    tile: tuple[int, int, int]  # a block's planes, rows and columns
    slab: tuple[int, int]  # its bundles, and the parts of each
    fragments: tuple[int, int]  # a warp's, along rows and along channels
    strip_step: int  # the warps of each part
    chunks: int
    rounds: int  # the tiles of a block

    @property
    def warps(self) -> int:
        return self.slab[0] * self.slab[1] * self.strip_step


class SharedLayout(NamedTuple):
    units: int
    staged: int
    weights: int
    patch: int
    zeros: int
    buffer: int


class Block(NamedTuple):
    """What follows from a tiling. Pitches are in bytes."""

    strips: int
    units: int  # of one bundle in one chunk
    steps: int
    patch: tuple[int, int, int]
    pitches: tuple[int, int, int]
    gap: int
    row_pitch: int
    row_runs: int
    row_step: int
    shared: SharedLayout
    tiles: tuple[int, int, int]
    tile_step: int
    bundle_slabs: int
    slabs: int

    @property
    def shared_bytes(self) -> int:
        return self.shared.zeros + 16

    @property
    def in_grid(self) -> int:
        return self.slabs * self.tile_step


def is_one_row(problem: ConvProblem) -> bool:
    return problem.kind.rank < 3 and problem.y.size == 1 and problem.y.pointwise


def as_volumes(problem: ConvProblem) -> ConvProblem:
    """A batch of images as one volume, and a batch of rows as one image."""
    if problem.kind.rank == 3:
        return problem
    if is_one_row(problem):
        return problem._replace(batch=1, y=Axis(problem.batch))
    return problem._replace(batch=1, z=Axis(problem.batch))


def bundle_of(problem: ConvProblem) -> Bundle:
    """Small groups are merged until they fill whole units and fragments."""
    in_channels, out_channels, size = (
        problem.in_channels,
        problem.out_channels,
        problem.result_type.size,
    )
    whole = 16 // size  # the channels of a unit that is copied at once
    counts = [
        n for n in range(1, 17) if problem.groups % n == 0 and (n == 1 or n * in_channels <= 40)
    ]

    wanted = 16 if problem.taps <= 9 else 8  # outputs: whole sectors, or else fewest products

    def waste(n: int) -> float:
        products = round_up(n * in_channels, whole) * round_up(n * out_channels, wanted) / n
        return products * (1 if n * in_channels % whole == 0 else 4) - n / 100

    merged = 1 if in_channels % whole == 0 and out_channels >= wanted else min(counts, key=waste)
    in_channels, out_channels = merged * in_channels, merged * out_channels
    reads_planes = operands.has_planes(problem.input_strides, problem.groups * problem.in_channels)
    writes_planes = operands.has_planes(
        problem.result_strides, problem.groups * problem.out_channels
    )
    gathers = reads_planes or in_channels % whole > 0
    unit = 4 if in_channels <= 4 else whole
    load_run = 1
    if reads_planes or (problem.groups == 1 and in_channels <= 4 and gathers):
        pixel = size if reads_planes else in_channels * size
        load_run = operands.run_along_rows(problem.input_strides, pixel, 8 // size, problem.x.size)
    run = operands.run_along_rows(problem.result_strides, size, 4, problem.x.outputs)
    has_many_planes = writes_planes and out_channels > 8
    staged = has_many_planes and in_channels <= _MOST_STAGED_INPUTS and _is_ragged(problem, run)
    planar = has_many_planes and run == 4 and not staged
    return Bundle(
        merged,
        in_channels,
        out_channels,
        unit,
        size,
        reads_planes,
        writes_planes,
        gathers,
        load_run,
        planar,
        staged,
    )


def _is_ragged(problem: ConvProblem, run: int) -> bool:
    """Whether direct stores of planes would be slow, and staged ones can replace them."""
    strides, size = problem.result_strides, problem.result_type.size
    if problem.residual or strides.pixel != size:
        return False
    is_large = problem.pixels * problem.groups * problem.out_channels * size > _CACHED_BYTES
    return run < 4 or (is_large and math.gcd(strides.row, strides.channel, SECTOR) < SECTOR)


def block_of(problem: ConvProblem, bundle: Bundle, tiling: PatchTiling) -> Block:
    (planes, rows, columns), (bundles, parts), (down, across) = tiling[:3]
    z, y, x = problem.z, problem.y, problem.x
    units = ceil_div(bundle.units, tiling.chunks)
    steps = ceil_div(z.taps * x.taps * units * bundle.unit_bytes, 32)
    # Neighbouring stacks' windows lie an odd multiple of 16 bytes apart, as far as the banks can
    # tell, even across the end of a row or a plane. So eight of them meet every bank once.
    cell = bundles * units * bundle.unit_bytes
    step = x.stride * cell if x.stride * cell == 8 else odd_multiple(x.stride * cell, 16)
    patch = z.span(planes), y.span(rows), x.span(columns)
    row = _pitch(ceil_div(patch[2], x.stride) * step, down * y.stride, columns * step)
    plane = _pitch(patch[1] * row, z.stride, rows // down * columns * step)

    row_pitch, weight_rows = 32 * steps * y.taps + 16, bundles * parts * across * 8
    sizes = (
        4 * weight_rows,
        128 * steps // bundle.unit_bytes,
        staged_planes.most_bytes(tiling.tile, weight_rows, bundle.size) * bundle.staged,
        weight_rows * row_pitch,
        patch[0] * plane,
    )
    starts = itertools.accumulate(round_up(n, 16) for n in sizes)
    at_units, at_staged, at_weights, at_patch, end = starts
    buffer = end - at_weights if tiling.chunks > 1 else end - at_patch if tiling.rounds > 1 else 0
    tiles = ceil_div(z.outputs, planes), ceil_div(y.outputs, rows), ceil_div(x.outputs, columns)
    bundle_slabs = ceil_div(bundle.out_channels, parts * across * 8)
    row_runs = ceil_div(patch[2] + bundle.load_run - 1, bundle.load_run)
    loaded_rows = patch[0] * patch[1] if bundle.gathers else patch[1]
    return Block(
        ceil_div(planes * rows // down * columns, 16),
        units,
        steps,
        patch,
        pitches=(plane, row, cell),
        gap=step - x.stride * cell,
        row_pitch=row_pitch,
        row_runs=row_runs,
        row_step=max(1, min(loaded_rows, tiling.warps * WARP // (row_runs * bundles * units))),
        shared=SharedLayout(at_units, at_staged, at_weights, at_patch, end + buffer, buffer),
        tiles=tiles,
        tile_step=ceil_div(problem.batch * math.prod(tiles), tiling.rounds),
        bundle_slabs=bundle_slabs,
        slabs=ceil_div(problem.groups // bundle.groups, bundles) * bundle_slabs,
    )


def _pitch(least: int, stride: int, wanted: int) -> int:
    """The shortest for which `stride` of them lead to the same bank as `wanted` does."""
    grain = 16 if least % 16 == 0 and wanted % 16 == 0 else 8
    for pitch in range(least, least + _BANKS_BYTES, grain):
        if (stride * pitch - wanted) % _BANKS_BYTES == 0:
            return pitch
    return least
