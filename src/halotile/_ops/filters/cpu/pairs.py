"""Long symmetric passes in SciPy's order, in which neighbouring outputs share their loads.

A pair of taps takes two loads and three operations, so a plain pass waits for its loads, above all
for the unaligned ones along a row. Here the cells under the two taps slide through registers, and a
step loads two vectors for a whole group of outputs. Along a row, that needs neighbours in different
vectors: the row is cut into a segment for each lane, and transposed there and back.
"""

from collections.abc import Callable

from halotile._cpu.language import Int, Value, Variable
from halotile._cpu.values import transpose
from halotile._ops.filters.cpu.passes import Rows
from halotile._ops.filters.cpu.records import SYMMETRY, TAPS

SPARE_ROWS = 4  # hold a row's segments with a halo each, if the row is as long as `suits` asks
_LEAST_TAPS = 13
_GROUP = 3  # rows, of which a step has a multiple


def suits(io: Rows) -> Value:
    now, rows, columns = io.now, io.stage.rows, io.stage.columns
    down = (rows >= _LEAST_TAPS) & (now.rows >= _GROUP)
    is_long = (now.width >= 2 * columns) & (now.width >= 2 * io.lanes**2)
    along = (columns >= _LEAST_TAPS) & now.channels.equals(1) & is_long & int(4 <= io.lanes <= 8)
    suited: Value = io.weights[SYMMETRY].differs(0) & (down | along)
    return suited


def weigh(io: Rows) -> None:
    for is_down in io.k.either(io.stage.rows > 1):
        (_down_columns if is_down else _along_rows)(io)


def _down_columns(io: Rows) -> None:
    k = io.k
    widest = 3 if k.isa.is_x86 else 2  # NEON's products take no operand from memory
    for start, vectors in io.strips((widest, 1) if k.target.registers > 16 else (1,)):
        with k.loop(0, io.now.rows, _GROUP) as row:
            first = row.min(io.now.rows - _GROUP)  # the last group overlaps its neighbour

            def cells(
                n: Int, first: Value = first, at: Value = start, count: int = vectors
            ) -> list[Value]:
                return list(io.read(io.source(first + n) + at, count))

            for n, totals in enumerate(_group_sums(io, io.stage.rows, cells, _GROUP)):
                io.finish(first + n, start, totals)


def _along_rows(io: Rows) -> None:
    k, lanes, taps, width = io.k, io.lanes, io.stage.columns, io.now.width
    length = (width + (lanes**2 - 1)) // lanes**2 * lanes  # of a segment; the last ones overlap
    starts = [(length * lane).min(width - length) for lane in range(lanes)]
    columns = k.pointer(io.now.spare + (-io.now.spare & (k.target.vector_bytes - 1)), io.sums)
    with k.loop(io.now.rows) as row:
        source = io.source(row)
        with k.loop(0, length + taps - 1, lanes) as i:
            square = transpose([source.load(start + i, lanes) for start in starts])
            io.write(columns + i * lanes, square)
        with k.loop(0, length, lanes) as i:
            sums = _group_sums(io, taps, lambda n: [columns.load((i + n) * lanes, lanes)], lanes)
            for start, vector in zip(starts, transpose([each[0] for each in sums]), strict=True):
                io.target(row).store(start + i, vector)
            io.prefetch(row, i * lanes, lanes)


def _group_sums(
    io: Rows, taps: Value, cells: Callable[[Int], list[Value]], outputs: int
) -> list[list[Variable]]:
    """For each of so many outputs, the first of whose windows starts at `cells(0)`."""
    k, sign, weights, half = io.k, io.weights[SYMMETRY], io.weights + TAPS, taps >> 1

    def held(first: Int, count: int) -> list[list[Variable]]:
        return [[k.variable(vector) for vector in cells(first + n)] for n in range(count)]

    totals = [[k.variable(v * weights[half]) for v in cells(half + n)] for n in range(outputs)]
    lefts, rights = held(0, outputs - 1), held(taps, outputs - 1)
    for tap, _ in k.unrolled(half, outputs):
        left = [*([v.get() for v in each] for each in lefts), cells(tap + (outputs - 1))]
        right = [cells(taps - 1 - tap), *([v.get() for v in each] for each in rights)]
        weight = weights[tap]
        for output in zip(totals, left, right, strict=True):
            for total, a, b in zip(*output, strict=True):
                total.add(b.fma(sign, a) * weight)  # a product with ±1 is exact, fused or not
        for variables, values in zip((*lefts, *rights), (*left[1:], *right[:-1]), strict=True):
            for variable, value in zip(variables, values, strict=True):
                variable.set(value)
        k.settle([total for each in totals for total in each])
    return totals
