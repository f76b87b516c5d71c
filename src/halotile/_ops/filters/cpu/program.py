"""A list of passes, bound to the strides of a call's arrays as a job for the sweep."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import Array, uint16
from halotile._core.integers import ceil_div, round_up
from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan
from halotile._cpu.compiler import Writer, compiled
from halotile._cpu.pool import Job
from halotile._ops.filters.boundary import Span
from halotile._ops.filters.cpu import ordered, rows
from halotile._ops.filters.cpu.layout import Four, SweepTiling, pitch_of, spans_of
from halotile._ops.filters.cpu.records import STAGES, TAPS, Axis, Scratch, Stage, Sweep
from halotile._ops.filters.cpu.rounding import reciprocal_of
from halotile._ops.filters.cpu.sweep import sweep
from halotile._ops.filters.problem import Problem
from halotile._ops.filters.weights import Weights

Runner: TypeAlias = Callable[[Array, Weights, Array], None]

_FALLBACK_FLOPS = 4e11  # a few times what a core does in a second
_LAYOUTS = 16  # pairs of strides that a runner remembers
_ROWS_PER_LINE = 16  # to be loaded together if a cache line holds that many rows' cells


class Part(NamedTuple):
    """One pass of a program."""

    writer: Writer
    spec: Hashable
    weights: int  # how many taps it is given
    along_z: bool = False
    shape: tuple[int, int, int] = (1, 1, 1)  # its taps along planes, rows and columns
    halo: int = 0
    group: int = 0
    divides: bool = False
    spare: int = 0  # rows of scratch for its own use
    fallback: tuple[Writer, Hashable] | None = None


class Packed(NamedTuple):
    """The values for one part."""

    taps: Array
    divisor: float = 1
    symmetry: int = 0


class Program:
    """The runner of `direct` and `separable`."""

    def __init__(
        self, plan: Plan, parts: Sequence[Part], pack: Callable[[Weights], Iterable[Packed]]
    ) -> None:
        self._plan, self._parts, self._pack = plan, parts, pack
        self._jobs: dict[Hashable, tuple[Job, Array]] = {}
        problem: Problem = plan.problem
        # All that the packing depends on, so that plans for other sizes share it.
        self._key = repr(
            (plan.method.name, plan.schedule.tiling.roles, problem._replace(shape=(), spans=()))
        ) + repr((problem.spans[0].boundary, [part.weights for part in parts]))

    def __call__(self, x: Array, weights: Weights, out: Array) -> None:
        bound = self._jobs.get(strides := (x.strides, out.strides))
        if bound is None:
            if len(self._jobs) >= _LAYOUTS:
                self._jobs.clear()
            bound = self._jobs[strides] = _bind(self._plan, self._parts, *strides)
        values = weights.packed.get(self._key)
        if values is None:
            values = weights.packed[self._key] = self._values(weights)
        bound[0](x, out, bound[1], values)

    def _values(self, weights: Weights) -> Array:
        problem: Problem = self._plan.problem
        fill = (0, 0) if problem.spans[0].boundary == "renormalize" else (weights.cval, 1)
        pieces: list[Any] = [fill, (weights.total if problem.skips else 1, 0)]
        if problem.sums == uint16:  # a box, which the store divides
            pieces[1] = (count := math.prod(problem.taps), reciprocal_of(count))
        for taps, divisor, symmetry in self._pack(weights):
            pieces += [(symmetry, divisor), taps]
        with np.errstate(all="ignore"):
            return np.concatenate([np.asarray(piece, problem.sums.name) for piece in pieces])


@functools.lru_cache(maxsize=64)
def runner_of(method: Method, problem: Problem, cpu: Cpu) -> Runner:
    """For an algorithm that hands parts of its work to another."""
    runner: Runner = Plan(problem, cpu, method, method.schedule(problem, cpu), "").runner
    return runner


def scratch_for(
    problem: Problem, spans: Four[Span], tiling: SweepTiling, parts: Sequence[Part]
) -> tuple[Scratch, list[int], int]:
    """Where a thread's buffers lie, which one each part writes, and the bytes of them all."""
    (z, y, x, _), extents = spans, tiling.extents
    pitch = pitch_of((extents.x + x.taps - 1) * extents.c, problem)
    planes, ring_rows = extents.z + z.taps - 1, tiling.step + y.taps - 1
    along_z = parts[0].along_z
    plane = (ring_rows | 1) * pitch
    block = plane * (extents.z if along_z else planes)
    end, targets = block + along_z * planes * pitch, list[int]()
    for part in parts:
        in_place = part.along_z or part.writer is ordered.settle
        targets.append(targets[-1] if in_place and targets else end)
        end += 0 if in_place else tiling.step * pitch
    layer = end + CACHE_LINE  # a row shorter than a vector is overrun
    spare = layer * (1 + problem.skips)
    loads = spare + (pitch + 3 * CACHE_LINE) * max(part.spare for part in parts)
    size = loads + 16 * planes * (1 if along_z else ring_rows)
    return Scratch(pitch, plane, ring_rows, block, spare, layer, loads), targets, size


class _Table:
    """The int64 words that a job reads."""

    def __init__(self) -> None:
        self.pieces: list[Array] = []

    def add(self, words: object) -> int:
        start = sum(map(len, self.pieces))
        self.pieces.append(np.asarray(words, np.int64).ravel())
        return start


def _bind(
    plan: Plan, parts: Sequence[Part], strides: tuple[int, ...], out_strides: tuple[int, ...]
) -> tuple[Job, Array]:
    problem: Problem = plan.problem
    tiling: SweepTiling = plan.schedule.tiling
    routine, table = functools.partial(compiled, target=plan.machine.target), _Table()
    roles = Four(*(_joined(axes, problem, strides, out_strides) for axes in tiling.roles))
    spans = spans_of(problem, roles)
    z, y, x, c = (
        _axis(span, extent, table.add(span.ghosts()), axes, strides, out_strides)
        for span, extent, axes in zip(spans, tiling.extents, roles, strict=True)
    )
    if c.size == 1:  # then a run of channels is a run of columns
        c = c._replace(stride=x.stride, out_stride=x.out_stride)
    tall = [abs(axis.stride) for axis in (z, y) if axis.size > 1]
    by_columns = min(tall, default=CACHE_LINE) < CACHE_LINE <= abs(x.stride)
    if by_columns:
        tiling = tiling._replace(step=round_up(_ROWS_PER_LINE, tiling.step))
    scratch, targets, scratch_bytes = scratch_for(problem, spans, tiling, parts)
    stages, offset = [], STAGES
    for part, target in zip(parts, targets, strict=True):
        places = (routine(part.writer, part.spec), offset * problem.sums.size, target)
        fallback = routine(*part.fallback) if part.fallback else 0
        stages.append(Stage(*places, *part.shape, part.halo, part.group, part.divides, fallback))
        offset += TAPS + part.weights
    batch = [
        (size, strides[axis], out_strides[axis])
        for axis, size in enumerate(problem.shape)
        if size > 1 and not any(axis in axes for axes in roles)
    ][::-1]
    load = rows.Load(problem.x, problem.sums, problem.skips, problem.omit_nan)
    store = _store(problem, x, c, plan.machine.target.lanes(problem.sums))
    z_stages = sum(part.along_z for part in parts)
    params = Sweep(
        *(z, y, x, c, scratch, tiling.step, 1 + problem.skips, len(batch), table.add(batch)),
        ring_lines=table.add(np.tile(np.arange(scratch.ring_rows) * scratch.pitch, 2)),
        lines=table.add(np.arange(max(tiling.step, z.tile + z.halo)) * scratch.pitch),
        stages=table.add(stages),
        z_stages=z_stages,
        other_stages=len(parts) - z_stages,
        prefetch=problem.bytes > plan.machine.l2 and not by_columns,
        load=routine(rows.load_by_columns if by_columns else rows.load_by_rows, load),
        store=routine(rows.store, store) if store else 0,
    )
    tasks = z.tiles * y.tiles * x.tiles * c.tiles * math.prod(size for size, _, _ in batch)
    kernel, seconds = routine(sweep, None), plan.schedule.seconds
    if parts[0].fallback:  # if it takes every block, Ctrl-C must still be seen in time
        seconds = max(seconds, problem.flops / _FALLBACK_FLOPS)
    job = Job(kernel, params, tasks=tasks, seconds=seconds, scratch_bytes=scratch_bytes)
    return job, np.concatenate(table.pieces)


def _joined(axes: tuple[int, ...], problem: Problem, *layouts: tuple[int, ...]) -> tuple[int, ...]:
    """The last of `axes` that both arrays lay out as one. Those before them become batch axes."""
    shape = problem.shape
    if len(axes) == 1:
        return axes
    kept: list[int] = []
    for axis in reversed([axis for axis in axes if shape[axis] > 1]):
        if kept and any(s[axis] != s[kept[0]] * shape[kept[0]] for s in layouts):
            break
        kept.insert(0, axis)
    return tuple(kept)


def _axis(
    span: Span, extent: int, ghosts: int, axes: tuple[int, ...], *layouts: tuple[int, ...]
) -> Axis:
    stride, out_stride = (strides[axes[-1]] if axes else 0 for strides in layouts)
    tiles = ceil_div(span.outputs, extent)
    cells = (span.taps - 1, span.before, span.size, ghosts)
    return Axis(span.outputs, min(extent, span.outputs), tiles, *cells, stride, out_stride)


def _store(problem: Problem, x: Axis, c: Axis, lanes: int) -> rows.Store | None:
    """None if the last pass can write the result as it is."""
    dense = c.out_stride == problem.out.size and x.out_stride == c.tile * c.out_stride
    narrowest = (x.outputs - (x.tiles - 1) * x.tile) * c.tile
    as_it_is = problem.out == problem.sums and not problem.skips
    if as_it_is and dense and c.tiles == 1 and narrowest >= lanes:
        return None
    return rows.Store(problem.sums, problem.out, problem.skips, problem.rules.exact)
