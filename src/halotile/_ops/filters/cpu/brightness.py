"""How far the magnitudes in a block of rows differ, which says whether an FFT may have it."""

import math

from halotile._core.elements import int32
from halotile._cpu.language import Value
from halotile._ops.filters.cpu.passes import Rows


def of_input(io: Rows, width: Value) -> tuple[Value, Value]:
    """The least and greatest sum of magnitudes down half a window's height. NaN counts as Inf.

    Each window holds such a run whole. Ghost cells do not count as dim, since each window also
    reaches into the array.
    """
    k, now, lanes = io.k, io.now, io.lanes
    least = k.variable(k.constant(math.inf, io.sums, lanes))
    (most,), height = io.zeros(1), now.rows + io.stage.rows - 1
    top, bottom = now.top.max(0), now.bottom.min(height)
    run = ((io.stage.rows + 1) >> 1).min(bottom - top).max(1)
    left, right, end = (edge.to(int32) for edge in (now.left, now.right, width))
    with k.loop(top - (top + run - 1) // run * run, height, run) as row:
        inside = (row >= top) & (row < bottom)
        first = inside.select(row.min(bottom - run), row.max(0))
        for start, vectors in io.strips((4, 1), width):
            totals = io.zeros(vectors)
            with k.loop(first, (row + run).min(height)) as line:
                for v, cells in enumerate(io.read(io.source(line) + start, vectors)):
                    totals[v].add(abs(cells))
            for v, total in enumerate(totals):
                column = _columns(io, start + v * lanes)
                size = (column < end).select(total.is_nan().select(math.inf, total), 0)
                most.set(most.max(size))
                real = inside & (column >= left) & (column < right)
                least.set(real.select(least.min(size), least))
    return _smallest(least), -_smallest(-most)


def least_output(io: Rows) -> Value:
    """The smallest magnitude that the pass has written."""
    k = io.k
    least = k.variable(k.constant(math.inf, io.sums, io.lanes))
    with k.loop(io.now.rows) as row:
        for start, _ in io.strips((1,)):
            smaller = least.min(abs(io.target(row).load(start, io.lanes)))
            least.set((_columns(io, start) < io.now.width.to(int32)).select(smaller, least))
    return _smallest(least)


def _columns(io: Rows, start: Value) -> Value:
    return io.k.constant(range(io.lanes), int32, io.lanes) + start.to(int32)


def _smallest(vector: Value) -> Value:
    if vector.lanes == 1:
        return vector
    half = vector.lanes // 2
    return _smallest(vector.shuffle(range(half)).min(vector.shuffle(range(half, vector.lanes))))
