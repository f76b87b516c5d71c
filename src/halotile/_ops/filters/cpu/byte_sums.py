"""A small box of bytes, summed in 16 bits: the same result as in float32, from twice the lanes.

The passes only add. The store divides, and `rounding.mean` rounds a byte exactly.
"""

import dataclasses
import math
from collections.abc import Callable

from halotile._core.elements import Array, float32, uint8, uint16
from halotile._core.plan import Plan
from halotile._ops.filters.cpu.program import Runner
from halotile._ops.filters.problem import Problem
from halotile._ops.filters.weights import Weights

_MOST_TAPS = 256  # so many bytes add up to under 2¹⁶
_BYTES = frozenset(range(256))


def in_16_bits(problem: Problem) -> Problem:
    """`problem` with uint16 sums, if they give its result."""
    small_box = problem.form == "box" and 1 < math.prod(problem.taps) <= _MOST_TAPS
    of_bytes = (problem.x, problem.sums) == (uint8, float32) and not problem.skips
    return problem._replace(sums=uint16) if small_box and of_bytes else problem


def runner(plan: Plan, build: Callable[[Plan], Runner]) -> Runner:
    """`build(plan)`, with narrow sums in every call whose `cval` is a byte too."""
    wide, problem = build(plan), in_16_bits(plan.problem)
    if problem is plan.problem:
        return wide
    narrow = build(dataclasses.replace(plan, problem=problem))

    def run(x: Array, weights: Weights, out: Array) -> None:
        (narrow if weights.cval in _BYTES else wide)(x, weights, out)

    return run
