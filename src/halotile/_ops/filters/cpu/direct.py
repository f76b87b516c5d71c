"""`direct`: every tap of the kernel, in one register-tiled pass."""

import math

import numpy as np

from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan, Schedule
from halotile._ops.filters.cpu import boxes, costs, layout
from halotile._ops.filters.cpu.program import Packed, Part, Program
from halotile._ops.filters.cpu.taps import Taps, weigh
from halotile._ops.filters.problem import Problem
from halotile._ops.filters.weights import Weights, require_dense


def schedule(
    problem: Problem,
    cpu: Cpu,
    rows: int | None = None,
    vectors: int | None = None,
    width: int | None = None,
) -> Schedule:
    require_dense(problem.taps)
    rows, vectors = costs.register_tile(cpu.target, not problem.rules.exact, rows, vectors)
    part = _part(problem, rows, vectors)
    step = rows * (1 + part.shape[1] // 64 + (part.shape[1] == 1))
    knobs = {"rows": rows, "vectors": vectors, "width": width}
    return costs.schedule_of(problem, cpu, [part], step, knobs)


def build(plan: Plan) -> Program:
    problem: Problem = plan.problem
    part = _part(problem, plan.schedule.knobs["rows"], plan.schedule.knobs["vectors"])
    z, y, x, _ = plan.schedule.tiling.roles
    order = [problem.axes.index(axis) for axis in (*z, *x, *y) if axis in problem.axes]
    order += [index for index in range(len(problem.axes)) if index not in order]

    def pack(weights: Weights) -> Packed:
        if problem.form != "box":
            return Packed([(0, 1, weights.dense.transpose(order).ravel())])
        scale = boxes.scale_of(part.weights)
        return Packed([(0, 1, np.full(part.weights, scale))], divisor=scale * part.weights)

    return Program(plan, [part], pack)


def _part(problem: Problem, rows: int, vectors: int) -> Part:
    z, y, x, _ = layout.spans_of(problem, layout.roles_of(problem))
    shape, rules = (z.taps, y.taps, x.taps), problem.rules
    tile = (rows, vectors, min(y.taps, rows)) if y.taps > 1 else (1, 1, 1)
    spec = Taps(problem.sums, *tile, True, not rules.exact, rules.skip_zeros)
    return Part(weigh, spec, math.prod(shape), shape=shape)


METHOD = Method("direct", "cpu", schedule, build, costs.register_tiles)
