"""The kernels of `by_rows`.

Several rows are in flight, so each load of x serves them all. Their lanes are then summed
together, in one tree of shuffles. Short rows spend most of their time in that tree, so they are
unrolled whole, with x in registers, and as many go through it at once as there are lanes.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import int32, int64
from halotile._cpu.language import Int, Kernel, Value
from halotile._ops.matvec.cpu.records import Spec
from halotile._ops.matvec.cpu.tiles import Tile, evens_and_odds


def long_rows(k: Kernel, spec: Spec) -> None:
    tile = Tile(k, spec, row_major=True)
    band = (tile.rows + (spec.rows - 1)) // spec.rows
    with k.loop(band) as first:
        rows = [(first + band * r).min(tile.rows - 1) for r in range(spec.rows)]
        for _, vector in tile.groups():
            for v, sums in enumerate(_dot_products(k, spec, tile, rows, vector)):
                for r in range(0, spec.rows, spec.lanes):
                    some = sums[r : r + spec.lanes]
                    totals = _sum_each(some.__getitem__, len(some))
                    tile.scatter(vector + v, rows[r : r + spec.lanes], totals)


def _dot_products(
    k: Kernel, spec: Spec, tile: Tile, rows: Sequence[Value], vector: Int
) -> Sequence[Sequence[Value]]:
    """sums[v][r], whose lanes are yet to be added."""
    lanes = spec.lanes
    sums = [k.accumulators(spec.rows, spec.sums, lanes) for _ in range(spec.vectors)]

    def x_registers(v: int, col: Value) -> Iterator[Value]:
        for offset in tile.offsets(spec.cols):
            x = tile.x(vector + v) + col + offset
            yield from evens_and_odds(x, spec) if spec.paired else [x.load(0, lanes).to(spec.sums)]

    def add_products(xs: Sequence[Value], matrix: Iterable[Value]) -> None:
        for r, values in enumerate(matrix):
            for v, x in enumerate(xs):
                sums[v][r].add_product(values, x)

    whole = tile.cols - tile.cols % spec.cols
    with k.loop(0, whole, spec.cols) as col:
        for row in rows:
            tile.prefetch(row, col, spec.cols)
        lines = [tile.load_many(row, col, spec.cols) for row in rows]
        for xs in zip(*(x_registers(v, col) for v in range(spec.vectors)), strict=True):
            add_products(xs, map(next, lines))
    for start in _rest(k, spec, whole, tile.cols):
        col = start.min(tile.cols - lanes)
        keep = _dropping(k, spec, start - col)
        rest = (tile.x(vector + v).load(col, lanes).to(spec.sums) for v in range(spec.vectors))
        add_products([keep(x) for x in rest], (keep(tile.load(row, col)) for row in rows))
    return sums


def _rest(k: Kernel, spec: Spec, first: Value, stop: Value) -> Iterator[Value]:
    """A loop over the registers that the unrolled steps leave. Often there can be only one."""
    if spec.cols == spec.lanes:
        with k.when(first < stop):
            yield first
    else:
        with k.loop(first, stop, spec.lanes) as start:
            yield start


def short_rows(k: Kernel, spec: Spec) -> None:
    tile = Tile(k, spec, row_major=True)
    keep = _dropping(k, spec, spec.cols - tile.cols)

    def products(xs: Sequence[Value], first: Value, r: int) -> Value:
        if r * spec.cols * spec.matrix.size % CACHE_LINE < spec.cols * spec.matrix.size:
            tile.prefetch(first + r, 0, spec.cols)
        *whole, last = tile.load_many(first + r, 0, spec.cols)
        total = keep(last * xs[-1]) if spec.overhangs else last * xs[-1]
        for values, x in zip(whole, xs, strict=False):
            total = values.fma(x, total)
        return total

    for _, vector in tile.groups():
        xs = [tile.x(vector).load(col, spec.lanes).to(spec.sums) for col in tile.offsets(spec.cols)]
        with k.loop(0, tile.rows, spec.rows) as start:
            row = start.min(tile.rows - spec.rows)
            tile.store(vector, row, _sum_each(functools.partial(products, xs, row), spec.rows))


def _sum_each(register: Callable[[int], Value], count: int) -> Value:
    """Lane i is the sum of the lanes of `register(i)`. `count` is a power of two up to the lanes.

    Each level of the tree adds neighbours: first within 128 bits, where shuffles are cheapest.
    Registers are asked for as late as possible, so that few are alive at once.
    """

    def tree(first: int, size: int) -> Value:
        if size == 1:
            return register(first)
        half = size // 2
        return _add_neighbours(tree(first, half), tree(first + half, half), half)

    sums, held = tree(0, count), count
    while held < sums.lanes:
        sums, held = _add_neighbours(sums, sums, held), 2 * held
    return sums if count == sums.lanes else sums.shuffle(range(count))


def _add_neighbours(a: Value, b: Value, rows: int) -> Value:
    """One register with the sums of both, each of which holds those of `rows` rows."""
    lanes = a.lanes
    group = min(lanes, 16 // a.element.size)
    if rows < group:
        apart = 1
        evens = [
            first + other + 2 * i
            for first in range(0, lanes, group)
            for other in (0, lanes)
            for i in range(group // 2)
        ]
    else:
        apart = group
        evens = [first + i for first in range(0, 2 * lanes, 2 * group) for i in range(group)]
    return a.shuffle(evens, b) + a.shuffle([pick + apart for pick in evens], b)


def _dropping(k: Kernel, spec: Spec, count: Value) -> Callable[[Value], Value]:
    """Zeroes the lanes that a step back has read twice. A product with zero would keep a NaN."""
    whole = int32 if spec.sums.size == 4 else int64
    fresh = k.constant(range(spec.lanes), whole, spec.lanes) >= count.to(whole)
    return lambda values: fresh.select(values, 0)
