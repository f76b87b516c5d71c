"""Filters along one axis that is not the innermost, straight from global memory."""

import functools
from typing import NamedTuple

from halotile._core.integers import ceil_div
from halotile._core.plan import Method, Schedule, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import MAX_GRID
from halotile._ops.filters.cuda.structs import Taps
from halotile._ops.filters.cuda.tuned import costs, recording, tiles
from halotile._ops.filters.cuda.tuned.layout import Layout, layout_of
from halotile._ops.filters.cuda.tuned.recording import Filter
from halotile._ops.filters.cuda.tuned.tiles import Block, Pass
from halotile._ops.filters.problem import Problem

_ALIGNED = Block(128, 512, 8, 4, 128)
_UNALIGNED = Block(128, 128, 16, 1, 80)
_FEW_ROWS = Block(128, 128, 4, 1, 40)
_SHORT_AXIS = 16


class Params(NamedTuple):
    filter: Filter
    threads: int
    taps: Taps


def schedule(problem: Problem, gpu: Gpu) -> Schedule:
    layout = layout_of(problem, interleaves=False)
    if layout.z.factor is not None or (not layout.x.members and layout.y.span.size > _SHORT_AXIS):
        raise Unsuitable(f"it filters one axis, and the innermost only up to {_SHORT_AXIS} cells")
    loose = functools.partial(_plan, problem, gpu, layout._replace(aligned=False))
    only = _plan(problem, gpu, layout)._replace(unaligned=loose)
    tile = layout.along_array(only.tile, problem.out_shape)
    return Schedule({}, only.seconds, 0, tiles.PassTiling(tile, (only,)), (only.launch,))


def _plan(problem: Problem, gpu: Gpu, layout: Layout) -> Pass:
    block = _FEW_ROWS if layout.outputs[1] <= _FEW_ROWS.rows else _UNALIGNED
    block = (_ALIGNED if layout.aligned else block).for_cells(layout.cell_bytes)
    taps, outputs, own = layout.taps[1], block.rows * block.cols, (block.cols, block.rows, 1)
    threads = tiles.count_blocks(layout, own)
    if threads > MAX_GRID[0] - block.threads:
        raise Unsuitable(f"it would take {threads:,} threads, and can number {MAX_GRID[0]:,}")
    blocks, rows = ceil_div(threads, block.threads), block.rows + taps - 1
    per_thread = taps * (outputs * costs.per_tap(problem, gpu) + 3) + 60
    per_thread += rows * (4 + 2 * block.cols * (problem.x.native != problem.sums))
    at_edges = min((taps - 1 + block.rows) / layout.outputs[1], 1)
    per_thread += rows * at_edges * (25 + outputs)
    per_thread += outputs * costs.per_store(problem, layout.aligned)
    work = costs.Work(
        *(blocks, block.threads, tiles.resident_blocks(gpu, layout, block, 0)),
        instructions=block.threads * per_thread,
        loads=block.width * rows,
        steps=ceil_div(rows, block.rows),
    )
    seconds = costs.seconds(problem, gpu, layout, work)
    launch = tiles.launch_of(
        "columns", problem, gpu, layout, block, blocks, 0, taps, ROWS=block.rows, COLS=block.cols
    )
    return Pass(
        *(problem, layout, block, (block.width, block.rows, 1), launch, seconds),
        params=lambda f, t: Params(f, threads, t),
        counted=own,
    )


METHOD = Method("columns", "cuda", schedule, recording.build)
