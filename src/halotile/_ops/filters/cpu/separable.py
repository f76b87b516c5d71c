"""`separable`: a pass along each filtered axis, all on the same rows while they are in cache."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._ops.filters.cpu import boxes, byte_sums, costs, layout, ordered, pairs, staged
from halotile._ops.filters.cpu.program import Packed, Part, Program, Runner
from halotile._ops.filters.cpu.taps import Taps, weigh
from halotile._ops.filters.problem import Problem
from halotile._ops.filters.weights import Weights

_FUSED_SCRATCH = 8 << 20  # bytes up to which passes are always fused
_MOST_SCRATCH = 64 << 20  # and beyond which they never are
_MOST_TILES = 8  # register tiles down a step, which Ctrl-C cannot interrupt


def schedule(
    problem: Problem,
    cpu: Cpu,
    rows: int | None = None,
    vectors: int | None = None,
    width: int | None = None,
    fused: bool | None = None,
) -> Schedule:
    if problem.form == "dense":
        raise Unsuitable("the kernel is not the outer product of one vector for each axis")
    rows, vectors = costs.register_tile(cpu.target, True, rows, vectors)
    narrow = byte_sums.in_16_bits(problem)
    parts = [part for _, part in _parts(narrow, rows, vectors)]
    height = layout.spans_of(problem, layout.roles_of(problem)).y.taps
    if problem.form == "box" and height >= boxes.LEAST_TAPS:
        step = boxes.group_of(height)  # so that every band groups its rows alike
    else:
        step = rows * min(1 + height // 32, _MOST_TILES)
    knobs = {"rows": rows, "vectors": vectors, "width": width, "fused": True}
    together = costs.schedule_of(narrow, cpu, parts, step, knobs)
    must_fuse = len(problem.axes) == 1 or problem.rules.exact
    if must_fuse or fused or (fused is None and together.scratch_bytes <= _FUSED_SCRATCH):
        return together
    passes = [schedule(one, cpu) for one in staged.passes_of(problem)]
    seconds = sum(one.seconds for one in passes) * (1 + 2 * problem.skips)
    if fused is None and together.seconds < seconds and together.scratch_bytes <= _MOST_SCRATCH:
        return together
    between = (
        math.prod(problem.out_shape) * problem.sums.size * (len(passes) - 1 + 3 * problem.skips)
    )
    scratch = between + max(one.scratch_bytes for one in passes)
    return Schedule({"fused": False}, seconds, scratch, passes[-1].tiling)


def build(plan: Plan) -> Runner:
    if not plan.schedule.knobs["fused"]:
        return functools.partial(staged.run, plan)
    return byte_sums.runner(plan, _program)


def _program(plan: Plan) -> Program:
    problem: Problem = plan.problem
    parts = list(_parts(problem, plan.schedule.knobs["rows"], plan.schedule.knobs["vectors"]))

    def pack(weights: Weights) -> Iterator[Packed]:
        factors, divisor = list(weights.factors), 1.0
        passed = {index for index, _ in parts}
        lone = math.prod(factor[0] for index, factor in enumerate(factors) if index not in passed)
        factors[parts[-1][0]] = factors[parts[-1][0]] * lone
        for index, part in parts:
            taps = factors[index]
            if part.writer is ordered.settle:
                yield Packed(taps[:0])
                divisor = 1
            elif problem.form == "box":
                scale = boxes.scale_of(len(taps), problem.sums)
                divisor *= scale * len(taps)
                yield Packed(np.full(part.weights, scale), divisor)
            else:
                yield Packed(taps, symmetry=ordered.symmetry_of(taps) if problem.rules.exact else 0)

    return Program(plan, [part for _, part in parts], pack)


def _parts(problem: Problem, rows: int, vectors: int) -> Iterator[tuple[int, Part]]:
    """Each pass, after the index of its factor."""
    roles, sums, box = layout.roles_of(problem), problem.sums, problem.form == "box"
    spans = layout.spans_of(problem, roles)
    passes = [(role, spans[role].taps) for role in range(3) if spans[role].taps > 1] or [(2, 1)]
    settles = problem.rules.exact and (problem.out.kind != "float" if box else problem.out != sums)
    for role, taps in passes:
        index = problem.axes.index(roles[role][0]) if taps > 1 else 0
        along_x, halo = role == 2, 0 if role == 2 else spans.x.taps - 1
        shape = (1, 1, taps) if along_x else (1, taps, 1)
        part = Part(weigh, sums, taps, role == 0, shape, halo)
        shared = box and taps >= boxes.LEAST_TAPS
        if shared and along_x:
            levels = boxes.levels_of(taps)[0]
            part = part._replace(writer=boxes.along_rows, weights=1, group=levels, spare=levels)
        elif shared:
            part = part._replace(writer=boxes.down_columns, weights=1, group=boxes.group_of(taps))
        elif problem.rules.exact and not box:
            part = part._replace(writer=ordered.weigh_in_order, spare=pairs.SPARE_ROWS * along_x)
        else:
            tile = (1, 1, 1) if along_x else (rows, vectors, min(taps, rows))
            part = part._replace(spec=Taps(sums, *tile, wide=along_x))
        last = role == passes[-1][0]
        yield index, part._replace(divides=box and not problem.skips and (last or settles))
        if settles and not last:  # the store settles the last pass
            spec = ordered.Settle(sums, problem.out)
            yield index, Part(ordered.settle, spec, 0, role == 0, halo=halo)


METHOD = Method("separable", "cpu", schedule, build, costs.register_tiles)
