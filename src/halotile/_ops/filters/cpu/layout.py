"""How an array of any rank is seen as planes, rows, columns and channels, and cut into tiles.

It depends on shapes and never on strides, so the order of a sum does not depend on them either.
"""

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from halotile._core.arrays import CACHE_LINE
from halotile._core.integers import ceil_div, odd_multiple, round_up
from halotile._core.machine import Cpu
from halotile._ops.filters.boundary import Span
from halotile._ops.filters.problem import Problem

T = TypeVar("T")

SHORT_ROW = 12  # elements: a row with fewer leaves most lanes idle
_LONG_ROW = 256  # elements: so many channels make a row of their own
_LEAST_ROW = 128
_DEEP_BYTES = 3 << 20  # what a ring may take when a large halo keeps it out of the cache
_HALO_BYTES = 1 << 20  # of one row; a wider halo takes fewer channels at a time
_TASKS_PER_THREAD = 12  # so that a thread waits for at most a twelfth of its share at the end
_TASK_SECONDS = (4e-6, 0.01)  # enough to repay a task's setup, and little enough for Ctrl-C


class Four(NamedTuple, Generic[T]):
    """One value for each of planes, rows, columns and channels. A row holds columns × channels."""

    z: T
    y: T
    x: T
    c: T


class SweepTiling(NamedTuple):
    tile: tuple[int, ...]  # outputs along each axis of the array
    roles: Four[tuple[int, ...]]  # the axes that make up each of the four; any other is a batch
    extents: Four[int]  # outputs along each of the four
    step: int  # the rows that are computed at a time


def roles_of(problem: Problem) -> Four[tuple[int, ...]]:
    """A filtered axis has a role to itself, and neighbouring unfiltered axes may share one."""
    shape = problem.out_shape
    filtered = [a for a, span in problem.span_of.items() if span.taps > 1] or [problem.axes[-1]]
    trailing = tuple(range(filtered[-1] + 1, len(shape)))
    channels = math.prod(shape[filtered[-1] + 1 :])
    longest = max(range(len(shape)), key=lambda axis: (shape[axis], axis))
    others: list[tuple[int, ...]] = [(axis,) for axis in filtered if axis != longest]
    row = shape[filtered[-1]] * channels
    may_move = not (problem.rules.exact and longest in filtered) and len(others) < 3
    if row < SHORT_ROW and shape[longest] > 8 * row and may_move:
        roles, trailing = [*others, (longest,)], ()
    elif channels >= _LONG_ROW and len(filtered) < 3:
        roles, trailing = [*((axis,) for axis in filtered), trailing], ()
    else:
        roles = [(axis,) for axis in filtered]
    if len(roles) == 1:  # unfiltered rows let one task take many short ones
        roles.insert(0, tuple(range(roles[0][0])))
    z, y, x = [(), *roles][-3:]
    return Four(z, y, x, trailing)


def spans_of(problem: Problem, roles: Four[tuple[int, ...]]) -> Four[Span]:
    spans, boundary = problem.span_of, problem.spans[0].boundary

    def span(axes: tuple[int, ...]) -> Span:
        filtered = [spans[axis] for axis in axes if axis in spans and spans[axis].taps > 1]
        size = math.prod(problem.shape[axis] for axis in axes)
        return filtered[0] if filtered else Span(size, 1, 0, 0, boundary)

    return Four(*map(span, roles))


def pitch_of(elements: int, problem: Problem) -> int:
    """Bytes for a row: an odd number of cache lines, so that rows fall in different sets."""
    return odd_multiple(elements * problem.sums.size, CACHE_LINE)


def cut(
    problem: Problem, cpu: Cpu, roles: Four[tuple[int, ...]], step: int, width: int | None
) -> Four[int]:
    """The largest tile that the caches suit. `width` asks for that many elements in a row."""
    z, y, x, c = spans_of(problem, roles)
    cell = problem.sums.size * (1 + problem.skips)
    ring = min(step, max(y.outputs, 1)) + y.taps - 1
    if width is None:
        # Long rows let the prefetchers run, and the ring should keep to a part of the cache.
        least = max(min(_LONG_ROW, _DEEP_BYTES // (cell * ring)), 64)
        width = min(max(cpu.l2 // 4 // (cell * ring * z.taps), least), 16384 // problem.sums.size)
    columns = max(4 * (x.taps - 1), 1)  # so that the halo adds at most a quarter
    channels = _evenly(c.size, max(width // min(columns, max(x.outputs, 1)), 64), 16)
    channels = min(channels, max(_HALO_BYTES // (cell * x.taps), 1))
    columns = _evenly(x.outputs, max(width // channels, columns), 64 // math.gcd(channels, 64))
    row = pitch_of((columns + x.taps - 1) * channels, problem) * (1 + problem.skips)
    # Every tile loads its halo of planes again, so a deep halo is worth leaving the cache for.
    fitting = max(cpu.l2 // 2 // (row * ring), min(z.taps // 2, _DEEP_BYTES // (row * ring)), 4)
    planes = _evenly(z.outputs, min(fitting, 8 * z.taps), 1)
    return Four(planes if z.taps > 1 else 1, max(y.outputs, 1), columns, channels)


def share_out(
    problem: Problem,
    cpu: Cpu,
    roles: Four[tuple[int, ...]],
    extents: Four[int],
    step: int,
    seconds: float,
) -> SweepTiling:
    """Cut the tile into bands of whole steps, until there are tasks enough and none is long."""
    spans, (shortest, longest) = spans_of(problem, roles), _TASK_SECONDS
    cells = math.prod(problem.out_shape) or 1
    tasks = max(1, round(cells / math.prod(extents)))
    wanted = min(_TASKS_PER_THREAD * cpu.threads if cpu.threads > 1 else 1, seconds / shortest)
    # Each band loads its halo again, in every plane, so there are fewer where the halo is large.
    least_rows = spans.y.taps * (4 if spans.z.taps == 1 else 24)
    bands = min(wanted / tasks, max(extents.y / least_rows, 2 * cpu.threads / tasks))
    bands = max(bands, seconds / longest / tasks, 1)
    rows = min(extents.y, ceil_div(extents.y, math.ceil(bands) * step) * step)
    extents = _cut_across(spans, extents._replace(y=min(step, rows)), seconds / cells, seconds)
    extents = extents._replace(y=rows)
    if problem.form != "box":  # a box groups its planes from the first of each tile
        extents = _levelled(spans, extents, cpu.threads)
    tile = [1] * len(problem.shape)
    for axes, extent in zip(roles, extents, strict=True):
        _spread(tile, axes, extent, problem.out_shape)
    return SweepTiling(tuple(tile), roles, extents, min(step, rows))


def _cut_across(spans: Four[Span], step: Four[int], per_cell: float, seconds: float) -> Four[int]:
    """Cut a single step that would take long across, alike for any number of threads.

    Which columns share a tile decides which of them an FFT leaves to the direct pass.
    """
    shortest, longest = _TASK_SECONDS
    fair = max(min(seconds / _TASKS_PER_THREAD, longest), 10 * shortest)
    if (parts := int(per_cell * math.prod(step) / fair)) > 1:
        least = max(step.x // parts, ceil_div(_LEAST_ROW, step.c))
        unit = 64 // math.gcd(step.c, 64)
        step = step._replace(x=min(step.x, _evenly(spans.x.outputs, least, unit)))
    parts = int(per_cell * math.prod(step) / (10 * longest))
    return step._replace(z=ceil_div(step.z, max(parts, 1)))


def _levelled(spans: Four[Span], extents: Four[int], threads: int) -> Four[int]:
    """Take fewer planes at a time, if that gives tasks to threads that would idle at the end."""
    deep, *others = (ceil_div(max(s.outputs, 1), n) for s, n in zip(spans, extents, strict=True))
    places = round_up(deep * math.prod(others), threads)
    deep = min(places // math.prod(others), 2 * deep)
    return extents._replace(z=min(extents.z, ceil_div(max(spans.z.outputs, 1), deep)))


def _evenly(size: int, most: int, unit: int) -> int:
    """The extent, near `most`, of equal tiles that cover `size`, in whole `unit`s if several."""
    tiles = ceil_div(size, most)
    return max(size, 1) if tiles <= 1 else min(size, ceil_div(size, tiles * unit) * unit)


def _spread(tile: list[int], axes: Sequence[int], extent: int, shape: Sequence[int]) -> None:
    for axis in reversed(axes):
        tile[axis] = max(1, min(extent, shape[axis]))
        extent = ceil_div(extent, tile[axis])
