"""Small dense kernels, unrolled over a tile of sums in each thread's registers."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from halotile._core.plan import Method, Schedule, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._ops.filters.cuda.structs import Taps
from halotile._ops.filters.cuda.tuned import costs, recording, tiles
from halotile._ops.filters.cuda.tuned.layout import Layout, cell_bytes, layout_of
from halotile._ops.filters.cuda.tuned.recording import Filter
from halotile._ops.filters.cuda.tuned.tiles import Block, Pass
from halotile._ops.filters.problem import Problem
from halotile._ops.filters.weights import require_dense

_WIDEST, _DEEPEST, _MOST_TAPS = 7, 3, 49  # each shape of kernel is compiled
_WIDEST_BLUR = 3
_FLAT = [Block(128, 128, 4, 4, 64), Block(128, 32, 4, 2, 64)]
_DEEP = [Block(256, 128, 8, 1, 80, stages=4)]


class Params(NamedTuple):
    filter: Filter
    slab: int
    taps: Taps


def schedule(problem: Problem, gpu: Gpu, tile: Any = None, length: Any = None) -> Schedule:
    require_dense(problem)
    layout = layout_of(problem)
    if (
        max(layout.taps) > _WIDEST
        or layout.taps[2] > _DEEPEST
        or math.prod(layout.taps) > _MOST_TAPS
    ):
        raise Unsuitable(
            f"it unrolls kernels of up to {_MOST_TAPS} taps: {_WIDEST} along an axis, "
            f"and {_DEEPEST} along the first of three"
        )
    if problem.form == "separable" and max(layout.taps) > _WIDEST_BLUR:
        raise Unsuitable(f"a Gaussian of over {_WIDEST_BLUR} taps would compile for each radius")
    plan = functools.partial(_plan, problem, gpu, length)
    only = tiles.cheapest(plan, layout, _blocks(layout), tile)
    return tiles.schedule_of(only, **({"length": only.tile[2]} if layout.taps[2] > 1 else {}))


def _blocks(layout: Layout) -> list[Block]:
    return _DEEP if layout.taps[2] > 1 else _FLAT


def _plan(problem: Problem, gpu: Gpu, length: Any, layout: Layout, block: Block) -> Pass:
    taps_x, taps_y, taps_z = layout.taps
    stage = (block.width + layout.reach(taps_x)) * (block.height + taps_y - 1)
    resident = tiles.resident_blocks(gpu, block, block.stages * stage * layout.cell_bytes)
    reads = (1 + (taps_y - 1) / block.rows) * (1 if layout.aligned else taps_x)
    per_output = math.prod(layout.taps) * costs.per_tap(problem, gpu) + reads
    per_output += costs.per_store(problem, layout.aligned)
    per_plane = block.width * block.height * per_output + 60 * block.threads
    per_plane += stage * costs.per_load(problem, layout.aligned)

    def seconds(slab: int) -> float:
        planes = slab + taps_z - 1
        blocks = tiles.count_blocks(layout, (block.width, block.height, slab))
        work = {"instructions": planes * per_plane, "loads": planes * stage}
        return costs.seconds(problem, gpu, blocks=blocks, resident=resident, steps=planes, **work)

    slab = min(tiles.march_lengths(layout.outputs[2], 1, length), key=seconds)
    tile = block.width, block.height, slab
    launch = tiles.launch_of(
        *("register_tile", problem, gpu, layout, block, tiles.count_blocks(layout, tile)),
        shared_cells=block.stages * stage,
        taps=math.prod(layout.taps),
        TAPS_X=taps_x,
        TAPS_Y=taps_y,
        TAPS_Z=taps_z,
        SKEW=layout.skew,
        TILE_WIDTH=block.width,
        ROWS=block.rows,
        COLS=block.cols,
        STAGES=block.stages,
        DIRECT=layout.aligned and taps_z == 1,
    )
    return Pass(
        problem, layout, block, tile, launch, seconds(slab), lambda f, t: Params(f, slab, t)
    )


def _variants(problem: Problem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    return tiles.variants(schedule, problem, gpu, [*_FLAT, *_DEEP], cell_bytes(problem))


METHOD = Method("register_tile", "cuda", schedule, recording.build, _variants)
