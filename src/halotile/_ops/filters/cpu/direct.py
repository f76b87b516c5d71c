"""`direct`: every tap of the kernel, in one register-tiled pass."""

import math

import numpy as np

from halotile._core.elements import Array, element_of, float32
from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan, Schedule
from halotile._ops.filters.boundary import Span
from halotile._ops.filters.cpu import boxes, byte_sums, costs, layout
from halotile._ops.filters.cpu.program import Packed, Part, Program, Runner, runner_of
from halotile._ops.filters.cpu.taps import Taps, weigh
from halotile._ops.filters.problem import LONG_KERNEL, Problem
from halotile._ops.filters.weights import Weights, require_dense

_ONE = Weights("dense", 0, dense=np.ones(1))


def schedule(
    problem: Problem,
    cpu: Cpu,
    rows: int | None = None,
    vectors: int | None = None,
    width: int | None = None,
) -> Schedule:
    require_dense(problem)
    rows, vectors = costs.register_tile(cpu.target, not problem.rules.exact, rows, vectors)
    problem = byte_sums.in_16_bits(problem)
    part = part_of(problem, rows, vectors)
    step = rows * (1 + min(part.shape[1] // 64, 3) + (part.shape[1] == 1))
    knobs = {"rows": rows, "vectors": vectors, "width": width}
    return costs.schedule_of(problem, cpu, [part], step, knobs)


def build(plan: Plan) -> Runner:
    return byte_sums.runner(plan, _program)


def _program(plan: Plan) -> Program:
    problem: Problem = plan.problem
    part = part_of(problem, plan.schedule.knobs["rows"], plan.schedule.knobs["vectors"])

    def pack(weights: Weights) -> list[Packed]:
        taps, divisor = taps_of(plan, weights)
        return [Packed(taps.ravel(), divisor)]

    return Program(plan, [part], pack)


def taps_of(plan: Plan, weights: Weights) -> tuple[Array, float]:
    """The kernel as [plane][column][row], and what its sums are to be divided by."""
    problem: Problem = plan.problem
    roles = plan.schedule.tiling.roles
    z, y, x, _ = (span.taps for span in layout.spans_of(problem, roles))
    if problem.form == "box":
        scale = boxes.scale_of(z * y * x, problem.sums)
        return np.full((z, x, y), scale), 1 if problem.skips else scale * z * y * x
    order = [problem.axes.index(a) for a in (*roles.z, *roles.x, *roles.y) if a in problem.axes]
    order += [index for index in range(len(problem.axes)) if index not in order]
    return weights.dense.transpose(order).reshape(z, x, y), 1.0


def convert(plan: Plan, sums: Array, out: Array) -> None:
    """Store finished sums as the plan's result: a filter of one tap."""
    spans = (Span(out.shape[-1], 1, 0, 0, "constant"),)
    types = element_of(sums.dtype), plan.problem.sums, plan.problem.out
    problem = Problem(out.shape, (out.ndim - 1,), spans, "dense", *types)
    runner_of(METHOD, problem, plan.machine)(sums, _ONE, out)


def part_of(problem: Problem, rows: int, vectors: int) -> Part:
    z, y, x, _ = layout.spans_of(problem, layout.roles_of(problem))
    shape, rules = (z.taps, y.taps, x.taps), problem.rules
    tile = (rows, vectors, min(y.taps, rows)) if y.taps > 1 else (1, 1, 1)
    split = problem.sums == float32 and math.prod(shape) > LONG_KERNEL
    spec = Taps(problem.sums, *tile, True, not rules.exact, rules.skip_zeros, split)
    divides = problem.form == "box" and not problem.skips
    return Part(weigh, spec, math.prod(shape), shape=shape, divides=divides)


METHOD = Method("direct", "cpu", schedule, build, costs.register_tiles)
