"""`bisection`: any rank of a window that fits shared memory, by halving the range of its keys."""

from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._cuda.views import View
from halotile._ops.gpu.recorder import Recorder
from halotile._ops.rank.cuda import cells, patch, select
from halotile._ops.rank.layout import layout_of, window_of
from halotile._ops.rank.problem import RankProblem
from halotile._ops.rank.runs import runs_of

_MOST_RUNS = 800  # as in bisection.cu


class Params(NamedTuple):
    tiles: patch.Tiles
    wanted: select.Wanted
    run_count: int
    shifts: Array
    lengths: Array


def schedule(problem: RankProblem, gpu: Gpu, block: Any = None, outputs: Any = None) -> Schedule:
    if problem.is_extreme:
        raise Unsuitable("a minimum or a maximum needs no sorting")
    if problem.boundary == "renormalize":
        raise Unsuitable("a tile in shared memory does not tell which cells lie outside the array")
    runs = len(runs_of(window_of(problem, layout_of(problem))))
    if runs > _MOST_RUNS:
        raise Unsuitable("the footprint has too many runs for a kernel's parameters")
    kernel = cells.kernel_for(problem, "bisection")
    per_output = select.readings(problem) * (9 * problem.cells + 20 * runs)
    work = patch.Work(1, 0, per_output, can_pack=False)
    return patch.schedule(problem, gpu, work, lambda tiling: kernel, block, outputs)


def build(plan: Plan) -> Any:
    problem, tiling = plan.problem, plan.schedule.tiling
    runs = runs_of(window_of(problem, tiling.layout))
    shifts, lengths = np.zeros((2, _MOST_RUNS), np.uint16)
    shifts[: len(runs)], lengths[: len(runs)] = tiling.shift(runs.T[:3]), runs[:, 3]

    def record(call: Recorder, x: View, fill: int, out: View) -> None:
        tiles = tiling.params(cells.arrays_of(call, problem, tiling.layout, x, fill, out))
        params = Params(tiles, select.wanted(problem), len(runs), shifts, lengths)
        call.launch(plan.schedule.launches[0], params)

    return record


METHOD = Method("bisection", "cuda", schedule, build, patch.variants)
