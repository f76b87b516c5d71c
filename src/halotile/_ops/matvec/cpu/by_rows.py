"""`by_rows`: out[r] = Σ_c matrix[r, c] · x[c], with the lanes along a row.

Several rows are in flight, so each load of x serves them all. Their lanes are then summed
together, in one tree of shuffles. Short rows spend most of their time in that tree, so they are
unrolled whole, with x in registers, and as many go through it at once as there are lanes.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from halotile._core import arguments
from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import int32, int64
from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan, Schedule
from halotile._cpu.language import Int, Kernel, Value
from halotile._ops.matvec.cpu import layout
from halotile._ops.matvec.cpu.jobs import runner_of
from halotile._ops.matvec.cpu.layout import STREAM_CHOICES, STREAMS, Layout, spare_registers
from halotile._ops.matvec.cpu.tiles import (
    Axis,
    Spec,
    Tile,
    evens_and_odds,
    pairs_well,
    power_of_two,
    step_of,
)
from halotile._ops.matvec.problem import MatvecProblem, Runner

_SHORT = 4  # registers per row
_LEAST_ROWS = 16  # per task, so that fetching x is a small share of it
_BATCH_COLS = 2048  # eight vectors of them then stay close to the first-level cache


def long_rows(k: Kernel, spec: Spec) -> None:
    tile = Tile(k, spec, row_major=True)
    band = (tile.rows + (spec.rows - 1)) // spec.rows
    with k.loop(band) as first:
        rows = [(first + band * r).min(tile.rows - 1) for r in range(spec.rows)]
        for _, vector in tile.groups():
            for v, sums in enumerate(_dot_products(k, spec, tile, rows, vector)):
                for r in range(0, spec.rows, spec.lanes):
                    some = sums[r : r + spec.lanes]
                    totals = sum_each(some.__getitem__, len(some))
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
            tile.store(vector, row, sum_each(functools.partial(products, xs, row), spec.rows))


def sum_each(register: Callable[[int], Value], count: int) -> Value:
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


def lay_out(problem: MatvecProblem, cpu: Cpu, rows: int) -> Layout:
    spec, short = _spec(problem, cpu, rows)
    most = _BATCH_COLS if spec.vectors > 1 else layout.CHAIN * spec.lanes
    cols = Axis.cut(problem.cols, most, spec.cols)
    if cols.blocks > 1:
        spec = spec._replace(stored=problem.sums)
    vectors = layout.cut_vectors(problem, cpu, cols, spec.vectors)
    strides = problem.col_stride, problem.row_stride
    cycles = layout.cycles(spec, problem.cols, problem.rows, vectors.size, *strides)
    cycles += problem.rows * vectors.size * cols.blocks * (1.5 if short else 4)  # adding the lanes
    row_bytes = cols.block * problem.matrix.size
    row_blocks = layout.cut_rows(
        problem.rows,
        cpu,
        cycles,
        most=max(_LEAST_ROWS, layout.task_bytes(problem, cpu) // row_bytes),
        unit=spec.rows,
        others=cols.blocks * vectors.blocks,
        per_thread=4,  # so that a thread that starts late is made up for
    )
    ahead = layout.ahead(cols, *strides, streams=1 if short else rows)
    geometry = layout.geometry(problem, spec, row_blocks, cols, vectors, ahead)
    return Layout(problem, short_rows if short else long_rows, spec, geometry, cycles)


def _spec(problem: MatvecProblem, cpu: Cpu, rows: int) -> tuple[Spec, bool]:
    """The register tile, and whether the rows are short."""
    target = cpu.target
    lanes = min(target.lanes(problem.sums), power_of_two(problem.cols))
    step = step_of(problem.col_stride, problem.matrix)
    registers = max(1, -(-problem.cols // lanes))
    slow = layout.widens_slowly(problem, target)
    spare = spare_registers(problem, target)
    # A short row takes its registers twice, for itself and for x, and the tree takes six.
    short = step == 1 and registers <= min(_SHORT, (spare - 6) // 2)
    if short:
        crowded = spare < 2 * registers + 8  # by x, and by the constants that round a result
        rows, cols, vectors = max(1, lanes // 2) if crowded else lanes, registers * lanes, 1
    else:
        unrolled = step == 1 and problem.batch == 1 and not slow
        rows = 1 if slow else rows
        cols = max(lanes, CACHE_LINE // problem.matrix.size) if unrolled else lanes
        # Each vector takes a register per row and one for itself. Of 32, NEON's paired loads
        # leave 29.
        vectors = layout.even_groups(problem.batch, min(spare, 29) // (rows + 1))
    rows = min(rows, power_of_two(problem.rows if short else 2 * problem.rows - 1))
    spec = Spec(
        *(problem.matrix, problem.vector, problem.sums, problem.result),
        *(lanes, step, rows, cols, vectors),
        batched=problem.batch > 1,
        prefetches=layout.prefetches(problem, problem.cols),
        staged=vectors > 1,
        paired=not short and vectors == 1 and pairs_well(problem, step, cols // lanes),
        overhangs=short and cols > problem.cols,
    )
    return spec, short


def schedule(problem: MatvecProblem, cpu: Cpu, rows: int = STREAMS) -> Schedule:
    rows = arguments.one_of(rows, "the knob rows", STREAM_CHOICES)
    return lay_out(problem, cpu, rows).schedule(rows=rows)


def build(plan: Plan) -> Runner:
    return runner_of(lay_out(plan.problem, plan.machine, **plan.schedule.knobs), plan.machine)


METHOD = Method(
    "by_rows", "cpu", schedule, build, lambda *_: [{"rows": rows} for rows in STREAM_CHOICES]
)
