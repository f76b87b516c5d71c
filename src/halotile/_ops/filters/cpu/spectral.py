"""Any kernel by `numpy.fft` in float64, one overlapping tile at a time.

An FFT spreads a NaN, and the rounding error of its largest cells, over the whole tile. A box filter
of the cells' magnitudes tells which outputs that would harm, and those are summed directly.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array, cast, float64
from halotile._core.integers import ceil_div, power_above
from halotile._core.plan import Plan
from halotile._core.threads import using_threads
from halotile._cpu.pool import checkpoint, run_python
from halotile._ops.filters import weights as kernels
from halotile._ops.filters.boundary import Span, padded_window
from halotile._ops.filters.cpu import direct, separable
from halotile._ops.filters.cpu.program import runner_of
from halotile._ops.filters.problem import Problem
from halotile._ops.filters.weights import Weights

_POINTS = 1 << 16  # in a tile, unless the kernel needs more: the transforms then stay in cache
_PATCH = 4096  # outputs that are summed directly together
_PATCH_TAPS = 1 << 32  # or fewer, so that their taps take a fraction of a second
# How many times dimmer than its tile a window may be, by the size of the type of the sums.
_CONTRAST = {4: 2.0**24, 8: 2.0**8}

_box = functools.lru_cache(maxsize=4)(kernels.box)


class FftTiling(NamedTuple):
    tile: tuple[int, ...]  # outputs along each axis of the array
    lengths: tuple[int, ...]  # of the transform along each filtered axis


def tiling_of(problem: Problem) -> tuple[FftTiling, float, int]:
    """The tiling, its estimated seconds, and the bytes that a thread needs."""
    others = math.prod(n for a, n in enumerate(problem.shape) if a not in problem.axes)
    most = max(2 * _POINTS, math.prod(2.7 * taps for taps in problem.taps))

    def seconds(lengths: Sequence[int]) -> float:
        spans, points = zip(problem.spans, lengths, strict=True), math.prod(lengths)
        tiles = math.prod(ceil_div(span.outputs, n - span.taps + 1) for span, n in spans)
        nanoseconds = 14 + math.log2(points) / 2 + 3 * max(0, math.log2(points / _POINTS))
        return (
            tiles * others * (1 + problem.skips) + 0.5
        ) * points * nanoseconds / 1e9 + tiles / 1e4

    # Lengthen the axis that gains most, for as long as one gains and the tile stays small.
    lengths = tuple(
        _quick(min(2 * span.taps, max(span.padded, span.taps))) for span in problem.spans
    )
    while True:
        longer = (
            (*lengths[:axis], _quick(length * eighths // 8 + 1), *lengths[axis + 1 :])
            for axis, length in enumerate(lengths)
            for eighths in (8, 15)
        )
        best = min([lengths, *(each for each in longer if math.prod(each) <= most)], key=seconds)
        if best == lengths:
            break
        lengths = best
    tile, room = list(problem.shape), max(1, _POINTS // math.prod(lengths))
    for axis in reversed(range(len(tile))):
        if axis not in problem.axes:
            tile[axis] = max(1, min(tile[axis], room))
            room //= tile[axis]
    for (axis, span), length in zip(problem.span_of.items(), lengths, strict=True):
        tile[axis] = max(1, min(length - span.taps + 1, span.outputs))
    scratch = 8 * max(math.prod(lengths), _POINTS) * (7 + 3 * problem.skips)
    return FftTiling(tuple(tile), lengths), seconds(lengths), scratch


def _quick(least: int) -> int:
    """The next length that is a power of two, or three or five times one."""
    return min(odd * power_above(ceil_div(least, odd)) for odd in (1, 3, 5))


def run(plan: Plan, x: Array, weights: Weights, out: Array) -> None:
    problem: Problem = plan.problem
    tile, lengths = plan.schedule.tiling
    shape = [problem.span_of[a].taps if a in problem.axes else 1 for a in range(x.ndim)]
    with np.errstate(all="ignore"):
        spectrum = np.fft.rfftn(weights.dense.reshape(shape), lengths, problem.axes).conj()
    counts = [ceil_div(size, extent) for size, extent in zip(out.shape, tile, strict=True)]

    def task(number: int) -> None:
        corner = zip(np.unravel_index(number, counts), tile, out.shape, strict=True)
        outputs = tuple(slice(i * n, min((i + 1) * n, size)) for i, n, size in corner)
        with using_threads(1), np.errstate(all="ignore"):
            sums = _tile(plan, x, weights, spectrum, _with_halo(problem, outputs))
            direct.convert(plan, sums, out[outputs])

    run_python(task, math.prod(counts))


def _tile(
    plan: Plan, x: Array, weights: Weights, spectrum: Array, window: tuple[slice, ...]
) -> Array:
    problem: Problem = plan.problem
    spans, renormalize = problem.span_of, problem.spans[0].boundary == "renormalize"

    def values(cells: Array) -> Array:
        cells = cast(cells, float64)
        return np.where(np.isnan(cells), 0, cells) if problem.omit_nan else cells

    def present(cells: Array) -> Array:
        return 1.0 - (np.isnan(cast(cells, float64)) & problem.omit_nan)

    layers = [padded_window(x, spans, window, 0 if renormalize else weights.cval, values)]
    if problem.skips:
        layers.append(padded_window(x, spans, window, 0 if renormalize else 1, present))
    sums, doubts = zip(*(_transformed(plan, cells, spectrum) for cells in layers), strict=True)
    doubt = doubts[0]
    if problem.skips:  # dividing by a small weight magnifies the error
        faint = np.abs(sums[1]) < abs(weights.total) / _CONTRAST[problem.sums.size]
        doubt = doubt | doubts[1] | (faint & ~_empty(plan, layers[1]))
    for patch in _patches(problem, doubt):
        for cells, total in zip(layers, sums, strict=True):
            checkpoint()
            part = cells[_with_halo(problem, patch)]
            inner = _inner(problem, part.shape)._replace(form="dense")
            runner_of(direct.METHOD, inner, plan.machine)(part, weights, total[patch])
    return np.asarray(sums[0] / (sums[1] / weights.total) if problem.skips else sums[0])


def _transformed(plan: Plan, cells: Array, spectrum: Array) -> tuple[Array, Array]:
    """The sums over a tile, and which of them cannot be trusted."""
    problem: Problem = plan.problem
    lengths, axes, local = plan.schedule.tiling.lengths, problem.axes, _means(plan, np.abs(cells))
    finite = cells if np.isfinite(local).all() else np.where(np.isfinite(cells), cells, 0)
    checkpoint()
    frequencies = np.fft.rfftn(finite, lengths, axes)
    frequencies *= spectrum
    checkpoint()
    sums = np.fft.irfftn(frequencies, lengths, axes)[tuple(map(slice, local.shape))]
    checkpoint()
    typical = math.sqrt(np.square(finite).mean())
    doubt = (local > 0) & (local < typical / _CONTRAST[problem.sums.size])
    doubt |= np.isinf(local) | ~np.isfinite(sums)
    sums[local == 0] = 0
    sums[np.isnan(local)] = np.nan
    return sums, doubt


def _empty(plan: Plan, presence: Array) -> Array:
    return np.asarray(_means(plan, presence) == 0)


def _means(plan: Plan, cells: Array) -> Array:
    inner = _inner(plan.problem, cells.shape)
    means = np.empty(inner.out_shape)
    runner_of(separable.METHOD, inner, plan.machine)(cells, _box(inner.taps, 0), means)
    return means


def _inner(problem: Problem, shape: tuple[int, ...]) -> Problem:
    """A box over a tile that already has its halo."""
    spans = (Span(shape[a], span.taps, 0, 0, "constant") for a, span in problem.span_of.items())
    return Problem(shape, problem.axes, tuple(spans), "box", float64, float64, float64)


def _with_halo(problem: Problem, outputs: tuple[slice, ...]) -> tuple[slice, ...]:
    halos = {axis: span.taps - 1 for axis, span in problem.span_of.items()}
    return tuple(slice(s.start, s.stop + halos.get(axis, 0)) for axis, s in enumerate(outputs))


def _patches(problem: Problem, doubt: Array) -> Iterator[tuple[slice, ...]]:
    if not doubt.any():
        return
    outputs = min(_PATCH, _PATCH_TAPS / math.prod(problem.taps))
    side = round(outputs ** (1 / len(problem.axes)))
    steps = [side if axis in problem.axes else n for axis, n in enumerate(doubt.shape)]
    cuts = (
        [slice(i, min(i + step, n)) for i in range(0, n, step)]
        for n, step in zip(doubt.shape, steps, strict=True)
    )
    yield from (patch for patch in itertools.product(*cuts) if doubt[patch].any())
