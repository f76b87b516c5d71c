"""Each algorithm for ordinary layers, as one for transposed layers: it runs their phases."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array
from halotile._core.plan import Algorithm, Method, Operation, Plan, Schedule, Unsuitable
from halotile._cuda.views import View, dense_strides
from halotile._ops.conv import phase_views
from halotile._ops.conv.cpu import gathering
from halotile._ops.conv.cuda import hopper
from halotile._ops.conv.cuda.hopper import model, side_by_side
from halotile._ops.conv.phases import Part, parts_of
from halotile._ops.conv.problem import ConvProblem
from halotile._ops.conv.weights import Weights


class PlannedPart(NamedTuple):
    """`Schedule.tiling` is a tuple of these, with the largest first."""

    part: Part
    plan: Plan
    shares_launch: bool = False


def operation_over(ordinary: Operation, name: str) -> Operation:
    return Operation(name, [_method(ordinary, method) for method in ordinary.methods])


def _method(ordinary: Operation, method: Method) -> Method:
    @functools.wraps(method.schedule)  # which lends it the names of the knobs
    def schedule(p: ConvProblem, machine: Any, **knobs: Any) -> Schedule:
        """Each phase resolves the knobs that are not given."""
        planned = tuple(PlannedPart(part, plan(part, machine, knobs)) for part in _sorted_parts(p))
        apart = _one_by_one(planned, machine, knobs)
        if knobs or method not in hopper.METHODS:
            return apart
        try:
            together = _side_by_side(p, machine, method, apart)
        except Unsuitable:
            return apart
        reached = [each.part.problem for each in planned if not each.part.is_unreached]
        evicting = model.evicting_seconds(reached, machine)
        return apart if apart.seconds + evicting <= together.seconds else together

    def plan(part: Part, machine: Any, knobs: Mapping[str, Any]) -> Plan:
        plain = part.is_unreached  # not every algorithm takes an empty image
        algorithm = Algorithm("implicit_gemm") if plain else Algorithm(method.name, **knobs)
        try:
            return ordinary.plan(part.problem, machine, algorithm)
        except ValueError as error:
            refusal = error.__context__
            if not isinstance(refusal, Unsuitable):
                if not knobs:
                    raise
                refusal = error  # one phase's knobs may be none of another's
            raise Unsuitable(f"for a phase of the stride, {refusal}") from None

    def variants(p: ConvProblem, machine: Any) -> Iterable[Mapping[str, Any]]:
        reached = [part for part in _sorted_parts(p) if not part.is_unreached]
        return method.variants(reached[0].problem, machine) if reached else [{}]

    build = _on_cpu if method.kind == "cpu" else _on_gpu
    return Method(method.name, method.kind, schedule, build, variants, method.automatic)


def _sorted_parts(p: ConvProblem) -> list[Part]:
    return sorted(parts_of(p), key=lambda part: (part.is_unreached, -part.problem.flops))


def _one_by_one(
    planned: tuple[PlannedPart, ...], machine: Any, knobs: Mapping[str, Any]
) -> Schedule:
    schedules = [each.plan.schedule for each in planned]
    scratch = [each.scratch_bytes for each in schedules]
    return Schedule(
        knobs,
        sum(each.seconds for each in schedules),
        max(scratch) if machine.kind == "cpu" else sum(scratch),  # a GPU's workspace holds them all
        planned,
        tuple(launch for each in schedules for launch in each.launches),
        any(each.narrows for each in schedules),
    )


def _side_by_side(p: ConvProblem, gpu: Any, method: Method, apart: Schedule) -> Schedule:
    """The phases that taps reach share a launch."""
    readable = p._replace(input_type=p.result_type).reading(side_by_side.channels_last_strides(p))
    parts = [part for part in _sorted_parts(readable) if not part.is_unreached]
    offer = side_by_side.offer(method, p, [part.problem for part in parts], gpu)
    shared = (PlannedPart(*each, True) for each in zip(parts, offer.plans, strict=True))
    rest = _one_by_one(apart.tiling[len(parts) :], gpu, {})
    return dataclasses.replace(
        apart,
        seconds=offer.seconds + rest.seconds,
        scratch_bytes=offer.scratch_bytes + rest.scratch_bytes,
        tiling=(*shared, *rest.tiling),
        launches=offer.launches + rest.launches,
    )


def _on_cpu(plan: Plan) -> Any:
    p: ConvProblem = plan.problem
    steps = [
        (inner.runner, phase_views.cells(p, part), _cutter(p, part), phase_views.outputs(p, part))
        for part, inner, _ in plan.schedule.tiling
    ]

    def run(x: Array, weights: Weights, out: Array, residual: Array | None) -> None:
        result = out if out.flags.c_contiguous else arrays.empty(out.shape, p.result_type)
        for runner, cells, cut, outputs in steps:
            runner(cells.on(x), cut(weights), outputs.on(result), outputs.on(residual))
        if result is not out:
            out[...] = result.view(out.dtype)

    return run


def _on_gpu(plan: Plan) -> Any:
    p: ConvProblem = plan.problem

    def record(call: Any, x: View, weights: Weights, out: View, residual: View | None) -> None:
        source, target = call.strided(x), call.result(out)
        residual = call.like(residual, target)
        if not weights.facts.prepared:
            placed = (
                call.strided(each) if isinstance(each, View) else each for each in weights.arrays
            )
            weights = Weights(*placed, weights.facts)  # type: ignore[call-arg]

        def operands(part: Part, source: View) -> tuple[Any, ...]:
            is_kept = weights.facts.prepared
            own = _cutter(p, part)(weights) if is_kept else _gathered(call, p, part, weights)
            cells, outputs = phase_views.cells(p, part), phase_views.outputs(p, part)
            return cells.on(source), own, outputs.on(target), outputs.on(residual)

        with call.writing_in_place():
            if shared := [each for each in plan.schedule.tiling if each.shares_launch]:
                cells = side_by_side.readable(call, p, shared[0].plan, source)
                layers = [(each.plan, *operands(each.part, cells)) for each in shared]
                side_by_side.record(call, layers)
            for part, inner, _ in plan.schedule.tiling[len(shared) :]:
                inner.runner(call, *operands(part, source))

    return record


def _weight_shape(part: Part) -> tuple[int, ...]:
    p = part.problem
    return p.groups * p.out_channels, p.in_channels, *(axis.taps for axis in p.axes)


def _cutter(p: ConvProblem, part: Part) -> Callable[[Weights], Weights]:
    """The function that gives a part's share of weights that are on the host."""
    shape, count, is_unreached = _weight_shape(part), part.phases[-1].count, part.is_unreached
    dense = np.ascontiguousarray if p.prepared else gathering.dense  # a layer cuts only once

    def cut(weights: Weights) -> Weights:
        if is_unreached:
            plain = np.zeros(shape, weights.plain.dtype)
        else:
            plain = dense(phase_views.taps(p, part, weights.plain)).reshape(shape)
        bias, slope = (
            terms
            if terms is None or count == 1 or (terms.size == 1 and terms is weights.slope)
            else np.tile(terms, count)
            for terms in (weights.bias, weights.slope)
        )
        return Weights(plain, bias, slope, weights.facts._replace(shape=shape))

    key = tuple((each.axis.taps, each.first_tap, each.count) for each in part.phases)
    # One call keeps nothing, so that each phase finds the last one's memory free and in cache.
    return (lambda weights: weights.packed(("phase", key), cut)) if p.prepared else cut


def _gathered(call: Any, p: ConvProblem, part: Part, weights: Weights) -> Weights:
    """For one call, whose weights are Views. The part's have their channels last."""
    (out_channels, in_channels, *taps), count = _weight_shape(part), part.phases[-1].count
    rows: View = call.scratch((out_channels, *taps, in_channels), p.weight_type.native)
    if part.is_unreached:
        call.clear(rows)
    else:
        source = phase_views.taps(p, part, weights.plain)
        source = source.transpose([0, 1, 2, *range(4, source.ndim), 3])
        call.copy(source, rows.typed(rows.element, source.shape, dense_strides(source.shape)))

    def repeated(terms: Any) -> Any:
        if (
            count == 1
            or not isinstance(terms, View)
            or (terms.size == 1 and terms is weights.slope)
        ):
            return terms
        copies: View = call.scratch((count, p.out_channels), terms.element)
        call.copy(terms.viewed(copies.shape, (0, *terms.strides)), copies)
        return copies.viewed((copies.size,), (copies.itemsize,))

    plain = rows.transpose([0, rows.ndim - 1, *range(1, rows.ndim - 1)])
    facts = weights.facts._replace(shape=plain.shape)
    return Weights(plain, repeated(weights.bias), repeated(weights.slope), facts)
