"""Separable filters of two axes in one pass, marching down strips."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arguments
from halotile._core.elements import Array
from halotile._core.integers import ceil_div, round_up
from halotile._core.plan import Method, Schedule, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._ops.filters.cuda.structs import Taps
from halotile._ops.filters.cuda.tuned import costs, recording, tiles
from halotile._ops.filters.cuda.tuned.layout import Layout, cell_bytes, layout_of
from halotile._ops.filters.cuda.tuned.recording import Filter
from halotile._ops.filters.cuda.tuned.tiles import Block, Pass
from halotile._ops.filters.problem import Problem

_BLOCKS = [Block(128, 128, 8, 4, 96, span=32), Block(128, 32, 8, 2, 80, span=16)]
_START = 300  # instructions with which a thread starts on a strip
_NARROW_BYTES = 256  # in a row, for the second


class Params(NamedTuple):
    filter: Filter
    strip: int
    ring_rows: int
    skew: int
    pitch: int
    taps: Taps


def schedule(problem: Problem, gpu: Gpu, tile: Any = None, length: Any = None) -> Schedule:
    layout = layout_of(problem)
    if not problem.is_separable or layout.z.factor is not None:
        raise Unsuitable("it takes separable kernels along the last two axes before any channels")
    # The width alone decides, so that a new sigma runs the kernel that is already loaded.
    is_narrow = layout.outputs[0] * layout.cell_bytes <= _NARROW_BYTES
    blocks = _BLOCKS if tile else [_BLOCKS[is_narrow]]
    only = tiles.cheapest(functools.partial(_plan, problem, gpu, length), layout, blocks, tile)
    return tiles.schedule_of(only)


def _plan(problem: Problem, gpu: Gpu, length: Any, layout: Layout, block: Block) -> Pass:
    (taps_x, taps_y, _), step = layout.taps, block.height
    row = block.width + layout.reach(taps_x)
    pitch, ring_rows = layout.odd_pitch(row), round_up(step + taps_y - 1, block.rows)
    shared_cells = step * pitch + ring_rows * layout.odd_pitch(block.width)
    resident = tiles.resident_blocks(gpu, layout, block, shared_cells)

    per_tap, outputs = costs.per_tap(problem, gpu), block.rows * block.cols
    along_x = taps_x * (per_tap + (3 + layout.channels / 4) / block.span) + 2
    along_y = taps_y * (per_tap + (4 if layout.aligned else 3 + block.cols) / outputs) + 3
    per_input_row = block.width * along_x + row * costs.per_load(layout)
    per_output_row = block.width * (along_y + costs.per_store(problem, layout.aligned))

    lead = round_up(taps_y - 1, block.rows)

    def seconds(strip: int) -> float:
        rows = strip + lead
        work = costs.Work(
            *(tiles.count_blocks(layout, (block.width, strip, 1)), block.threads, resident),
            instructions=rows * per_input_row + strip * per_output_row + block.threads * _START,
            loads=(strip + taps_y - 1) * row,
            steps=rows // step,
            filled=layout.filled(block.width, strip),
        )
        return costs.seconds(problem, gpu, layout, work)

    strip = min(_lengths(layout.outputs[1], step, lead, length), key=seconds)
    tile = block.width, strip, 1
    launch = tiles.launch_of(
        *("strips", problem, gpu, layout, block, tiles.count_blocks(layout, tile)),
        shared_cells=shared_cells,
        taps=taps_x + taps_y,
        TILE_WIDTH=block.width,
        ROWS=block.rows,
        COLS=block.cols,
        SPAN=block.span,
    )
    numbers = strip, ring_rows, layout.skew, pitch
    return Pass(
        *(problem, layout, block, tile, launch, seconds(strip)),
        params=lambda f, t: Params(f, *numbers, t),
        arrange=_arrange,
        length=strip,
    )


def _lengths(outputs: int, step: int, lead: int, length: Any) -> list[int]:
    """Of the strips that are worth costing. With the `lead` rows above, each is whole steps."""
    if length is None:
        wanted = [ceil_div(outputs, parts) for parts in range(1, 17)]
        wanted += [min(steps * step - lead % step, outputs) for steps in (1, 2, 3, 4, 5, 6, 8, 12)]
    else:
        wanted = [min(arguments.integer(length, "length", 1), outputs)]
    return sorted({round_up(each + lead, step) - lead for each in wanted})


def _arrange(x: Array, y: Array, z: Array) -> Array:
    return np.concatenate([y, x])


def _variants(problem: Problem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    return tiles.variants(schedule, problem, gpu, _BLOCKS, cell_bytes(problem))


METHOD = Method("strips", "cuda", schedule, recording.build, _variants)
