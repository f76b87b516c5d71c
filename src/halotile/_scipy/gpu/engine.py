"""Filters under CuPy's rules, as passes of the tuned kernels in one bound call.

CuPy filters one axis after another, and casts to the result's type in between. A float32 or float64
result is the same to rounding if the axes share a pass. Any other keeps a pass for each, and sums
in CuPy's order, so that truncation gives the same integers.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, Element, cast, element_of, float32, float64, sum_type
from halotile._core.integers import ceil_div
from halotile._core.plan import Algorithm, Plan, Unsuitable
from halotile._cuda import launch
from halotile._cuda.launch import Launch
from halotile._cuda.views import View
from halotile._ops.binding import Binder, Inputs
from halotile._ops.call import PlannedCall, checked_out
from halotile._ops.devices import machine_for
from halotile._ops.filters.algorithms import OPERATION
from halotile._ops.filters.boundary import Span
from halotile._ops.filters.cuda.tuned.layout import layout_of
from halotile._ops.filters.problem import MAX_AXES, Problem, Rules, refuse_huge
from halotile._ops.filters.weights import Unread, Weights
from halotile._ops.gpu.recorder import Recorder
from halotile._scipy.dispatch import cupyx_ndimage, is_cupy
from halotile._scipy.handover import Rare

WIDE_FLOATS = (float32, float64)

_AUTO = Algorithm("auto")
_BINDER = Binder(OPERATION, "input", "kernel")
_COMBINED_CELLS = 1024  # by a block of combine.cu


class Line(NamedTuple):
    """A filter along one axis."""

    axis: int
    taps: Array
    centre: int
    boundary: str

    def span(self, shape: Sequence[int]) -> Span:
        after = len(self.taps) - 1 - self.centre
        return Span(shape[self.axis], len(self.taps), self.centre, after, self.boundary)


class Step(NamedTuple):
    problem: Problem
    weights: Weights


class Work(NamedTuple):
    """Each term is a chain of steps from the input, and the result is their sum."""

    terms: Sequence[Sequence[Step]]
    magnitude: bool = False  # it is the root of the sum of their squares


class Operands(NamedTuple):
    shape: tuple[int, ...]
    x: Element
    out: Element
    kernel: Any  # the argument `weights`: a NumPy array, one on the GPU, or None

    @property
    def sums(self) -> Element:
        """As CuPy has them, for floating weights."""
        return sum_type(self.x, self.x)


class CombineParams(NamedTuple):
    terms: tuple[View | None, ...]
    target: View
    cells: np.int64


# (operands, *arguments) -> what to run. It raises the errors of bad arguments.
Describe: TypeAlias = Callable[..., Work]


def run(
    describe: Describe,
    x: Any,
    weights: Any,
    output: Any,
    arguments: tuple[Any, ...],
    theirs: Callable[[Any], Any],
) -> Any:
    """`theirs(cupyx.scipy.ndimage)` makes the same call, for the forms that are `Rare`."""
    if isinstance(output, np.ndarray):
        raise TypeError("output must be a CuPy array or a type, since input is a CuPy array")
    out, dtype = (output, None) if output is None or is_cupy(output) else (None, np.dtype(output))
    kernel, known = weights, None
    if weights is not None and not is_cupy(weights):
        refuse_huge(taps := np.asarray(weights))
        kernel, known = None, (taps.dtype, taps.shape, taps.tobytes())
    if x.dtype.kind != "c" and not (_is_complex(out) or _is_complex(kernel)):
        try:
            return _BINDER.run(
                _plan, ("auto", None, describe, dtype, known, arguments), (x, kernel), out
            )
        except Rare:
            pass
    return theirs(cupyx_ndimage())


def along_axes(operands: Operands, lines: Sequence[Line], cval: float) -> list[Step]:
    """The filters of `lines`, one after the other."""
    shape, x, out, _ = operands
    if not lines:
        raise Rare  # a copy
    pads = cval != 0 and any(line.boundary == "constant" for line in lines)
    # In a shared pass, ghost cells go through the filters of the other axes too.
    keeps_cval = not pads or all(abs(line.taps.sum() - 1) < 1e-6 for line in lines)
    most = MAX_AXES if out in WIDE_FLOATS and keeps_cval else 1
    steps = []
    for first in range(0, len(lines), most):
        group = sorted(lines[first : first + most], key=lambda line: line.axis)
        sums = sum_type(x, out if most > 1 else x)
        factors = [cast(cast(line.taps, sums), float64) for line in group]
        axes, spans = tuple(n.axis for n in group), tuple(n.span(shape) for n in group)
        rules = _rules(x, cval, all(factor.all() for factor in factors))
        problem = Problem(shape, axes, spans, "separable", x, sums, out, rules=rules)
        steps.append(Step(problem, Weights("separable", cval, factors)))
        x = out
    return steps


def dense(
    operands: Operands, spans: dict[int, Span], weights: Weights, sums: Element
) -> list[Step]:
    """`weights` has an axis for each of `spans`, which ascend."""
    shape, x, out, _ = operands
    is_read = not isinstance(weights, Unread)
    rules = _rules(x, weights.cval, is_read and bool(cast(weights.dense, sums).all()))
    problem = Problem(
        shape, tuple(spans), tuple(spans.values()), "dense", x, sums, out, rules=rules
    )
    if sum(taps > 1 for taps in problem.taps) > MAX_AXES:
        raise Rare
    return [Step(problem._replace(rank_one=bool(weights.factors)), weights)]


def _rules(x: Element, cval: float, has_no_zero: bool) -> Rules:
    """A zero weight changes nothing unless it meets NaN or Inf."""
    may_meet = x.kind == "float" or not math.isfinite(cval)
    return Rules(skip_zeros=may_meet and not has_no_zero, truncate=True)


def _is_complex(array: Any) -> bool:
    return array is not None and array.dtype.kind == "c"


def _plan(options: tuple[Any, ...], inputs: Inputs, out: Any) -> PlannedCall:
    _, device, describe, dtype, known, arguments = options
    x = arrays.as_operand(inputs[0], "input")
    kernel = None if inputs[1] is None else arrays.as_operand(inputs[1], "weights")
    taps = kernel if known is None else np.frombuffer(known[2], known[0]).reshape(known[1])
    if out is not None and out.shape != x.shape:
        raise RuntimeError(f"output shape not correct: it is {out.shape}, and not {x.shape}")
    dtype = next(each for each in (dtype, getattr(out, "dtype", None), x.dtype) if each is not None)
    if dtype.kind not in "biuf" or _is_complex(taps) or not x.size or not x.ndim:
        raise Rare
    result, gpu = element_of(dtype), machine_for(device, x, out)
    work = describe(Operands(x.shape, element_of(x.dtype), result, taps), *arguments)
    terms = [[(_plan_of(each.problem, gpu), each.weights) for each in term] for term in work.terms]

    def record(call: Recorder, x: View, kernel: View | None, out: View) -> None:
        ends = [out] if len(terms) == 1 else [call.scratch(x.shape, result) for _ in terms]
        spares = [call.scratch(x.shape, result) for _ in range(min(max(map(len, terms)) - 1, 2))]
        for term, end in zip(terms, ends, strict=True):
            source = x
            for done, (plan, weights) in enumerate(term):
                target = end if done == len(term) - 1 else spares[done % 2]
                plan.runner(
                    call, source, weights if kernel is None else weights.reading(kernel), target
                )
                source = target
        if len(terms) > 1:
            _combine(call, ends, call.result(out), work.magnitude)

    out = checked_out(out, x.shape, result)
    return PlannedCall(terms[0][0][0], (x, kernel), out, x.shape, result, _no_fill, record)


def _plan_of(problem: Problem, gpu: Any) -> Plan:
    try:
        layout_of(problem if not problem.is_separable else problem.along(len(problem.axes) - 1))
    except Unsuitable:
        raise Rare from None
    return OPERATION.plan(problem, gpu, _AUTO)


def _combine(call: Recorder, terms: list[View], target: View, magnitude: bool) -> None:
    kernel = launch.kernel(__file__, "combine", ELEMENT=target.element, MAGNITUDE=magnitude)
    grid = ceil_div(target.size, _COMBINED_CELLS), 1, 1
    params = CombineParams((*terms, None)[:3], target, np.int64(target.size))
    call.launch(Launch(kernel, grid, (256, 1, 1)), params)


def _no_fill(*arrays: Any) -> None:
    raise AssertionError("a CuPy array is filtered on its GPU")
