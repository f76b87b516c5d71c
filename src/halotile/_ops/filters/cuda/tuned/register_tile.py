"""Small dense kernels, unrolled over a tile of sums in each thread's registers."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from halotile._core.plan import Method, Schedule, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._ops.filters.cuda.structs import Taps
from halotile._ops.filters.cuda.tuned import costs, march, recording, tiles
from halotile._ops.filters.cuda.tuned.layout import Layout, cell_bytes, layout_of
from halotile._ops.filters.cuda.tuned.recording import Filter
from halotile._ops.filters.cuda.tuned.tiles import Block, Pass
from halotile._ops.filters.problem import Problem
from halotile._ops.filters.weights import require_dense

_WIDEST, _DEEPEST, _MOST_TAPS = 7, 3, 49  # each shape of kernel is compiled
_WIDEST_BLUR = 3
_FLAT = [Block(128, 128, 4, 4, 64), Block(128, 128, 8, 4, 80), Block(128, 32, 4, 2, 64)]
_DEEP = [Block(256, 128, 2, 4, 80, stages=3), Block(256, 64, 4, 2, 80, stages=3)]


class Params(NamedTuple):
    filter: Filter
    march: march.March
    taps: Taps


def schedule(problem: Problem, gpu: Gpu, tile: Any = None, length: Any = 0) -> Schedule:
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
    return tiles.schedule_of(tiles.cheapest(plan, layout, _blocks(layout), tile))


def _blocks(layout: Layout) -> list[Block]:
    """Rows that are read where they lie, in vectors, want many threads. Others want many rows."""
    if layout.taps[2] > 1:
        return _DEEP
    short, tall, narrow = _FLAT
    return (
        [short, tall, narrow] if layout.aligned and not layout.converts else [tall, short, narrow]
    )


def _plan(problem: Problem, gpu: Gpu, length: Any, layout: Layout, block: Block) -> Pass:
    (taps_x, taps_y, taps_z), ghosts = layout.taps, 1
    if taps_z > 1:
        layout, ghosts = march.with_ghosts(layout, block.width)
    stage = (block.width + layout.reach(taps_x)) * (block.height + taps_y - 1)
    reads = (1 + (taps_y - 1) / block.rows) * taps_x / (block.cols if layout.aligned else 1)
    per_output = math.prod(layout.taps) * costs.per_tap(problem, gpu) + reads
    per_output += costs.per_store(problem, layout.aligned)
    per_plane = block.width * block.height * per_output + 60 * block.threads
    per_plane += stage * costs.per_load(layout)
    work: dict[str, Any] = {"instructions": per_plane, "loads": stage}
    if taps_z > 1:
        seconds, deal = march.cheapest_deal(
            problem, gpu, layout, block, length, shared_cells=block.stages * stage, **work
        )
    else:
        deal = march.Deal(tiles.count_blocks(layout, (block.width, block.height, 1)), 1, 1, 1)
        resident = tiles.resident_blocks(gpu, layout, block, stage)
        if layout.aligned:  # inner tiles are read with no barrier, and their halos are hits in L1
            work = {"instructions": per_plane - stage, "loads": block.width * block.height}
        filled = layout.filled(block.width, block.height)
        flat = costs.Work(deal.blocks, block.threads, resident, filled=filled, **work)
        seconds = costs.seconds(problem, gpu, layout, flat)
    launch = tiles.launch_of(
        *("register_tile", problem, gpu, layout, block, deal.blocks),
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
        GHOSTS=ghosts,
    )
    return Pass(
        *(problem, layout, block, (block.width, block.height, deal.slab), launch, seconds),
        params=lambda f, t: Params(f, deal.struct(), t),
        counted=(block.width, block.height, deal.depth),
        length=deal.length if taps_z > 1 else None,
    )


def _variants(problem: Problem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    return tiles.variants(schedule, problem, gpu, [*_FLAT, *_DEEP], cell_bytes(problem))


METHOD = Method("register_tile", "cuda", schedule, recording.build, _variants)
