"""The tilings that `narrow_mma` weighs, and the work that each of them takes."""

import itertools
import math
from collections.abc import Iterator

from halotile._core.integers import ceil_div, even_part, round_up
from halotile._cuda.gpu import WARP, Gpu
from halotile._ops.conv.cuda.narrow import costs
from halotile._ops.conv.cuda.narrow.bundles import Block, Bundle, PatchTiling, block_of, store_run
from halotile._ops.conv.problem import ConvProblem

_MOST_WARPS = 8
_MOST_ROWS = 128  # of cells under a stack, which the kernel unrolls


def tilings(problem: ConvProblem, gpu: Gpu, bundle: Bundle) -> Iterator[tuple[PatchTiling, Block]]:
    """Those worth weighing that fit in shared memory."""
    for across, down in itertools.product(_widths(bundle), (1, 2, 4, 7)):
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
    for units in dict.fromkeys(even_part(bundle.units, n) for n in (bundle.units, 16, 8, 4, 2)):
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
    few = math.prod(tiling.fragments) <= (4 if bundle.groups > 1 else 8)
    return 80 if few and not bundle.gathers and bundle.size == 2 else 128


def _widths(bundle: Bundle) -> list[int]:
    """The fragments along the channels of a warp's tile."""
    fragments = ceil_div(bundle.outputs, 8)
    widths = (even_part(fragments, most) for most in (16 // bundle.size, 8 // bundle.size))
    return list(dict.fromkeys(round_up(n, 2) if bundle.planar else n for n in widths))


def _slabs(problem: ConvProblem, bundle: Bundle, across: int) -> list[tuple[int, int]]:
    parts, bundles = ceil_div(bundle.outputs, 8 * across), problem.groups // bundle.groups
    slabs = [(1, even_part(parts, most)) for most in (1, 2, 4)]
    if bundle.inputs % bundle.unit == 0:
        slabs += [(even_part(bundles, n), parts) for n in (2, 4, 8) if n * bundle.inputs <= 128]
    return list(dict.fromkeys(slabs))


def _tiles(
    problem: ConvProblem, bundle: Bundle, down: int
) -> list[tuple[int, tuple[int, int, int]]]:
    """For each number of strips, the shape that wastes least on its halo and its ragged edges."""
    z, y, x = problem.z, problem.y, problem.x
    ragged_row = (
        24 if bundle.reads_planes or bundle.planar else 16 if bundle.gathers else 0
    )  # cells
    grain = store_run(problem, bundle) if bundle.planar else 1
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
        cells = (
            z.span(planes) * y.span(rows) * (x.span(columns) + ragged_row * (columns < x.outputs))
        )
        return count * (cells / (z.stride * y.stride * x.stride) + 2 * stacks * down)

    best = (min(shapes(n), key=lambda tile: waste(tile, n)) for n in (16, 32, 64, 128, 256))
    return [(ceil_div(math.prod(tile) // down, 16), tile) for tile in dict.fromkeys(best)]


def work(problem: ConvProblem, bundle: Bundle, tiling: PatchTiling, block: Block) -> costs.Work:
    (down, across), bundles, y = tiling.fragments, tiling.slab[0], problem.y
    parts, fragments, stages = math.prod(tiling.slab), down * across, tiling.rounds * tiling.chunks
    warp_tiles = tiling.rounds * parts * round_up(block.strips, tiling.strip_step)
    steps = warp_tiles * tiling.chunks * block.steps
    rows = min(y.span(down), down * y.taps)  # of cells, in a step
    columns = ceil_div(block.row_runs * bundles * block.units * block.row_step, WARP)  # by warps
    planes, height, _ = block.patch
    if bundle.gathers:
        passes = ceil_div(planes * height, block.row_step)
        batch = 32 // (bundle.unit * ceil_div(bundle.load_run * bundle.size, 4))
        trips = ceil_div(passes, batch) * ceil_div(columns, tiling.warps)
        loading = passes * (20 + 4 * bundle.unit + bundle.load_run * (4 + bundle.unit / 2))
    else:
        trips, loading = 1, planes * (10 + 9 * ceil_div(height, block.row_step))
    cells = stages * math.prod(block.patch) * bundles * block.units / WARP
    weights = (stages if tiling.chunks > 1 else 1) * parts * across * block.steps * y.taps / 2
    run = min(store_run(problem, bundle), 2 * across)
    stores = warp_tiles * fragments * 4 / run * (1 + problem.residual)
    instructions = tiling.warps * (150 + 80 * stages) + 15 * weights
    instructions += stages * columns * (50 + loading)
    instructions += steps * (
        6 + y.taps * (fragments + across) + rows * (2 if bundle.unit_bytes == 16 else 8)
    )
    instructions += warp_tiles * (100 + fragments * (8 + 6 * bool(problem.activation))) + 5 * stores
    if bundle.size == 4:
        instructions += steps * (24 * rows + y.taps * (fragments + 12 * across) + 4 * fragments)
    cell_bytes = bundles * block.units * bundle.unit_bytes
    cell_lines = 2 * bundle.unit + 4 if bundle.gathers else 4 + 512 / min(cell_bytes, 128)
    wavefronts = steps * (1 + 4 * rows + 2 * across * y.taps) + cells * cell_lines
    read = cells * WARP * bundle.size * min(bundle.unit, bundle.inputs) + weights * WARP * 16
    written = (
        tiling.rounds
        * math.prod(tiling.tile)
        * parts
        * min(8 * across, bundle.outputs)
        * bundle.size
    )
    if bundle.gathers:  # a row's ragged ends take whole sectors
        segments = (
            bundles * block.units * min(bundle.unit, bundle.inputs) if bundle.reads_planes else 2
        )
        read += stages * planes * height * segments * 32 * (block.tiles[2] > 1)
    gathers = stages * trips if bundle.gathers else stages / 3
    return costs.Work(
        blocks=block.in_grid,
        warps=tiling.warps,
        registers=_registers(bundle, tiling),
        shared_bytes=block.shared_bytes,
        instructions=instructions,
        wavefronts=wavefronts + 12 * weights + 8 * stores,
        products=steps * fragments * y.taps * bundle.size / 2,
        l2_bytes=read + written,
        round_trips=1 + gathers + steps / tiling.warps / 10,
    )
