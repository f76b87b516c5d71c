"""From the arguments of a public rank filter to the plan that runs it."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arguments, arrays
from halotile._core.elements import Array, Element, element_of
from halotile._core.plan import Plan, as_algorithm
from halotile._cuda.views import View
from halotile._ops import operands
from halotile._ops.binding import Binder, Inputs
from halotile._ops.call import PlannedCall, checked_out
from halotile._ops.devices import machine_for
from halotile._ops.filters.boundary import span_for
from halotile._ops.filters.problem import check_options, filtered_axes
from halotile._ops.rank import keys
from halotile._ops.rank.algorithms import OPERATION
from halotile._ops.rank.problem import (
    RankProblem,
    Statistic,
    check_window,
    leaves_a_window_empty,
)

_REMEMBERED_TAPS = 1 << 17  # a larger footprint is not kept as a part of a key
_BINDER = Binder(OPERATION, "x", "footprint")


class Options(NamedTuple):
    """The arguments of a rank filter but for its arrays, as the caller gave them."""

    algorithm: Any
    device: Any
    statistic: Statistic
    size: Any
    boundary: Any
    cval: Any
    axes: Any
    nan_policy: Any


def run(x: Any, footprint: Any, options: Options, out: Any) -> Any:
    return _BINDER.run(_plan, _fixed(footprint, options), (x, None), out)


def planned(x: Any, footprint: Any, options: Options, out: Any) -> PlannedCall:
    """What `run` would bind."""
    return _BINDER.plan(_plan, _fixed(footprint, options), (x, None), out)


def planned_as(plan: Plan, x: Any, cval: float, out: Any) -> PlannedCall:
    """The call that runs a plan."""
    problem: RankProblem = plan.problem
    key = keys.fill_key(problem, cval)

    def fill(inputs: Inputs, out: Array) -> None:
        plan.runner(inputs[0], key, out)

    def record(call: Any, x: View, _: None, out: View) -> None:
        plan.runner(call, x, key, out)

    out = checked_out(out, problem.shape, problem.x)
    return PlannedCall(plan, (x, None), out, problem.shape, problem.x, fill, record)


def problem_for(
    shape: tuple[int, ...], x: Element, footprint: Array | None, options: Options
) -> tuple[RankProblem, float]:
    """Checks every option. Also gives `cval` as a Python number."""
    check_options("same", options.boundary, options.nan_policy)
    axes = filtered_axes(options.axes, len(shape))
    if (options.size is None) == (footprint is None):
        found = "neither" if footprint is None else "both"
        raise ValueError(f"give either size or footprint, not {found}")
    order = np.argsort(axes)
    if footprint is None:
        window = np.broadcast_to(True, _sizes(options.size, len(axes))).transpose(order)
    else:
        window = _checked_footprint(footprint, len(axes)).transpose(order)
    axes, cells = tuple(sorted(axes)), int(np.count_nonzero(window))
    spans = tuple(
        span_for(shape[axis], taps, "same", options.boundary, taps // 2)
        for axis, taps in zip(axes, window.shape, strict=True)
    )
    rank = {"minimum": 0, "maximum": cells - 1}.get(options.statistic, cells // 2)
    pattern = None if cells == window.size else window.tobytes()
    omit_nan = options.nan_policy == "omit" and x.kind == "float"
    problem = RankProblem(shape, axes, spans, x.native, options.statistic, rank, pattern, omit_nan)
    if x.kind != "float" and problem.skips and leaves_a_window_empty(problem):
        raise ValueError(
            f"boundary='renormalize' leaves a window of this footprint empty, and {x.name} has no "
            "NaN: put the centre in the footprint, or convert x to floats"
        )
    return problem, _cval(options.cval, problem)


def as_footprint(value: Any) -> Array:
    """The argument `footprint` on the host. One past the limit is refused before it is copied."""
    if shape := tuple(getattr(value, "shape", ())):
        check_window(shape, f"a footprint of shape {shape}")
    return operands.on_host(value, "footprint")


def _fixed(footprint: Any, options: Options) -> tuple[Any, ...]:
    """The key, in which 3.0 or True is not taken for the size that it equals."""
    if footprint is None:
        return *options, type(options.size), None
    array = footprint
    if type(array) is not np.ndarray or array.dtype.kind != "b" or array.size > _REMEMBERED_TAPS:
        array = as_footprint(footprint)
    if array.size > _REMEMBERED_TAPS:
        return *options, None, array
    return *options, None, (array.dtype, array.shape, array.tobytes())


def _plan(fixed: tuple[Any, ...], inputs: Inputs, out: Any) -> PlannedCall:
    options, footprint = Options._make(fixed[:-2]), fixed[-1]
    if type(footprint) is tuple:
        footprint = np.ndarray(footprint[1], footprint[0], footprint[2])
    x = arrays.as_operand(inputs[0], "x")
    problem, cval = problem_for(x.shape, element_of(x.dtype), footprint, options)
    machine = machine_for(options.device, x, out)
    plan = OPERATION.plan(problem, machine, as_algorithm(options.algorithm))
    return planned_as(plan, x, cval, out)


def _sizes(size: Any, count: int) -> list[int]:
    listed = [size] * count if isinstance(size, str) or not np.iterable(size) else list(size)
    if len(listed) != count:
        raise ValueError(
            f"size must be one number, or one for each of the {count} filtered axes, not {size!r}"
        )
    sizes = [arguments.integer(each, "size", 1) for each in listed]
    check_window(sizes, f"size={size!r}")
    return sizes


def _checked_footprint(footprint: Array, count: int) -> Array:
    if footprint.ndim != count:
        raise ValueError(
            f"footprint has shape {footprint.shape}, but needs one axis for each of the {count} "
            "filtered axes of x: name those with axes=, such as axes=(0, 1) for an RGB image"
        )
    check_window(footprint.shape, f"a footprint of shape {footprint.shape}")
    window: Array = footprint != 0
    if not window.any():
        raise ValueError("footprint has no cell that is set: a window needs at least one")
    return window


def _cval(value: Any, problem: RankProblem) -> float:
    scalar = value.item() if getattr(value, "shape", None) == () else value
    is_whole = isinstance(scalar, numbers.Integral) and problem.x.kind != "float"
    cval = int(scalar) if is_whole else arguments.real(scalar, "cval")
    if problem.x.kind != "float" and not keys.can_hold(problem.x, cval):
        raise ValueError(f"cval must be a value that {problem.x} can hold, not {value!r}")
    return cval
