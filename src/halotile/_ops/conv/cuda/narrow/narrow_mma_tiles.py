"""The tilings that `narrow_mma` weighs, and the work that each of them takes."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from halotile._core.integers import ceil_div, even_part, round_up
from halotile._cuda.gpu import SECTOR, WARP, Gpu
from halotile._ops.conv.cuda.narrow import costs
from halotile._ops.conv.cuda.narrow.bundles import Block, Bundle, PatchTiling, block_of
from halotile._ops.conv.problem import ConvProblem

_MOST_WARPS = 8
_MOST_ROWS = 128  # of cells under a stack, which the kernel unrolls


def tilings(problem: ConvProblem, gpu: Gpu, bundle: Bundle) -> Iterator[tuple[PatchTiling, Block]]:
    """Those worth weighing that fit in shared memory."""
    for across, down in itertools.product(_widths(problem, bundle), (1, 2, 4, 7)):
        if down * across > _most_fragments(bundle) or down >= 2 * problem.y.outputs:
            continue
        if problem.y.span(down) > _MOST_ROWS:
            continue
        for slab, (strips, tile) in itertools.product(
            _slabs(problem, bundle, across), _tiles(problem, bundle, down)
        ):
            parts = slab[0] * slab[1]
            if parts > _MOST_WARPS or parts * strips > 2 * _MOST_WARPS:
                continue
            if down > 1 and parts * strips < 3:
                continue
            whole = PatchTiling(
                tile, slab, (down, across), even_part(strips, _MOST_WARPS // parts), 1, 1
            )
            yield from _stagings(problem, gpu, bundle, whole)


def _stagings(
    problem: ConvProblem, gpu: Gpu, bundle: Bundle, whole: PatchTiling
) -> Iterator[tuple[PatchTiling, Block]]:
    """In one chunk or several, and with a block for each tile or just enough to fill the GPU."""
    for units in dict.fromkeys(even_part(bundle.units, n) for n in (bundle.units, 16, 8, 4, 2, 1)):
        tiling = whole._replace(chunks=ceil_div(bundle.units, units))
        block = block_of(problem, bundle, tiling)
        if block.shared_bytes <= gpu.shared_limit:
            yield tiling, block
            second = block_of(problem, bundle, tiling._replace(rounds=2))
            room = costs.resident(
                gpu, tiling.warps, _registers(bundle, tiling), second.shared_bytes
            )
            rounds = ceil_div(block.tile_step, max(1, room * gpu.processors // block.slabs))
            if rounds > 1 and second.shared_bytes <= gpu.shared_limit:
                tile_step = ceil_div(block.tile_step, rounds)
                yield tiling._replace(rounds=rounds), second._replace(tile_step=tile_step)
        may_split = block.strips == tiling.strip_step and tiling.slab[0] == bundle.groups == 1
        if not may_split or block.shared_bytes <= gpu.processor_shared // 4:
            return


def _most_fragments(bundle: Bundle) -> int:
    """Of sums, in a warp's tile. Those of float32 are held twice."""
    return 32 // bundle.size


def _registers(bundle: Bundle, tiling: PatchTiling) -> int:
    """As RESIDENT in narrow_mma.cu allows."""
    fragments = math.prod(tiling.fragments)
    if bundle.size == 4:
        return 200 if fragments > 4 else 128
    return 128 if bundle.gathers or fragments > (4 if bundle.groups > 1 else 8) else 80


def _widths(problem: ConvProblem, bundle: Bundle) -> list[int]:
    """The fragments along the channels of a warp's tile."""
    fragments = ceil_div(bundle.out_channels, 8)
    limits = [16 // bundle.size, 8 // bundle.size] + [2] * (problem.taps > 49)  # for long weights
    widths = (even_part(fragments, most) for most in limits)
    return list(dict.fromkeys(round_up(n, 2) if bundle.planar else n for n in widths))


def _slabs(problem: ConvProblem, bundle: Bundle, across: int) -> list[tuple[int, int]]:
    parts, bundles = ceil_div(bundle.out_channels, 8 * across), problem.groups // bundle.groups
    slabs = [(1, even_part(parts, most)) for most in (1, 2, 4)]
    if bundle.in_channels % bundle.unit == 0:
        slabs += [
            (even_part(bundles, n), parts) for n in (2, 4, 8) if n * bundle.in_channels <= 128
        ]
    return list(dict.fromkeys(slabs))


def _tiles(
    problem: ConvProblem, bundle: Bundle, down: int
) -> list[tuple[int, tuple[int, int, int]]]:
    """For each number of strips, the shape that wastes least on its halo and its ragged edges."""
    z, y, x = problem.z, problem.y, problem.x
    ragged = 24 if bundle.reads_planes or bundle.writes_planes else 8 * bundle.gathers  # outputs
    grain = 1
    if bundle.planar:  # whole sectors, if the rows allow
        grain = math.gcd(problem.result_strides.row, SECTOR) // bundle.size
    widths = sorted({round_up(even_part(x.outputs, 1 << n), grain) for n in range(2, 9)})
    bands = ceil_div(y.outputs, down)

    def shapes(stacks: int) -> Iterator[tuple[int, int, int]]:
        for columns in (width for width in widths if width <= stacks):
            high = even_part(bands, stacks // columns)
            is_whole = (high, columns) == (bands, x.outputs)
            planes = even_part(z.outputs, stacks // (high * columns)) if is_whole else 1
            yield planes, high * down, columns
            for planes in (n for n in (2, 4, 8) if z.taps > 1 and n * columns <= stacks):
                high = even_part(bands, stacks // (planes * columns))
                yield even_part(z.outputs, planes), high * down, columns

    def waste(tile: tuple[int, int, int], stacks: int) -> float:
        planes, rows, columns = tile
        count = math.prod(map(ceil_div, (z.outputs, y.outputs, x.outputs), tile))
        cells = z.span(planes) * y.span(rows) * x.span(columns) / (z.stride * y.stride * x.stride)
        return count * (cells + 2 * stacks * down + planes * rows * ragged * (columns < x.outputs))

    best = [min(shapes(n), key=lambda tile: waste(tile, n)) for n in (16, 32, 64, 128, 256)]
    if bundle.staged and x.outputs > 128:  # the longest segments
        best += [(1, down, even_part(x.outputs, most)) for most in (192, 256)]
    return [(ceil_div(math.prod(tile) // down, 16), tile) for tile in dict.fromkeys(best)]


def work(problem: ConvProblem, bundle: Bundle, tiling: PatchTiling, block: Block) -> costs.Work:
    stages = _loading, _multiplying, _staging if bundle.staged else _storing
    totals = map(
        sum, zip(*(stage(problem, bundle, tiling, block) for stage in stages), strict=True)
    )
    registers = _registers(bundle, tiling)
    return costs.Work(block.in_grid, tiling.warps, registers, block.shared_bytes, *totals)


class _Share(NamedTuple):
    """Of a block's `Work`."""

    instructions: float
    wavefronts: float
    products: float = 0
    l2_bytes: float = 0
    round_trips: float = 0


def _loading(problem: ConvProblem, bundle: Bundle, tiling: PatchTiling, block: Block) -> _Share:
    stages, units = tiling.rounds * tiling.chunks, tiling.slab[0] * block.units
    planes, height, _ = block.patch
    columns = ceil_div(block.row_runs * units * block.row_step, WARP)  # by warps
    cells = stages * math.prod(block.patch) * units
    channels = min(bundle.unit, bundle.in_channels)
    if bundle.gathers:
        passes = ceil_div(planes * height, block.row_step)
        batch = 32 // (bundle.unit * ceil_div(bundle.load_run * bundle.size, 4))
        trips: float = ceil_div(passes, batch) * ceil_div(columns, tiling.warps)
        each = passes * (20 + 4 * bundle.unit + bundle.load_run * (4 + bundle.unit / 2))
        lines = 2.0 * bundle.unit + 4
        rows = planes * height * (units * channels if bundle.reads_planes else 2)
        ragged = stages * rows * SECTOR * (block.tiles[2] > 1)
    else:
        trips, each, ragged = 1 / 3, planes * (10 + 9 * ceil_div(height, block.row_step)), 0
        lines = 4 + 512 / min(units * bundle.unit_bytes, 128)
    weight_rows = math.prod(tiling.slab) * tiling.fragments[1] * 8
    weights = (stages if tiling.chunks > 1 else 1) * weight_rows * block.row_pitch  # bytes
    return _Share(
        tiling.warps * (150 + 80 * stages) + stages * columns * (50 + each) + weights / 34,
        cells / WARP * lines + weights / 43,
        l2_bytes=cells * channels * bundle.size + ragged + weights,
        round_trips=1 + stages * trips,
    )


def _multiplying(problem: ConvProblem, bundle: Bundle, tiling: PatchTiling, block: Block) -> _Share:
    (down, across), y = tiling.fragments, problem.y
    steps = _warp_tiles(tiling, block) * tiling.chunks * block.steps
    rows, products = min(y.span(down), down * y.taps), y.taps * down * across
    instructions = 6 + products + y.taps * across + rows * (2 if bundle.unit_bytes == 16 else 8)
    if bundle.size == 4:
        instructions += 24 * rows + 12 * y.taps * across + products + 4 * down * across
    return _Share(
        steps * instructions,
        steps * (1 + 4 * rows + 2 * across * y.taps),
        products=steps * products * bundle.size / 2,
        round_trips=steps / tiling.warps / 10,
    )


def _storing(problem: ConvProblem, bundle: Bundle, tiling: PatchTiling, block: Block) -> _Share:
    (down, across), tiles = tiling.fragments, _warp_tiles(tiling, block)
    run = min(bundle.store_run, 4 if bundle.planar else 2 * across)
    stores = tiles * down * across * 4 / run * (1 + problem.residual)
    channels = math.prod(tiling.slab) * min(8 * across, bundle.out_channels)
    size = tiling.rounds * math.prod(tiling.tile) * channels * bundle.size
    # Each instruction stores pieces of memory, by four lanes or, across planes, by eight.
    piece = bundle.size * (8 if bundle.writes_planes and run == 1 else 4 * run)
    pitch = problem.result_strides.row if bundle.writes_planes else problem.result_strides.pixel
    return _Share(
        tiles * (100 + down * across * (8 + 6 * bool(problem.activation))) + 5 * stores,
        8 * stores,
        l2_bytes=size * costs.write_cost(piece, math.gcd(pitch, SECTOR)),
    )


def _staging(problem: ConvProblem, bundle: Bundle, tiling: PatchTiling, block: Block) -> _Share:
    (down, across), tiles = tiling.fragments, _warp_tiles(tiling, block)
    planes, rows, columns = tiling.tile
    length = columns * (rows if columns == problem.x.outputs else 1)
    channels = tiling.rounds * math.prod(tiling.slab) * min(8 * across, bundle.out_channels)
    segments = channels * planes * rows * columns / length
    piece, outputs = length * bundle.size, 4 * tiles * down * across
    trips = segments / 2 * ceil_div(piece, 256)
    return _Share(
        60 * tiles + outputs * (4.5 + 1.5 * bool(problem.activation)) + 20 * segments + 7 * trips,
        1.5 * outputs + 2 * segments + segments * piece / 50,
        l2_bytes=segments * piece * costs.write_cost(piece, bundle.size),
        round_trips=trips / tiling.warps / 20,
    )


def _warp_tiles(tiling: PatchTiling, block: Block) -> int:
    return tiling.rounds * math.prod(tiling.slab) * round_up(block.strips, tiling.strip_step)
