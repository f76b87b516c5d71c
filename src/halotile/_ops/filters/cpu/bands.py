"""SciPy's 1-D passes down and across dense images, with no copy of the input.

SciPy's order of taps and its float64 sums leave `separable` bound by its loads, and by its trips
through the cache. Here windows slide through registers, and one band's sums are all that is kept.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import Array, float64
from halotile._core.integers import ceil_div, round_up
from halotile._core.machine import CLOCK, Cpu
from halotile._core.plan import Plan
from halotile._cpu.compiler import compiled
from halotile._cpu.pool import Job
from halotile._ops.filters.boundary import Span
from halotile._ops.filters.cpu import band_kernels as kernels
from halotile._ops.filters.cpu import ordered
from halotile._ops.filters.cpu.band_kernels import Across, Axis, Down, Params, Scratch
from halotile._ops.filters.cpu.sliding import Order
from halotile._ops.filters.problem import Problem
from halotile._ops.filters.weights import Weights

_LEAST_LANES = 4  # two sums at a time would wait for each other
_LONGEST_ROW = 1 << 15  # elements under a pass across: a band of them takes up to 2 MB
_MOST_TAPS = {"separable": 513, "box": 160}  # a wider box is quicker by `separable`'s partial sums
_LEAST_PART = 2048  # elements of a row in a task, if only rows are filtered
_TASK_CYCLES = 10_000
_LAYOUTS = 16  # pairs of strides that a runner remembers
_ORDERS: dict[int, Order] = {1: "symmetric", -1: "antisymmetric", 0: "general"}


class _Images(NamedTuple):
    """An array as images × rows × columns × channels."""

    first_row_axis: int
    first_column_axis: int
    batch: int
    y: Span
    x: Span
    channels: int

    @property
    def length(self) -> int:
        """Elements in a row."""
        return self.x.size * self.channels


def _images_of(problem: Problem, lanes: int) -> _Images:
    shape, first, span = problem.shape, problem.axes[0], problem.spans[0]

    def unfiltered(size: int) -> Span:
        return Span(size, 1, 0, 0, "nearest")

    count, trailing = math.prod(shape[:first]), math.prod(shape[problem.axes[-1] + 1 :])
    if len(problem.axes) > 1:
        return _Images(first, first + 1, count, span, problem.spans[1], trailing)
    if trailing >= 2 * lanes:
        return _Images(first, first + 1, count, span, unfiltered(trailing), 1)
    return _Images(0, first, 1, unfiltered(count), span, trailing)


def suits(problem: Problem, cpu: Cpu, cval: float) -> bool:
    """For a separable problem or a box under SciPy's rules, whose result has the input's shape."""
    lanes, axes = cpu.target.lanes(float64), problem.axes
    if lanes < _LEAST_LANES or axes not in (axes[:1], (axes[0], axes[0] + 1)):
        return False
    images, pads_with_zeros = _images_of(problem, lanes), cval == 0 and math.copysign(1, cval) > 0
    return (
        all(1 < span.taps <= _MOST_TAPS[problem.form] for span in problem.spans)
        and (pads_with_zeros or all(span.boundary != "constant" for span in problem.spans))
        and min(images.y.size, images.x.size) >= lanes
        and (images.x.taps == 1 or (images.x.padded + lanes) * images.channels <= _LONGEST_ROW)
    )


class BandRunner:
    """For one set of weights. Arrays whose rows are not dense go to the plan's runner."""

    def __init__(self, plan: Plan, weights: Weights) -> None:
        self._plan, self._jobs = plan, dict[tuple[tuple[int, ...], ...], Job | None]()
        problem: Problem = plan.problem
        images = self._images = _images_of(problem, plan.machine.target.lanes(float64))
        self._table = np.concatenate([images.y.ghosts(), images.x.ghosts()])
        orders = (
            "box" if problem.form == "box" else _ORDERS[ordered.symmetry_of(weights.factors[n])]
            for n in range(len(problem.axes))
        )
        self._orders = [next(orders) if span.taps > 1 else None for span in (images.y, images.x)]
        if problem.form == "box":
            self._values = np.array([1, *_box_numbers(problem, images)], np.float64)
            self._starts = kernels.TAPS, kernels.TAPS + 1
        else:
            self._values = np.concatenate([(1, 1), *weights.factors])
            self._starts = kernels.TAPS, len(self._values) - images.x.taps

    def __call__(self, x: Array, weights: Weights, out: Array) -> None:
        try:
            job = self._jobs[x.strides, out.strides]
        except KeyError:
            if len(self._jobs) >= _LAYOUTS:
                self._jobs.clear()
            job = self._jobs[x.strides, out.strides] = self._bind(x, out)
        if job:
            job(x, out, self._table, self._values)
        else:
            self._plan.runner(x, weights, out)

    def _bind(self, x: Array, out: Array) -> Job | None:
        problem, images, target = self._plan.problem, self._images, self._plan.machine.target
        x_strides, out_strides = _strides(x, images), _strides(out, images)
        if not (x_strides and out_strides):
            return None
        lanes, (down, across) = target.lanes(float64), self._orders
        parts = 1 if across else max(1, images.length // _LEAST_PART)
        length = images.length // parts
        per_tap = 0.2 if problem.form == "box" else 0.5
        band_cycles = length * (10 + per_tap * (images.y.taps + images.x.taps))
        rows = lanes * math.ceil(_TASK_CYCLES / band_cycles)
        row_parts = ceil_div(images.y.size, rows)
        scratch = _scratch(images, length + parts, lanes)
        down_spec = Down(problem.x, problem.out, down, not across, _is_scaled(problem))
        across_spec = across and Across(problem.out, across, images.channels == 1)
        params = Params(
            Axis(*images.y[:3], ghosts=0, weights=self._starts[0]),
            Axis(*images.x[:3], ghosts=images.y.taps - 1, weights=self._starts[1]),
            *(images.channels, scratch, rows, row_parts, length, parts),
            *(problem.x.size, problem.out.size, *x_strides, *out_strides),
            reads_zeros=images.y.boundary == "constant",
            down=compiled(kernels.pass_down, down_spec, target),
            across=compiled(kernels.pass_across, across_spec, target) if across else 0,
        )
        bands = images.batch * parts * ceil_div(images.y.size, lanes)
        return Job(
            compiled(kernels.filter_bands, None, target),
            params,
            tasks=images.batch * parts * row_parts,
            seconds=bands * band_cycles / CLOCK,
            scratch_bytes=scratch.end,
        )


def _is_scaled(problem: Problem) -> bool:
    return problem.form == "box" and problem.x.native == float64


def _box_numbers(problem: Problem, images: _Images) -> list[float]:
    """SCALE, and what turns each pass's sums into means. Floats wait for the last pass."""
    down, across, scale = images.y.taps, images.x.taps, 1.0
    if _is_scaled(problem):
        scale = 2.0 ** -(down * across - 1).bit_length()
    waits = problem.out.kind == "float" or down == 1
    divisors = [down * scale, across * down * scale if waits else across]
    if kernels.divides(problem.out):
        return [scale, *divisors]
    return [scale, *(math.nextafter(1 / divisor, math.inf) for divisor in divisors)]


def _scratch(images: _Images, length: int, lanes: int) -> Scratch:
    """For up to `length` elements of a row."""
    vector, row = 8 * lanes, round_up(8 * length, CACHE_LINE)
    zeros = round_up(8 * (3 * lanes + images.y.taps), CACHE_LINE)
    pixels = zeros + 2 * row
    columns = pixels + lanes * images.channels * vector
    cells = images.x.padded * images.channels if images.x.taps > 1 else 0
    return Scratch(zeros, zeros + row, pixels, columns, columns + cells * vector)


def _strides(array: Array, images: _Images) -> tuple[int, int] | None:
    """From row to row and from image to image, or None if the array has no such strides."""
    rows, columns = images.first_row_axis, images.first_column_axis
    found = []
    for group in (slice(columns, None), slice(rows, columns), slice(rows)):
        pairs = zip(array.shape[group], array.strides[group], strict=True)
        axes = [(size, stride) for size, stride in pairs if size > 1] or [(1, 0)]
        if any(outer != size * inner for (_, outer), (size, inner) in itertools.pairwise(axes)):
            return None
        found.append(axes[-1][1])
    return (found[1], found[2]) if found[0] == array.itemsize else None
