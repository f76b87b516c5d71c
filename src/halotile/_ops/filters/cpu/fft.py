"""`fft`: for large kernels. It transforms every filtered axis, or the columns alone."""

import contextlib
import dataclasses
import functools

import numpy as np

from halotile._core import arguments
from halotile._core.elements import sum_type
from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._ops.filters.cpu import columns, costs, direct, layout, spectral
from halotile._ops.filters.cpu.program import Packed, Part, Program, Runner
from halotile._ops.filters.problem import LONG_LINE, Problem
from halotile._ops.filters.weights import Weights, require_dense

_LENGTHS = (32, 64, 128, 256, 512)  # longer columns leave the caches


def schedule(problem: Problem, cpu: Cpu, length: int | None = None) -> Schedule:
    """`length` is that of a transform down the columns, or 0 to transform every axis."""
    require_dense(problem)
    if length is None:
        return min(_offers(problem, cpu), key=lambda offer: offer.seconds)
    if arguments.one_of(length, "the knob length", (0, *_LENGTHS)) == 0:
        tiling, seconds, scratch_bytes = spectral.tiling_of(problem)
        return Schedule({"length": 0}, seconds, scratch_bytes, tiling)
    z, y, _, _ = layout.spans_of(problem, layout.roles_of(problem))
    if z.taps > 1 or not 1 < y.taps <= 3 * length // 4:
        raise Unsuitable(
            f"columns of length {length} need a flat kernel of 2 to {3 * length // 4} rows"
        )
    problem, step = _with_usual_sums(problem), 2 * (length - y.taps + 1)
    return costs.schedule_of(problem, cpu, [_part(problem, cpu, length)], step, {"length": length})


def _offers(problem: Problem, cpu: Cpu) -> list[Schedule]:
    offers = []
    for length in (0, *_LENGTHS):
        with contextlib.suppress(Unsuitable):
            offers.append(schedule(problem, cpu, length))
    return offers


def variants(problem: Problem, cpu: Cpu) -> list[dict[str, int]]:
    return [dict(offer.knobs) for offer in _offers(problem, cpu)]


def build(plan: Plan) -> Runner:
    if not (length := plan.schedule.knobs["length"]):
        return functools.partial(spectral.run, plan)
    problem = _with_usual_sums(plan.problem)
    part = _part(problem, plan.machine, length)

    def pack(weights: Weights) -> list[Packed]:
        taps, divisor = direct.taps_of(plan, weights)
        values = columns.values_for(taps[0] / divisor, length, problem)
        return [Packed(np.concatenate([taps.ravel(), values]), divisor)]

    return Program(dataclasses.replace(plan, problem=problem), [part], pack)


def _with_usual_sums(problem: Problem) -> Problem:
    """No sum here is longer than a row of the kernel, so many rows alone need no float64."""
    if max(problem.taps) > LONG_LINE:
        return problem
    return problem._replace(sums=sum_type(problem.x, problem.out))


def _part(problem: Problem, cpu: Cpu, length: int) -> Part:
    plain = direct.part_of(problem, *costs.register_tile(cpu.target, True, None, None))
    count = plain.weights + columns.count_for(plain.shape[2], length)
    return plain._replace(
        writer=columns.weigh_by_fft,
        spec=columns.Columns(problem.sums, problem.skips),
        weights=count,
        group=length,
        spare=2 * length,
        fallback=(plain.writer, plain.spec),
    )


METHOD = Method("fft", "cpu", schedule, build, variants)
