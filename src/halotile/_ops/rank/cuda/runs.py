"""`runs`: minimum and maximum, by a chain of tables in shared memory."""

import math
from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Kernel
from halotile._cuda.views import View
from halotile._ops.gpu.recorder import Recorder
from halotile._ops.rank.cuda import cells, patch
from halotile._ops.rank.layout import layout_of
from halotile._ops.rank.problem import RankProblem
from halotile._ops.rank.runs import facts, loads_of, tables_of

_MOST_TABLES, _MOST_SHIFTS = 48, 1400  # as in runs.cu
_PER_LOAD = 4  # shared memory serves a warp in the time of so many instructions


class Table(NamedTuple):
    words: int
    parts: np.uint16
    taken: np.uint16


class Params(NamedTuple):
    tiles: patch.Tiles
    table_count: int
    tables: tuple[Table, ...]
    shifts: Array


def schedule(problem: RankProblem, gpu: Gpu, block: Any = None, outputs: Any = None) -> Schedule:
    if not problem.is_extreme:
        raise Unsuitable("it finds only a minimum or a maximum")
    tables = tables_of(problem, layout_of(problem))
    if len(tables) > _MOST_TABLES or sum(len(t.parts + t.taken) for t in tables) > _MOST_SHIFTS:
        raise Unsuitable("the footprint has too many runs for a kernel's parameters")

    def kernel(tiling: patch.PatchTiling) -> Kernel:
        is_maximum = problem.statistic == "maximum"
        return cells.kernel_for(problem, "runs", IS_MAXIMUM=is_maximum, OUTPUTS=tiling.outputs)

    per_word, per_output = loads_of(tables)
    work = patch.Work(min(len(tables), 2), _PER_LOAD * per_word, _PER_LOAD * per_output)
    return patch.schedule(problem, gpu, work, kernel, block, outputs)


def build(plan: Plan) -> Any:
    problem, tiling = plan.problem, plan.schedule.tiling
    chain = tables_of(problem, tiling.layout)
    tables = [Table(0, np.uint16(0), np.uint16(0))] * _MOST_TABLES
    for n, ((z, y, x), parts, taken) in enumerate(chain):
        words = math.prod(tiling.patch) - tiling.shift((z - 1, y - 1, x - 1))
        tables[n] = Table(words, np.uint16(len(parts)), np.uint16(len(taken)))
    used = [tiling.shift(each) for table in chain for each in table.parts + table.taken]
    shifts = np.array(used + [0] * (_MOST_SHIFTS - len(used)), np.uint16)

    def record(call: Recorder, x: View, fill: int, out: View) -> None:
        tiles = tiling.params(cells.arrays_of(call, problem, tiling.layout, x, fill, out))
        call.launch(plan.schedule.launches[0], Params(tiles, len(chain), tuple(tables), shifts))

    return record


METHOD = Method("runs", "cuda", schedule, build, patch.variants, facts=facts)
