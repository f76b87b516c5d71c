"""Running a filter's passes, and the three strategies as entries in the list of algorithms."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Array, cast, int64, uint8
from halotile._core.integers import power_above, round_up
from halotile._core.plan import Method, Plan
from halotile._core.resident import DeviceArray
from halotile._cuda.launch import in_three
from halotile._ops.filters.cuda import plans
from halotile._ops.filters.cuda.axes import OUTER_AXES, UNUSED
from halotile._ops.filters.cuda.plans import Pass
from halotile._ops.filters.problem import Problem
from halotile._ops.filters.weights import Weights
from halotile._ops.transfers import Call, Operand, call_on


class _Mask(NamedTuple):
    """The values that one pass takes."""

    taps: DeviceArray
    outside: Array  # the value and the weight of a cell beyond the array, and the divisor


def build(plan: Plan) -> Any:
    problem: Problem = plan.problem
    passes: tuple[Pass, ...] = plan.schedule.tiling.passes
    geometries = [_geometry(each) for each in passes]
    ghosts: list[DeviceArray] = []
    orders = tuple(each.filtered for each in passes)
    key = plan.machine.device, problem.sums, problem.skips, problem.spans[0].boundary, orders

    def run(x: Operand, weights: Weights, out: Operand) -> None:
        with call_on(plan.machine, x, out) as call:
            if not ghosts:
                ghosts[:] = [call.dense(_ghosts(each), int64, keep=True) for each in passes]
            if key not in weights.packed:
                weights.packed[key] = list(_masks(call, problem, passes, weights))
            size = math.prod(problem.shape) * plans.cell_bytes(problem)
            between = [call.scratch((size,), uint8) for _ in passes[1:]]
            arrays = [call.dense(x, problem.x.native), *between, call.result(out)]
            for n, (each, mask) in enumerate(zip(passes, weights.packed[key], strict=True)):
                values = *arrays[n : n + 2], mask.taps, ghosts[n], *mask.outside, *geometries[n]
                for launch in each.launches:
                    call.launch(launch, *values, *map(np.int64, launch.first))

    return run


def _masks(
    call: Call, problem: Problem, passes: tuple[Pass, ...], weights: Weights
) -> Iterator[_Mask]:
    constant = problem.spans[0].boundary == "constant"
    outside = np.array([weights.cval, 1.0] if constant else [0.0, 0.0])
    total = 1.0
    for each in passes:
        taps = weights.dense if problem.form == "dense" else weights.factors[each.filtered[0]]
        if problem.form == "box":  # a power of two is exact, and keeps the sum from overflowing
            taps = np.full(len(taps), 1 / power_above(len(taps)))
        with np.errstate(all="ignore"):
            total *= float(taps.sum())
            divisor = total if problem.form == "box" else 1.0
            if problem.skips:  # the weights that were used bear a box's scale already
                divisor = weights.total
            values = cast(np.array([*outside, divisor]), problem.sums)
            outside = outside * taps.sum()  # what this pass makes of cells beyond the next's axis
        room = round_up(taps.size, 4)  # the last 16-byte load may pass the last tap
        yield _Mask(call.arranged(taps.ravel(), problem.sums, (1,), room, keep=True), values)


def _ghosts(each: Pass) -> Array:
    # The last entry is never read. It is there since no allocation can be empty.
    return np.concatenate([*(axis.span.ghosts() for axis in each.axes.tiled), [-1]])


def _geometry(each: Pass) -> list[np.generic]:
    """The axes, as stencil.cuh's parameters."""
    values: list[np.generic] = []
    tiled, outer = (*each.axes.tiled, UNUSED, UNUSED), (*each.axes.outer, *[UNUSED] * OUTER_AXES)
    for (_, span, *strides), tile in zip(tiled, in_three(each.tiles.output_tile), strict=False):
        values += map(np.int64, (span.size, span.outputs, *strides))
        values += map(np.int32, (span.taps, span.before, tile))
    for _, span, *strides in outer[:OUTER_AXES]:
        values += map(np.int64, (span.size, *strides))
    return values


METHODS = [
    Method(each.__name__, "cuda", each, build, functools.partial(plans.blocks, name=each.__name__))
    for each in (plans.output_tile, plans.input_tile, plans.core_tile)
]
