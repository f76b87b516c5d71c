"""Running a filter's passes, and the three strategies as entries in the list of algorithms."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Array, cast, uint8
from halotile._core.integers import power_above
from halotile._core.plan import Method, Plan
from halotile._cuda.launch import in_three
from halotile._cuda.views import View
from halotile._ops.filters.cuda import plans
from halotile._ops.filters.cuda.axes import OUTER_AXES, UNUSED
from halotile._ops.filters.cuda.plans import Pass
from halotile._ops.filters.cuda.structs import Boundary, Taps, boundary_of, placed
from halotile._ops.filters.problem import Problem
from halotile._ops.filters.weights import Weights
from halotile._ops.gpu.recorder import Recorder


class AxisParams(NamedTuple):
    size: np.int64
    outputs: np.int64
    in_stride: np.int64
    out_stride: np.int64
    taps: int
    before: int
    tile: int
    boundary: Boundary


class Params(NamedTuple):
    source: View
    target: View
    outside_value: np.generic
    outside_weight: np.generic
    divisor: np.generic
    x: AxisParams
    y: AxisParams
    z: AxisParams
    outers: Array
    first_y: np.int64
    first_z: np.int64
    weights: Taps


def build(plan: Plan) -> Any:
    problem: Problem = plan.problem.tap_by_tap
    passes: tuple[Pass, ...] = plan.schedule.tiling.passes

    def record(call: Recorder, x: View, weights: Weights, out: View) -> None:
        size = math.prod(problem.shape) * plans.cell_bytes(problem)
        between = [call.scratch((size,), uint8) for _ in passes[1:]]
        arrays = [call.dense(x, problem.x.native), *between, call.result(out)]
        masks = _masks(problem, passes, weights)
        for n, (each, (taps, outside)) in enumerate(zip(passes, masks, strict=True)):
            values = *arrays[n : n + 2], *outside, *_geometry(each)
            for launch in each.launches:
                reading, mask = placed(call, launch, taps, problem.sums)
                call.launch(reading, Params._make((*values, *map(np.int64, launch.first), mask)))

    return record


def _masks(
    problem: Problem, passes: tuple[Pass, ...], weights: Weights
) -> Iterator[tuple[Any, Array]]:
    """Each pass's taps, and (value of a cell beyond the array, its weight, the divisor)."""
    constant = problem.spans[0].boundary == "constant"
    outside = np.array([weights.cval, 1.0] if constant else [0.0, 0.0])
    total = 1.0
    for each in passes:
        taps = weights.dense if problem.form == "dense" else weights.factors[each.filtered[0]]
        if problem.form == "box":  # a power of two is exact, and keeps the sum from overflowing
            taps = np.full(len(taps), 1 / power_above(len(taps)))
        with np.errstate(all="ignore"):
            gain = 1.0 if problem.form == "dense" else float(taps.sum())  # a dense one has one pass
            total *= gain
            divisor = total if problem.form == "box" else 1.0
            if problem.skips:  # the weights that were used bear a box's scale already
                divisor = weights.total
            values = cast(np.array([*outside, divisor]), problem.sums)
            outside = outside * gain  # what this pass makes of cells beyond the next's axis
        yield taps, values


def _geometry(each: Pass) -> list[Any]:
    tiled, outer = (*each.axes.tiled, UNUSED, UNUSED), (*each.axes.outer, *[UNUSED] * OUTER_AXES)
    axes = [
        AxisParams._make(
            (
                *map(np.int64, (span.size, span.outputs, *strides)),
                span.taps,
                span.before,
                tile,
                boundary_of(span, np.int64),
            )
        )
        for (_, span, *strides), tile in zip(tiled, in_three(each.tiles.output_tile), strict=False)
    ]
    outers = [(span.size, *strides) for _, span, *strides in outer[:OUTER_AXES]]
    return [*axes, np.array(outers, np.int64)]


METHODS = [
    Method(each.__name__, "cuda", each, build, functools.partial(plans.blocks, name=each.__name__))
    for each in (plans.output_tile, plans.input_tile, plans.core_tile)
]
