"""`direct`, which takes every problem: each thread reads its own window from global memory."""

import math
from typing import Any, NamedTuple

import numpy as np

from halotile._core.integers import ceil_div
from halotile._core.plan import Method, Plan, Schedule
from halotile._cuda import launch
from halotile._cuda.gpu import SECTOR, WARP, Gpu
from halotile._cuda.views import View
from halotile._ops.gpu.recorder import Recorder
from halotile._ops.rank.cuda import cells, select
from halotile._ops.rank.cuda.cells import THREADS
from halotile._ops.rank.layout import Layout, layout_of, window_of
from halotile._ops.rank.problem import RankProblem
from halotile._ops.rank.runs import runs_of


class Params(NamedTuple):
    arrays: cells.Arrays
    runs: View
    outputs: np.int64
    run_count: int
    skips_outside: int
    wanted: select.Wanted


class ThreadTiling(NamedTuple):
    tile: tuple[int, ...]
    layout: Layout


def schedule(problem: RankProblem, gpu: Gpu) -> Schedule:
    layout, outputs = layout_of(problem), math.prod(problem.shape)
    cells.check_batch(layout)
    grid = ceil_div(outputs, THREADS), 1, 1
    launches = launch.cover(gpu, cells.kernel_for(problem, "direct"), grid, (THREADS, 1, 1))
    lines = math.prod(span.taps for span in layout.spans[:2])
    reads = min(problem.cells, lines * layout.spans[2].taps)
    instructions = 400 + select.readings(problem) * (25 * reads + 100 * lines)
    seconds = gpu.seconds(outputs / WARP * instructions, problem.bytes / SECTOR, grid[0])
    tile = layout.along_axes((1, 1, ceil_div(THREADS, layout.channels)), problem.shape)
    return Schedule({}, seconds, 0, ThreadTiling(tile, layout), launches)


def build(plan: Plan) -> Any:
    problem, layout = plan.problem, plan.schedule.tiling.layout
    runs = runs_of(window_of(problem, layout)).astype(np.int32)
    outputs = np.int64(math.prod(problem.shape))
    rules = int(problem.boundary == "renormalize"), select.wanted(problem)

    def record(call: Recorder, x: View, fill: int, out: View) -> None:
        arrays = cells.arrays_of(call, problem, layout, x, fill, out)
        params = Params(arrays, call.constant(runs), outputs, len(runs), *rules)
        call.launch(plan.schedule.launches[0], params)

    return record


METHOD = Method("direct", "cuda", schedule, build)
