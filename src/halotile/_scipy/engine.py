"""Real filters under SciPy's rules, planned once for each kind of call."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from halotile._core import elements
from halotile._core.elements import Array, Element, float64, int64
from halotile._core.machine import Cpu, this_cpu
from halotile._core.overlap import may_overlap
from halotile._core.plan import Algorithm, Plan
from halotile._ops.filters import weights as kernels
from halotile._ops.filters.algorithms import OPERATION, Runner
from halotile._ops.filters.boundary import Span, padded_window
from halotile._ops.filters.call import REMEMBERED_BYTES
from halotile._ops.filters.cpu import bands
from halotile._ops.filters.cpu.layout import SHORT_ROW
from halotile._ops.filters.problem import MAX_AXES, Problem, Rules, check_radius
from halotile._ops.filters.weights import Weights
from halotile._scipy.temporaries import MOST_BYTES, Temporary

_SPARE = Temporary()
_DIRECT, _SEPARABLE = Algorithm("direct"), Algorithm("separable")
_FUSED_SCRATCH = 4 << 20  # bytes; with more, the halos cost more than a pass over the array
_EPSILON = 2.0**-52

Step = tuple[Runner, Weights]


class Line(NamedTuple):
    """A filter along one axis."""

    axis: int
    taps: int
    weights: bytes | None  # of float64s; None for their mean
    centre: int
    boundary: str


def filter_lines(x: Array, out: Array, lines: tuple[Line, ...], cval: float) -> None:
    """One after the other, each result having the type of `out`."""
    prepare: Callable[..., list[Step]] = _remembered_lines
    for line in lines:
        if line.taps * 8 > REMEMBERED_BYTES:
            prepare = _lines
    _run(prepare(x.shape, x.dtype, out.dtype, lines, cval, this_cpu()), x, out)


def filter_densely(
    x: Array, out: Array, kernel: Array, spans: tuple[Span, ...], cval: float, skip_zeros: bool
) -> None:
    """`kernel` and `spans` cover every axis. The sums have the kernel's type: float64 or int64."""
    if x.ndim > MAX_AXES and sum(span.taps > 1 for span in spans) > MAX_AXES:
        _filter_many_axes(x, out, kernel, spans, cval, skip_zeros)
        return
    facts = (kernel.dtype, spans, x.dtype, out.dtype, cval, skip_zeros, this_cpu())
    if kernel.nbytes <= REMEMBERED_BYTES:
        _run(_remembered_dense(kernel.tobytes(), *facts), x, out)
    else:
        _run(_dense(kernel.tobytes(), *facts), x, out)


def by_components(
    real: Callable[[Array, Array, Array, float], None],
    x: Array,
    kernel: Array,
    out: Array,
    cval: Any,
) -> None:
    """A complex filter, from `real(x, kernel, out, cval)`."""
    if x.dtype.kind != "c" and np.iscomplexobj(cval):
        raise ValueError("Cannot provide a complex-valued cval when the input is real.")
    x, fill = x.copy() if may_overlap(x, out) else x, complex(cval)
    real(x.real, kernel.real, out.real, fill.real)
    if kernel.dtype.kind != "c":
        real(x.imag, kernel, out.imag, fill.imag)
        return
    real(x.real, kernel.imag, out.imag, fill.real)
    if x.dtype.kind == "c":
        term = np.empty(out.shape, x.real.dtype.name)
        real(x.imag, kernel.imag, term, fill.imag)
        out.real -= term
        real(x.imag, kernel.real, term, fill.imag)
        out.imag += term


def _run(steps: Sequence[Step], x: Array, out: Array) -> None:
    if not out.size:
        return
    result = out
    if not out.dtype.isnative or may_overlap(x, out):
        result = np.empty(out.shape, out.dtype.newbyteorder("="))
    spare = _SPARE.empty(out.shape, result.dtype) if len(steps) > 1 else result
    for done, (runner, weights) in enumerate(steps):  # to and fro, so as to end in `result`
        target = result if (len(steps) - done) % 2 else spare
        runner(x, weights, target)
        x = target
    if result is not out:
        out[...] = result


def _element(dtype: np.dtype[Any]) -> Element:
    if dtype.kind not in "biu" and dtype.char not in "fd":
        raise RuntimeError(f"array type {dtype!r} not supported")
    return elements.uint8 if dtype.kind == "b" else elements.element_of(dtype)  # as C sees a bool


def _lines(
    shape: tuple[int, ...],
    x_type: np.dtype[Any],
    out_type: np.dtype[Any],
    lines: tuple[Line, ...],
    cval: float,
    cpu: Cpu,
) -> list[Step]:
    for line in lines:
        check_radius(line.taps // 2, f"a filter of {line.taps:,} weights")
    x, out = _element(x_type), _element(out_type).native
    steps, rest = list[Step](), list(lines)
    while rest:
        count = 1
        while count < min(len(rest), MAX_AXES) and _fuses(
            rest[count - 1], rest[count], shape, cval
        ):
            count += 1
        plan = _plan(shape, x, out, rest[:count], cpu)
        while count > 1 and plan.schedule.scratch_bytes > _FUSED_SCRATCH:
            count -= 1
            plan = _plan(shape, x, out, rest[:count], cpu)
        if count == MAX_AXES and math.prod(shape) * out.size <= MOST_BYTES:
            # Two sweeps in bands are quicker than one of any other kind.
            first = _plan(shape, x, out, rest[:1], cpu)
            others = _plan(shape, out, out, rest[1:count], cpu)
            if all(bands.suits(each.problem, cpu, cval) for each in (first, others)):
                count, plan = 1, first
        group, rest, x = rest[:count], rest[count:], out
        if plan.problem.form == "box":
            weights = kernels.box([line.taps for line in group], cval)
        else:
            weights = Weights("separable", cval, [_factor(line, out) for line in group])
        in_bands = bands.suits(plan.problem, cpu, cval)
        steps.append((bands.BandRunner(plan, weights) if in_bands else plan.runner, weights))
    return steps


def _fuses(first: Line, then: Line, shape: tuple[int, ...], cval: float) -> bool:
    """Whether both can run on one tile, whose ghost cells then go through the first as well."""
    return (
        first.axis < then.axis
        and min(first.taps, then.taps) > 1
        and (then.boundary != "constant" or cval == 0)
        and math.prod(shape[then.axis :]) >= SHORT_ROW
    )


def _plan(shape: tuple[int, ...], x: Element, out: Element, lines: list[Line], cpu: Cpu) -> Plan:
    spans = tuple(
        Span(shape[line.axis], line.taps, line.centre, line.taps - 1 - line.centre, line.boundary)
        for line in lines
    )
    form: Any = "box" if lines[0].weights is None else "separable"
    axes = tuple(line.axis for line in lines)
    problem = Problem(shape, axes, spans, form, x, float64, out, rules=Rules(exact=True))
    return OPERATION.plan(problem, cpu, _SEPARABLE)


def _factor(line: Line, out: Element) -> Array:
    """SciPy takes weights that mirror each other within 2⁻⁵² as equal, however small they are.

    Here they must also agree to twelve digits: their own, or for integers the largest weight's.
    """
    taps = np.frombuffer(line.weights or b"").copy()
    half = line.taps // 2
    if line.taps % 2 == 0 or (taps == taps[::-1]).all():
        return taps
    left, right = taps[:half], taps[:half:-1]
    scale = np.abs(left) if out.kind == "float" else np.abs(taps).max()
    with np.errstate(all="ignore"):
        for sign in (1, -1):
            if (np.abs(left - sign * right) <= np.minimum(1e-12 * scale, _EPSILON)).all():
                right[:] = sign * left
                break
    return taps


def _dense(
    kernel: bytes,
    sums: np.dtype[Any],
    spans: tuple[Span, ...],
    x_type: np.dtype[Any],
    out_type: np.dtype[Any],
    cval: float,
    skip_zeros: bool,
    cpu: Cpu,
) -> list[Step]:
    x, out = _element(x_type), _element(out_type).native
    axes = tuple(a for a, span in enumerate(spans) if span.taps > 1) or (len(spans) - 1,)
    taps = np.frombuffer(kernel, sums).reshape([spans[axis].taps for axis in axes])
    # A zero weight changes nothing unless it meets NaN or Inf, and looking for it takes time.
    hides = skip_zeros and not taps.all() and (x.kind == "float" or not math.isfinite(cval))
    problem = Problem(
        *(tuple(span.size for span in spans), axes, tuple(spans[axis] for axis in axes), "dense"),
        *(x, float64 if sums.kind == "f" else int64, out),
        rules=Rules(exact=True, skip_zeros=hides),
    )
    return [(OPERATION.plan(problem, cpu, _DIRECT).runner, Weights("dense", cval, dense=taps))]


_remembered_lines = functools.lru_cache(maxsize=128)(_lines)
_remembered_dense = functools.lru_cache(maxsize=128)(_dense)


def _filter_many_axes(
    x: Array, out: Array, kernel: Array, spans: tuple[Span, ...], cval: float, skip_zeros: bool
) -> None:
    """The cells under the taps of all but two axes are stacked along a new one, slab by slab."""
    _element(x.dtype)
    *leading, _, _ = (axis for axis, span in enumerate(spans) if span.taps > 1)
    padded = {axis: spans[axis] for axis in leading}
    taps, first = [span.taps for span in padded.values()], leading[0]
    rest = [1 if axis in padded else span.taps for axis, span in enumerate(spans)]
    x, kernel = x.copy() if may_overlap(x, out) else x, kernel.reshape(-1, *rest)
    for index in range(out.shape[first] if out.size else 0):
        window = [slice(None)] * x.ndim
        window[first] = slice(index, index + taps[0])
        slab = padded_window(x, padded, tuple(window), cval, lambda cells: cells.astype(float))
        cells = sliding_window_view(slab, tuple(taps), tuple(leading))
        stack = np.moveaxis(cells, range(x.ndim, cells.ndim), range(len(taps)))
        stack = stack.reshape(len(kernel), *cells.shape[: x.ndim])
        inner = (
            Span(size, 1, 0, 0, span.boundary) if axis in padded else span
            for axis, (size, span) in enumerate(zip(stack.shape[1:], spans, strict=True))
        )
        window[first] = slice(index, index + 1)
        whole = Span(len(kernel), len(kernel), 0, 0, spans[0].boundary)
        filter_densely(stack, out[None, *window], kernel, (whole, *inner), cval, skip_zeros)
