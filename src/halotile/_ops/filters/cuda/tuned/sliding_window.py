"""Dense kernels of any size, a row of taps at a time."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from halotile._core.integers import ceil_div, even_part, round_up
from halotile._core.plan import Method, Schedule, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._ops.filters.cuda.structs import Taps
from halotile._ops.filters.cuda.tuned import costs, recording, tiles
from halotile._ops.filters.cuda.tuned.layout import Layout, cell_bytes, layout_of, wide_axes
from halotile._ops.filters.cuda.tuned.recording import Filter
from halotile._ops.filters.cuda.tuned.tiles import Block, Pass
from halotile._ops.filters.problem import Problem
from halotile._ops.filters.weights import require_dense

# A thread's outputs are one row of five vectors. The second is for narrow arrays, and the third
# for signals, which have one row.
_BLOCKS = [
    Block(128, 160, 1, 20, 96),
    Block(128, 40, 1, 20, 96),
    Block(128, 2560, 1, 20, 96),
]
_NARROW_TILES = 3  # in a row of fewer of the first, the last may waste much
_CHUNK_VECTORS, _CHUNK_ROWS = 32, 24  # of halo


class Params(NamedTuple):
    filter: Filter
    chunk_x: int
    chunk_y: int
    skew: int
    pitch: int
    taps: Taps


def schedule(problem: Problem, gpu: Gpu, tile: Any = None) -> Schedule:
    require_dense(problem)
    if len(wide_axes(problem)) > 1:
        if problem.form == "separable":
            raise Unsuitable("it takes a Gaussian along one axis only, since others separate it")
        problem = problem.tap_by_tap
    plan = functools.partial(_plan, problem, gpu)
    layout, (usual, _, signal) = layout_of(problem), _BLOCKS
    is_narrow = layout.outputs[0] < _NARROW_TILES * usual.for_cells(layout.cell_bytes).width
    blocks = _BLOCKS if tile or is_narrow else [usual, signal]
    return tiles.schedule_of(tiles.cheapest(plan, layout, blocks, tile))


def _plan(problem: Problem, gpu: Gpu, layout: Layout, block: Block) -> Pass:
    taps_x, taps_y, taps_z = layout.taps
    room = max(_CHUNK_VECTORS * layout.vector, block.width // 2) // layout.channels
    chunk_x = taps_x if taps_x <= room else round_up(even_part(taps_x, room), layout.vector)
    chunk_y = even_part(taps_y, _CHUNK_ROWS if block.height > 1 else 1)
    pitch = block.width + layout.reach(chunk_x)
    stage = pitch * (block.height + chunk_y - 1)
    chunks = ceil_div(taps_x, chunk_x) * ceil_div(taps_y, chunk_y) * taps_z

    per_row = chunk_x * (block.cols * costs.per_tap(problem, gpu) + 3 + layout.channels / 4) + 20
    per_thread = chunks * (chunk_y * per_row + 60)
    per_thread += block.cols * (
        costs.per_store(problem, layout.aligned) + (2 if layout.aligned else 3)
    )
    per_load = costs.per_load(layout)
    tile = block.width, block.height, 1
    blocks = tiles.count_blocks(layout, tile)
    work = costs.Work(
        *(blocks, block.threads, tiles.resident_blocks(gpu, layout, block, stage)),
        instructions=block.threads * per_thread + chunks * stage * per_load,
        loads=chunks * stage,
        steps=chunks,
        filled=layout.filled(block.width, block.height),
    )
    seconds = costs.seconds(problem, gpu, layout, work)
    launch = tiles.launch_of(
        *("sliding_window", problem, gpu, layout, block, blocks),
        shared_cells=stage,
        taps=math.prod(layout.taps),
        SPAN=block.cols,
        THREADS_X=block.width // block.cols,
    )
    numbers = chunk_x, chunk_y, layout.skew, pitch
    return Pass(problem, layout, block, tile, launch, seconds, lambda f, t: Params(f, *numbers, t))


def _variants(problem: Problem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    return tiles.variants(schedule, problem, gpu, _BLOCKS, cell_bytes(problem))


METHOD = Method("sliding_window", "cuda", schedule, recording.build, _variants)
