"""Separable filters of three axes in one pass, marching through slabs."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import round_up
from halotile._core.plan import Method, Schedule, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._ops.filters.cuda.structs import Taps
from halotile._ops.filters.cuda.tuned import costs, march, recording, tiles
from halotile._ops.filters.cuda.tuned.layout import Layout, cell_bytes, layout_of
from halotile._ops.filters.cuda.tuned.recording import Filter
from halotile._ops.filters.cuda.tuned.tiles import Block, Pass
from halotile._ops.filters.problem import Problem

# By the most taps along an axis. A thread holds one sum fewer than that for each of its outputs.
_BLOCKS = {
    most: [Block(threads, width, 4, 2, registers, span=16, stages=3) for threads, width in shapes]
    for most, registers, shapes in (
        (5, 80, [(256, 64)]),
        (9, 128, [(256, 64), (192, 64)]),
        (13, 168, [(384, 64), (384, 48), (192, 64)]),
        (17, 255, [(256, 64)]),
    )
}


class Params(NamedTuple):
    filter: Filter
    march: march.March
    skew: int
    taps: Taps


def schedule(problem: Problem, gpu: Gpu, tile: Any = None, length: Any = 0) -> Schedule:
    layout = layout_of(problem)
    if not problem.is_separable or layout.z.factor is None or max(layout.taps) > max(_BLOCKS):
        raise Unsuitable(
            f"it takes separable kernels of three axes, with up to {max(_BLOCKS)} taps"
        )
    plan = functools.partial(_plan, problem, gpu, length)
    only = tiles.cheapest(plan, layout, _BLOCKS[_class_of(max(layout.taps))], tile)
    return tiles.schedule_of(only)


def _class_of(taps: int) -> int:
    return min(most for most in _BLOCKS if most >= taps)


def _plan(problem: Problem, gpu: Gpu, length: Any, layout: Layout, block: Block) -> Pass:
    layout, ghosts = march.with_ghosts(layout, block.width)
    taps_x, taps_y, taps_z = layout.taps
    is_exact = taps_x == taps_y == taps_z == 2 * layout.x.span.before + 1
    most = taps_x if is_exact else _class_of(max(layout.taps))
    skew = layout.skew if is_exact or not layout.aligned else layout.vector - 1
    pitch = layout.odd_pitch(block.width + (skew + most - 1) * layout.channels)
    shared_cells = block.stages * pitch * (block.height + most - 1)
    shared_cells += 2 * layout.odd_pitch(block.width) * round_up(block.height + most - 1, 8)

    rows, outputs = block.height + taps_y - 1, block.rows * block.cols
    stage = rows * (block.width + layout.reach(taps_x))
    per_tap = costs.per_tap(problem, gpu) + (0 if is_exact else 2 / outputs)
    reads = (1 + (taps_y - 1) / block.rows) / (block.cols if layout.aligned else 1)
    per_output = (taps_y + taps_z) * per_tap + reads + costs.per_store(problem, layout.aligned)
    per_plane = block.width * (rows * (taps_x * per_tap + 1) + block.height * per_output)
    per_plane += stage * costs.per_load(layout) + 60 * block.threads

    seconds, deal = march.cheapest_deal(
        *(problem, gpu, layout, block, length),
        shared_cells=shared_cells,
        instructions=per_plane,
        loads=stage,
    )
    tile = block.width, block.height, deal.slab
    launch = tiles.launch_of(
        *("slabs", problem, gpu, layout, block, deal.blocks),
        shared_cells=shared_cells,
        taps=3 * most,
        TAPS=most,
        EXACT=is_exact,
        SKEW=skew,
        TILE_WIDTH=block.width,
        ROWS=block.rows,
        COLS=block.cols,
        SPAN=block.span,
        STAGES=block.stages,
        GHOSTS=ghosts,
    )
    return Pass(
        *(problem, layout, block, tile, launch, seconds),
        params=lambda f, t: Params(f, deal.struct(), layout.skew, t),
        arrange=functools.partial(_arrange, most),
        counted=(block.width, block.height, deal.depth),
        length=deal.length,
    )


def _arrange(most: int, x: Array, y: Array, z: Array) -> Array:
    taps = np.zeros((3, most))
    taps[0, -len(z) :], taps[1, : len(y)], taps[2, : len(x)] = z, y, x
    return taps.ravel()


def _variants(problem: Problem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    blocks = _BLOCKS[_class_of(min(max(problem.taps), max(_BLOCKS)))]
    return tiles.variants(schedule, problem, gpu, blocks, cell_bytes(problem))


METHOD = Method("slabs", "cuda", schedule, recording.build, _variants)
