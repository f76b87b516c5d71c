"""A separable filter as whole passes, for halos so large that a fused tile would be mostly halo.

It keeps arrays of sums between the passes.
"""

from collections.abc import Iterator

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, cast
from halotile._core.plan import Plan
from halotile._ops.filters.cpu import direct
from halotile._ops.filters.cpu.program import runner_of
from halotile._ops.filters.problem import Problem
from halotile._ops.filters.weights import Weights


def passes_of(problem: Problem) -> Iterator[Problem]:
    """One problem for each filtered axis. None of them skips cells."""
    shape, source = problem.shape, problem.sums if problem.skips else problem.x
    for axis, span in problem.span_of.items():
        rule = "constant" if span.boundary == "renormalize" else span.boundary
        out = problem.out if axis == problem.axes[-1] and not problem.skips else problem.sums
        spans = (span._replace(boundary=rule),)
        yield (one := Problem(shape, (axis,), spans, problem.form, source, problem.sums, out))
        shape, source = one.out_shape, out


def run(plan: Plan, x: Array, weights: Weights, out: Array) -> None:
    problem: Problem = plan.problem
    if not problem.skips:
        _passes(plan, x, weights, weights.cval, out)
        return
    cells, outside = cast(x, problem.sums), problem.spans[0].boundary != "renormalize"
    present = ~(np.isnan(cells) & problem.omit_nan)
    sums = _passes(plan, np.where(present, cells, 0), weights, weights.cval if outside else 0)
    used = _passes(plan, cast(present, problem.sums), weights, outside)
    with np.errstate(all="ignore"):
        used /= weights.total
        sums /= used
    direct.convert(plan, sums, out)


def _passes(plan: Plan, x: Array, weights: Weights, cval: float, out: Array | None = None) -> Array:
    for one, factor in zip(passes_of(plan.problem), weights.factors, strict=True):
        last = one.axes[0] == plan.problem.axes[-1]
        target = out if last and out is not None else arrays.empty(one.out_shape, one.out)
        if target.size:
            runner_of(plan.method, one, plan.machine)(x, Weights(one.form, cval, [factor]), target)
        x = target
        if one.form != "box":  # the next pass's ghost cells have been through this one
            cval *= float(factor.sum())
    return x
