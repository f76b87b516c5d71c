"""`warp_per_row`: the lanes of a warp read one row together."""

from typing import Any

from halotile._core.integers import ceil_div, power_above, round_up
from halotile._core.plan import Method, Plan, Schedule
from halotile._cuda.gpu import WARP, Gpu
from halotile._ops.matvec.cuda import textbook
from halotile._ops.matvec.problem import MatvecProblem

_X_TILE = 2048  # as in warp_per_row.cu


def schedule(problem: MatvecProblem, gpu: Gpu, block: Any = None) -> Schedule:
    lanes = _lanes(problem)
    if block is None:  # eight warps share each staging of x, if there are rows for so many
        block = min(8 * WARP, round_up(max(problem.rows, 1) * lanes, WARP))
    staged = min(problem.cols, _X_TILE)
    shared = staged + staged * problem.sums.size // 128
    shape = textbook.Shape(1, lanes, _X_TILE, shared, along_rows=True, pack=_pack(problem))
    return textbook.schedule("warp_per_row", problem, gpu, textbook.threads_of(block, WARP), shape)


def build(plan: Plan) -> Any:
    return textbook.build(plan, _lanes(plan.problem))


def _lanes(problem: MatvecProblem) -> int:
    return min(WARP, power_above(ceil_div(problem.cols, _pack(problem))))


def _pack(problem: MatvecProblem) -> int:
    return min(16 // problem.matrix.size, 8)


METHOD = Method("warp_per_row", "cuda", schedule, build, textbook.variants)
