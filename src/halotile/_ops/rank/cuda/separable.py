"""`separable`: a box's minimum or maximum as a pass for each axis, for halos too large to share."""

import contextlib
import math
from typing import Any, NamedTuple

from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda.gpu import Gpu
from halotile._cuda.views import View
from halotile._ops.gpu.recorder import Recorder
from halotile._ops.rank.cuda import direct, runs
from halotile._ops.rank.problem import RankProblem


class Passes(NamedTuple):
    plans: tuple[Plan, ...]


def _cheapest(problem: RankProblem, gpu: Gpu) -> Plan:
    plans = []
    for method in (runs.METHOD, direct.METHOD):
        with contextlib.suppress(Unsuitable):
            plans.append(Plan(problem, gpu, method, method.schedule(problem, gpu), ""))
    if not plans:
        raise Unsuitable("no kernel takes one of its passes")
    return min(plans, key=lambda plan: plan.schedule.seconds)


def schedule(problem: RankProblem, gpu: Gpu) -> Schedule:
    spans = {axis: span for axis, span in problem.span_of.items() if span.taps > 1}
    if not problem.is_extreme or problem.footprint is not None or len(spans) < 2:
        raise Unsuitable("it finds only the minimum or the maximum of a box of two or three axes")
    plans = tuple(
        _cheapest(problem._replace(axes=(axis,), spans=(span,)), gpu)
        for axis, span in spans.items()
    )
    seconds = sum(plan.schedule.seconds for plan in plans)
    scratch = (len(plans) - 1) * math.prod(problem.shape) * problem.x.size
    launches = tuple(each for plan in plans for each in plan.schedule.launches)
    return Schedule({}, seconds, scratch, Passes(plans), launches)


def build(plan: Plan) -> Any:
    *earlier, last = plan.schedule.tiling.plans

    def record(call: Recorder, x: View, fill: int, out: View) -> None:
        for each in earlier:
            source, x = x, call.scratch(x.shape, plan.problem.x)
            each.runner(call, source, fill, x)
        last.runner(call, x, fill, out)

    return record


METHOD = Method("separable", "cuda", schedule, build)
