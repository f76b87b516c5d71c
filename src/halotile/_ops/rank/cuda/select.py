"""The host's side of select.cuh."""

import math
from typing import NamedTuple, get_args

from halotile._ops.rank.problem import RankProblem, Statistic


class Wanted(NamedTuple):
    statistic: int
    rank: int
    omits_nan: int


def wanted(problem: RankProblem) -> Wanted:
    return Wanted(get_args(Statistic).index(problem.statistic), problem.rank, int(problem.omit_nan))


def readings(problem: RankProblem) -> float:
    """Of a window, by the slowest thread of a warp."""
    return 1 if problem.is_extreme else 4 + math.log2(problem.cells)
