"""Cutting a rank filter into tasks, and running a kernel over them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arguments, arrays
from halotile._core.elements import Array
from halotile._core.integers import ceil_div, even_part, odd_multiple, round_up
from halotile._core.machine import Cpu
from halotile._core.plan import Plan
from halotile._cpu.pool import Job
from halotile._ops.rank.cpu.slabs import Axis, Geometry
from halotile._ops.rank.keys import keys_of
from halotile._ops.rank.layout import Layout, Three
from halotile._ops.rank.problem import RankProblem

SLACK = 6 * arrays.CACHE_LINE  # bytes after a slab, into which whole groups of vectors may run
_LINE_BYTES = (2048, 16384)  # enough for the prefetchers, and little enough for the first cache
_TASKS_PER_THREAD = 6
_TASK_SECONDS = (4e-6, 0.02)  # enough to repay a task's setup, and little enough for Ctrl-C


class RankTiling(NamedTuple):
    tile: tuple[int, ...]  # outputs along each axis of the array
    layout: Layout
    extents: Three  # outputs along z, y and x
    pitch: int  # keys from one line of a slab to the next
    slab: int  # keys from one slab to the next


def _ring_tiling(problem: RankProblem, layout: Layout, extents: Three) -> RankTiling:
    (_, lines, width), size = layout.patch(extents), problem.x.size
    pitch = round_up(width * size, arrays.CACHE_LINE)
    slab = odd_multiple(lines * pitch + SLACK, arrays.CACHE_LINE)
    tile = layout.along_axes(extents, problem.shape)
    return RankTiling(tile, layout, extents, pitch // size, slab // size)


def line_bytes(width: Any, cpu: Cpu, layout: Layout, slabs: int) -> int:
    """The knob `width`, for a kernel that keeps so many slabs."""
    if width is not None:
        return arguments.integer(width, "width", 1)
    least, most = _LINE_BYTES
    lines = slabs * (3 * layout.halos[1] + 1)
    return min(max(cpu.l1 // 3 // lines, min(least, cpu.l2 // 2 // lines), 256), most)


def swept(
    problem: RankProblem, cpu: Cpu, layout: Layout, slabs: int, width: int, seconds: float
) -> RankTiling:
    """Tiles that are long along z, for a kernel that keeps only its latest `slabs` slabs."""
    (depth, height, length), (halo_z, halo_y, halo_x) = layout.sizes, layout.halos
    column = layout.channels * problem.x.size
    shortest, longest = _TASK_SECONDS
    affordable = max(int(longest / seconds * math.prod(problem.shape)) // layout.channels, 64)
    columns = even_part(length, min(max(width // column, 4 * halo_x, 1), affordable))
    columns = min(length, round_up(columns, arrays.CACHE_LINE // math.gcd(column, 64)))
    fitting = cpu.l2 // 4 // (slabs * (columns + halo_x) * column) - halo_y
    lines = even_part(height, min(max(fitting, 2 * halo_y, 1), ceil_div(affordable, columns)))
    across = max(layout.tiles((depth, lines, columns)), 1)
    # Each band loads its halo again, so there are fewer where the halo is deep.
    wanted = min(_TASKS_PER_THREAD * cpu.threads if cpu.threads > 1 else 1, seconds / shortest)
    bands = min(wanted / across, max(depth / (12 * halo_z + 1), cpu.threads / across))
    count = math.ceil(max(bands, seconds / longest / across, 1))
    if across * count % cpu.threads and across * count < wanted:
        count = round_up(count, cpu.threads)
    return _ring_tiling(problem, layout, (ceil_div(depth, count), lines, columns))


def widths(problem: RankProblem, cpu: Cpu) -> list[dict[str, int]]:
    """The settings that `tune` tries."""
    return [{"width": width} for width in (512, 1024, 2048, 4096, 16384)]


class TiledRunner:
    """Runs a kernel whose numbers are `numbers(geometry)`, and whose table starts with `words`."""

    def __init__(
        self,
        plan: Plan,
        kernel: int,
        numbers: Callable[[Geometry], tuple[Any, ...]],
        words: Sequence[int] | Array,
    ) -> None:
        self._problem: RankProblem = plan.problem
        self._tiling: RankTiling = plan.schedule.tiling
        self._schedule, self._kernel, self._numbers = plan.schedule, kernel, numbers
        self._words = np.asarray(words, np.int64)
        self._job = functools.lru_cache(maxsize=8)(self._new_job)
        self._is_usable = functools.lru_cache(maxsize=16)(self._has_plain_lines)

    def __call__(self, x: Array, fill: int, out: Array) -> bool:
        if not (x.dtype.isnative and self._is_usable(x.strides)):
            source, x = x, self._staged(x.dtype.newbyteorder("="))
            x[...] = source
        result = out if self._is_usable(out.strides) else self._staged(out.dtype)
        job, table = self._job(x.strides, result.strides, fill)
        job(x, result, table, met_nan := np.zeros(1, bool))
        if result is not out:
            out[...] = result
        return bool(met_nan[0])

    def _staged(self, dtype: np.dtype[Any]) -> Array:
        """An array of the problem's shape, whose lines are dense."""
        order = self._tiling.layout.order
        array = arrays.empty(tuple(self._problem.shape[axis] for axis in order), self._problem.x)
        return array.view(dtype).transpose(np.argsort(order))

    def _has_plain_lines(self, strides: tuple[int, ...]) -> bool:
        """A line of one axis may have any stride. One that joins several must be dense."""
        layout, step = self._tiling.layout, self._problem.x.size
        if len(layout.x) == layout.channels == 1:
            return True
        for axis in reversed(layout.x + layout.c):
            if self._problem.shape[axis] > 1 and strides[axis] != step:
                return False
            step *= self._problem.shape[axis]
        return True

    def _new_job(
        self, strides: tuple[int, ...], out_strides: tuple[int, ...], fill: int
    ) -> tuple[Job, Array]:
        problem, tiling, layout = self._problem, self._tiling, self._tiling.layout
        steps = [(strides[r[0]], out_strides[r[0]]) if r else (0, 0) for r in (layout.z, layout.y)]
        dense, last = (layout.channels * problem.x.size,) * 2, layout.x[0]
        is_one_axis = len(layout.x) == layout.channels == 1
        steps.append((strides[last], out_strides[last]) if is_one_axis else dense)
        parts, axes = [self._words], []
        cuts = zip(tiling.extents, layout.counts(tiling.extents), strict=True)
        for span, cut, step in zip(layout.spans, cuts, steps, strict=True):
            ghosts = sum(map(len, parts))
            axes.append(Axis(span.size, *cut, span.taps - 1, span.before, ghosts, *step))
            parts.append(span.ghosts())
        batch = [(problem.shape[a], strides[a], out_strides[a]) for a in reversed(layout.batch)]
        geometry = Geometry(
            *(axes[0], axes[1], axes[2], layout.channels, tiling.pitch, tiling.slab),
            batch_rank=len(batch),
            batch=sum(map(len, parts)),
            fill=fill,
            fill_is_nan=problem.x.kind == "float" and fill == keys_of(problem).nan,
        )
        job = Job(
            self._kernel,
            self._numbers(geometry),
            tasks=layout.tiles(tiling.extents),
            seconds=self._schedule.seconds,
            scratch_bytes=self._schedule.scratch_bytes,
        )
        return job, np.concatenate([*parts, np.array(batch, np.int64).ravel()])
