"""A window as runs along x, and its minimum or maximum as a short chain of tables.

The first table is the cells themselves. Each later one combines a few shifted copies of the one
before, and so holds the extreme of a block up to four times as long. The result combines shifted
copies of any of them: one for each run of a footprint (Urbach and Wilkinson, 2008), or a few of the
last table for a box. A box of n cells along an axis thus takes log₄ n passes.
"""

import functools
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import ceil_div
from halotile._core.plan import Plan
from halotile._ops.rank.layout import Layout, Three, window_of
from halotile._ops.rank.problem import RankProblem

_FAN_IN = 4
_PASS_COST = 2  # of storing a table, in loads


class Table(NamedTuple):
    """At each position, the extreme of the block of cells that starts there."""

    block: Three
    parts: tuple[Three, ...]  # the shifts of the table before, which make this one
    taken: tuple[Three, ...] = ()  # the shifts of this one that the result takes


def runs_of(window: Array) -> Array:
    """A row of (z, y, x, length) for each run of set cells."""
    edges = np.argwhere(np.diff(window, axis=2, prepend=False, append=False))
    return np.column_stack([edges[::2], edges[1::2, 2] - edges[::2, 2]])


@functools.lru_cache(maxsize=16)
def tables_of(problem: RankProblem, layout: Layout) -> tuple[Table, ...]:
    tables = [Table((1, 1, 1), ())]
    if problem.footprint is None:
        *inner, outer = [axis for axis in (2, 1, 0) if layout.halos[axis]] or [0]
        for axis in inner:
            _grow(tables, axis, layout.spans[axis].taps)
        length = layout.spans[outer].taps
        while (piece := tables[-1].block[outer]) * 2 * _FAN_IN < length:
            _grow(tables, outer, _FAN_IN * piece)
        taken = tuple(_with((0, 0, 0), outer, shift) for shift in _covering(piece, length))
        return (*tables[:-1], tables[-1]._replace(taken=taken))
    runs = runs_of(window_of(problem, layout))
    for length in np.unique(runs[:, 3]).tolist():
        starts = runs[runs[:, 3] == length, :3].tolist()
        pieces = ceil_div(length, tables[-1].block[2])
        if len(starts) * (pieces - 1) > pieces + _PASS_COST or pieces > _FAN_IN:
            _grow(tables, 2, length)
        last = tables[-1]
        shifts = _covering(last.block[2], length)
        taken = tuple((z, y, x + shift) for z, y, x in starts for shift in shifts)
        tables[-1] = last._replace(taken=last.taken + taken)
    return tuple(tables)


def loads_of(tables: tuple[Table, ...]) -> tuple[int, int]:
    """The cost in loads of all the tables at one position, and of one result."""
    building = sum(len(table.parts) + _PASS_COST for table in tables)
    return building, sum(len(table.taken) for table in tables) + _PASS_COST


def facts(plan: Plan) -> dict[str, str]:
    tables = tables_of(plan.problem, plan.schedule.tiling.layout)
    terms = sum(len(table.parts) + len(table.taken) for table in tables)
    return {"passes": f"{len(tables)}, with {terms - len(tables):,} comparisons for each cell"}


def _grow(tables: list[Table], axis: int, length: int) -> None:
    """Add tables until the last one's block is so long."""
    while (have := tables[-1].block[axis]) < length:
        # Five parts at once cost less than four and another pass.
        reach = length if length <= (_FAN_IN + 1) * have else _FAN_IN * have
        parts = tuple(_with((0, 0, 0), axis, shift) for shift in _covering(have, reach))
        tables.append(Table(_with(tables[-1].block, axis, reach), parts))


def _covering(piece: int, length: int) -> list[int]:
    """The starts of the fewest pieces that cover `length`. The last two may overlap."""
    return [*range(0, length - piece, piece), length - piece]


def _with(values: Three, axis: int, value: int) -> Three:
    z, y, x = (value if n == axis else each for n, each in enumerate(values))
    return z, y, x
