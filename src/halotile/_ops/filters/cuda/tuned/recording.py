"""A plan's passes as launches, with the structs of filter.cuh."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Array, cast, uint8
from halotile._core.integers import power_above
from halotile._core.plan import Plan
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.views import View, dense_strides
from halotile._ops.filters.cuda.structs import Boundary, boundary_of, placed
from halotile._ops.filters.cuda.tuned import scales
from halotile._ops.filters.cuda.tuned.layout import Line, wide_axes
from halotile._ops.filters.cuda.tuned.tiles import Pass, renormalizes
from halotile._ops.filters.problem import Problem
from halotile._ops.filters.weights import Weights
from halotile._ops.gpu.recorder import Recorder


class Axis(NamedTuple):
    in_stride: np.int64
    out_stride: np.int64
    size: int
    outputs: int
    taps: int
    before: int
    boundary: Boundary
    tiles: Divisor


class Batch(NamedTuple):
    in_stride: np.int64
    out_stride: np.int64
    size: Divisor


class Filter(NamedTuple):
    source: View
    target: View
    x: Axis
    y: Axis
    z: Axis
    batch: tuple[Batch, ...]
    outside_value: np.floating[Any]
    outside_weight: np.floating[Any]
    divisor: np.floating[Any]
    reciprocal: np.floating[Any]
    scales: int


def build(plan: Plan) -> Callable[[Recorder, View, Weights, View], None]:
    problem: Problem = plan.problem
    passes: tuple[Pass, ...] = plan.schedule.tiling.passes

    def record(call: Recorder, x: View, weights: Weights, out: View) -> None:
        source = x if passes[0].layout.can_address(x) else call.dense(x, problem.x.native)
        target = call.result(out, any_strides=passes[-1].layout.can_address(out))
        assert passes[-1].layout.can_address(target)
        arrays = [source, *(_scratch(call, each.problem) for each in passes[1:]), target]
        with np.errstate(all="ignore"):
            _record_passes(call, problem, passes, arrays, weights)

    return record


def _scratch(call: Recorder, part: Problem) -> View:
    """For the input of a later pass. A cell with its weight is held as the widest float."""
    size = part.x.size
    memory = call.scratch((math.prod(part.shape) * size,), uint8)
    strides = tuple(stride * size for stride in dense_strides(part.shape))
    return View(memory.buffer, 0, part.shape, strides, np.dtype(f"V{size}"))


def _record_passes(
    call: Recorder, problem: Problem, passes: Sequence[Pass], arrays: list[View], weights: Weights
) -> None:
    is_constant = any(span.boundary == "constant" for span in problem.spans)
    outside = np.array([weights.cval, 1.0] if is_constant else [0.0, 0.0])
    factors, total = _factors(problem, weights), 1.0
    for each, source, target in zip(passes, arrays, arrays[1:], strict=False):
        if each.layout.aligned and not all(map(each.layout.is_aligned, (source, target))):
            assert each.unaligned
            each = each.unaligned()
        taps, edges, weight = _taps(each, weights, factors)
        scale = total = total * weight  # a box is divided by it, once
        if problem.omit_nan:  # the weights that were used bear a box's scale already
            scale = weights.total
        elif problem.skips and not 0 < abs(weights.total) < math.inf:
            taps = taps * math.nan  # no output has any weight to scale by
        values = cast(np.array([*outside, scale, np.divide(1, scale)]), each.problem.sums)
        outside = outside * weight  # what this pass makes of the cells beyond a later one's axis
        axes = _axes(each, source, target)
        common = Filter(source, target, *axes, *values, taps.size)  # type: ignore[call-arg]
        taps = np.concatenate([taps, edges]) if edges.size else taps
        launch, inlined = placed(call, each.launch, taps, each.problem.sums)
        call.launch(launch, each.params(common, inlined))


def _factors(problem: Problem, weights: Weights) -> dict[int, Array]:
    """By the array's axes. Those of one tap, which no pass applies, go into the last."""
    if not problem.is_separable:
        return {}
    factors = list(weights.factors)
    if problem.form == "box":  # a power of two is exact, and keeps the sum from overflowing
        factors = [np.full(len(each), 1 / power_above(len(each))) for each in factors]
    wide = wide_axes(problem)
    lone = math.prod(float(each[0]) for i, each in enumerate(factors) if i not in wide)
    return {problem.axes[i]: factors[i] * (lone if i == wide[-1] else 1) for i in wide}


def _taps(each: Pass, weights: Weights, factors: dict[int, Array]) -> tuple[Any, Array, float]:
    """The taps of a pass, its scales for the edges, and the sum of its taps."""
    lines = each.layout.z, each.layout.y, each.layout.x
    spans, edges = [line.span for line in lines], np.empty(0)
    own = [np.ones(1) if n.factor is None or not factors else factors[n.members[0]] for n in lines]
    if each.arrange:
        if renormalizes(each.problem):
            edges = np.concatenate(
                [scales.scales_of(f, [s]) for f, s in zip(own, spans, strict=True)]
            )
        return each.arrange(*reversed(own)), edges, math.prod(float(f.sum()) for f in own)
    is_given = weights.form != "box" and len(factors) <= sum(n.factor is not None for n in lines)
    kernel = weights.dense if is_given else np.einsum("z,y,x->zyx", *own)
    if isinstance(kernel, View):  # it is on the GPU, and this is the only pass
        return kernel, edges, 1.0
    if renormalizes(each.problem):
        edges = scales.scales_of(kernel.reshape([span.taps for span in spans]), spans).ravel()
    return kernel.ravel(), edges, float(kernel.sum())


def _axes(each: Pass, source: View, target: View) -> tuple[Axis, Axis, Axis, tuple[Batch, ...]]:
    def strides(line: Line) -> tuple[np.int64, np.int64]:
        return np.int64(line.stride_in(source) or 0), np.int64(line.stride_in(target) or 0)

    def axis(line: Line, tiles: int) -> Axis:
        span = line.span
        sizes = span.size, span.outputs, span.taps, span.before
        return Axis(*strides(line), *sizes, boundary_of(span), divisor(tiles))

    layout = each.layout
    x, y, z = map(axis, (layout.x, layout.y, layout.z), layout.tiles(each.counted or each.tile))
    return x, y, z, tuple(Batch(*strides(line), divisor(line.span.size)) for line in layout.batch)
