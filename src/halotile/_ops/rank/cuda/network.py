"""`network`: any rank of a small window, by sorting networks in registers."""

import math
from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._cuda.views import View
from halotile._ops.gpu.recorder import Recorder
from halotile._ops.rank.cuda import cells, patch
from halotile._ops.rank.layout import Three, cells_of, layout_of
from halotile._ops.rank.problem import RankProblem

_MOST_REGISTERS = 128  # for a window's keys


class Params(NamedTuple):
    tiles: patch.Tiles
    shifts: Array


def _pair(problem: RankProblem) -> tuple[list[Three], list[Three], list[Three]]:
    """The cells that two neighbouring windows share, and those of each alone."""
    first = set(cells_of(problem, layout_of(problem)))
    second = {(z + 1, y, x) for z, y, x in first}
    return sorted(first & second), sorted(first - second), sorted(second - first)


def _instructions(count: int) -> float:
    """To load and sort so many words. A comparison takes two turns of the scheduler."""
    return count * (4 + 0.8 * math.log2(max(count, 1)) ** 2)


def schedule(problem: RankProblem, gpu: Gpu, block: Any = None, outputs: Any = None) -> Schedule:
    if problem.is_extreme:
        raise Unsuitable("a minimum or a maximum needs no sorting")
    if problem.skips:
        raise Unsuitable("its rank is fixed, so it cannot skip cells")
    if problem.cells > (most := _MOST_REGISTERS * 4 // max(problem.x.size, 4)):
        raise Unsuitable(f"it takes windows of up to {most} cells of {problem.x}")
    shared, own, _ = map(len, _pair(problem))
    kernel = cells.kernel_for(problem, "network", SHARED=shared, OWN=own, RANK=problem.rank)
    work = patch.Work(1, 0, _instructions(shared) / 2 + _instructions(own) + 4 * own)
    return patch.schedule(problem, gpu, work, lambda tiling: kernel, block, outputs)


def build(plan: Plan) -> Any:
    problem, tiling = plan.problem, plan.schedule.tiling
    shifts = np.array([tiling.shift(cell) for part in _pair(problem) for cell in part], np.int32)

    def record(call: Recorder, x: View, fill: int, out: View) -> None:
        tiles = tiling.params(cells.arrays_of(call, problem, tiling.layout, x, fill, out))
        call.launch(plan.schedule.launches[0], Params(tiles, shifts))

    return record


METHOD = Method("network", "cuda", schedule, build, patch.variants)
