"""From the arguments of a layer, or of its function, to a planned call."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, element_of
from halotile._core.plan import Algorithm, Plan, as_algorithm
from halotile._ops.binding import Inputs
from halotile._ops.call import OneJob, PlannedCall, checked_out
from halotile._ops.conv.algorithms import OPERATIONS
from halotile._ops.conv.cpu.frame import JobRunner
from halotile._ops.conv.options import Options
from halotile._ops.conv.shapes import problem_of, with_every_axis
from halotile._ops.conv.weights import Weights, read
from halotile._ops.devices import machine_for


class Parts(NamedTuple):
    """All that makes a layer."""

    weights: Weights
    options: Options
    algorithm: Algorithm
    device: Any


def of_layer(parts: Parts, inputs: Inputs, out: Any) -> PlannedCall:
    x, residual = inputs
    weights, call = parts.weights, _planned(parts, x, residual, out)
    convolve, record_with = call.fill, call.record

    def fill(inputs: Inputs, out: Array) -> None:
        convolve(inputs[0], weights, out, inputs[1])

    def record(recorder: Any, x: Any, residual: Any, out: Any) -> None:
        record_with(recorder, x, weights, out, residual)

    def as_one_job() -> OneJob | None:
        if is_plain and isinstance(runner := plan.runner, JobRunner):
            return OneJob(runner.job, runner.constants(weights))
        return None

    plan, is_plain = call.plan, _is_plain(call.plan, call.inputs[1], call.out)
    return call._replace(fill=fill, record=record, as_one_job=as_one_job)


def of_function(fixed: tuple[Any, ...], inputs: Inputs, out: Any) -> PlannedCall:
    """Each call brings its own weights."""
    (algorithm, device, options, number), (x, weight, bias, slopes) = fixed, inputs
    given = read(weight, bias, slopes if number is None else number, options, prepared=False)
    call = _planned(Parts(given, options, as_algorithm(algorithm), device), x, None, out)
    convolve, record_with, facts = call.fill, call.record, given.facts
    slope = None if number is None else given.slope

    def fill(inputs: Inputs, out: Array) -> None:
        x, weight, bias, slopes = inputs
        slopes = slope if slopes is None else slopes
        convolve(x, Weights(np.ascontiguousarray(weight), bias, slopes, facts), out, None)

    def record(recorder: Any, x: Any, weight: Any, bias: Any, slopes: Any, out: Any) -> None:
        weights = Weights(weight, bias, slope if slopes is None else slopes, facts)
        record_with(recorder, x, weights, out, None)

    read_inputs = call.inputs[0], given.plain, given.bias, None if slopes is None else given.slope
    return call._replace(inputs=read_inputs, fill=fill, record=record)


def _planned(parts: Parts, x: Any, residual: Any, out: Any) -> PlannedCall:
    """Its `fill` and `record` take (x, weights, out, residual), as an algorithm's runner does."""
    weights, options, algorithm, device = parts
    x = arrays.as_operand(x, "x")
    form = x.shape, x.strides, element_of(x.dtype)
    problem = problem_of(*form, weights.facts, options, residual is not None)
    shape, element = problem.as_given(problem.result_shape)[-x.ndim :], problem.result_type
    if residual is not None:
        residual = arrays.as_operand(residual, "residual")
        arrays.check_like_result(residual, "residual", shape, element)
    out = checked_out(out, shape, element)
    machine = machine_for(device, x, weights.plain, weights.bias, weights.slope, residual, out)

    def plan_for(strides: tuple[int, ...] | None) -> Plan:
        written = problem.writing(strides and with_every_axis(strides, options))
        return OPERATIONS[options.kind].plan(written, machine, algorithm)

    plan = plan_for(None if out is None else out.strides)

    def record(recorder: Any, x: Any, weights: Weights, out: Any, residual: Any) -> None:
        x, out, residual = (_expanded(each, options) for each in (x, out, residual))
        plan.runner(recorder, x, weights, out, residual)

    def fill_in_place(x: Array, weights: Weights, out: Array, residual: Array | None) -> None:
        plan.runner(x, weights, out, residual)

    has_every_axis = x.ndim == len(problem.input_shape) and options.kind.rank > 1
    is_plain = has_every_axis and _is_plain(plan, residual, out)
    fill = fill_in_place if is_plain else _filler(functools.cache(plan_for), options)
    return PlannedCall(plan, (x, residual), out, shape, element, fill, record)


def _filler(
    plan_for: Callable[[tuple[int, ...] | None], Plan], options: Options
) -> Callable[..., None]:
    """For a result with any strides, or without every axis, and for a residual of any form."""

    def fill(x: Array, weights: Weights, out: Array, residual: Array | None) -> None:
        result = out
        if residual is not None:  # kernels read it at the offsets at which they write
            element = element_of(out.dtype)
            residual = arrays.contiguous(residual, element)
            result = out if out.flags.c_contiguous else arrays.empty(out.shape, element)
        runner = plan_for(result.strides).runner
        outputs = _expanded(result, options), _expanded(residual, options)
        runner(_expanded(x, options), weights, *outputs)
        if result is not out:
            out[...] = result.view(out.dtype)

    return fill


def _is_plain(plan: Plan, residual: Any, out: Any) -> bool:
    """Whether a CPU's kernels can take the residual and the result as they are."""
    if plan.machine.kind != "cpu" or not (out is None or out.flags.c_contiguous):
        return False
    return residual is None or bool(residual.flags.c_contiguous and residual.dtype.isnative)


def _expanded(array: Any, options: Options) -> Any:
    """With the axes that algorithms see."""
    rank = len(options.stride)
    if array is not None and array.ndim == rank + 1:
        array = array[None]
    if array is None or rank > 1:
        return array
    return array[None].transpose((1, 0, 2, 3) if options.channels_last else (1, 2, 0, 3))
