"""`by_columns`: out += x[c] · matrix[:, c] for each column, with the lanes down a column.

A step takes one column from each band. A few registers of sums take their products, and then wait
in cache while the rest of the task's rows take theirs. So each band is a stream through memory,
and no lanes are ever added to one another.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence

from halotile._core import arguments
from halotile._core.arrays import CACHE_LINE
from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan, Schedule
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._ops.matvec.cpu import layout
from halotile._ops.matvec.cpu.jobs import runner_of
from halotile._ops.matvec.cpu.layout import STREAM_CHOICES, STREAMS, Layout, spare_registers
from halotile._ops.matvec.cpu.tiles import Axis, Spec, Tile, pairs_well, power_of_two, step_of
from halotile._ops.matvec.problem import MatvecProblem, Runner

_SHORT_RUN = 64  # steps
_PART_RATIO = 128  # bytes of the matrix that are read for each byte of partial sums
_STAGED = 32 << 10  # elements of x per group of vectors and task


def long_columns(k: Kernel, spec: Spec) -> None:
    """One vector. Each step sweeps down its columns, which keeps every stream going."""
    tile = Tile(k, spec, row_major=False)
    band = tile.cols // spec.cols

    def sweep(cols: Sequence[Value]) -> None:
        xs = [[tile.x(0)[col].spread(spec.lanes)] for col in cols]
        for row, _, waiting in _register_tiles(k, tile):
            _add_to(waiting, _products(tile, row, cols, xs))

    with _summing(k, tile):
        with k.loop(band) as col:
            sweep([col + band * c for c in range(spec.cols)])
        with k.loop(band * spec.cols, tile.cols) as col:  # what the bands leave over
            sweep([col])


def column_runs(k: Kernel, spec: Spec) -> None:
    """Short columns, or a batch. Sums stay in registers for a run of steps."""
    tile = Tile(k, spec, row_major=False)
    band = tile.cols // spec.cols
    count = spec.vectors * spec.rows // spec.lanes

    def sweep(first: Value, stop: Value, bands: int) -> None:
        for row, vector, waiting in _register_tiles(k, tile):
            sums = k.accumulators(count, spec.sums, spec.lanes)
            with k.loop(first, stop) as col:
                cols = [col + band * c for c in range(bands)]
                xs = ((tile.x(vector + v)[c] for v in range(spec.vectors)) for c in cols)
                if count < 4:  # so few sums would each wait for their last addition
                    more = _products(tile, row, cols, xs)
                    new = [total + part for total, part in zip(sums, more, strict=True)]
                else:
                    new = _products(tile, row, cols, xs, sums)
                for total, value in zip(sums, new, strict=True):
                    total.set(value)
            _add_to(waiting, sums)

    with _summing(k, tile):
        with k.loop(0, band, tile.g.run) as first:
            sweep(first, band.min(first + tile.g.run), spec.cols)
        if spec.cols > 1:
            with k.when(band * spec.cols < tile.cols):
                sweep(band * spec.cols, tile.cols, 1)


def _products(
    tile: Tile,
    row: Value,
    cols: Sequence[Value],
    xs: Iterable[Iterable[Value]],
    start: Sequence[Value] = (),
) -> list[Value]:
    """start + Σ_c xs[c][v] · matrix[row:, cols[c]], by vector and then by register."""
    spec, sums = tile.spec, dict(enumerate(start))
    for col, factors in zip(cols, xs, strict=True):
        tile.prefetch(row, col, spec.rows)
        column = list(tile.load_many(row, col, spec.rows))
        for v, x in enumerate(factors):
            for n, values in enumerate(column, v * len(column)):
                sums[n] = values.fma(x, sums[n]) if n in sums else values * x
    return list(sums.values())


def _register_tiles(k: Kernel, tile: Tile) -> Iterator[tuple[Value, Int, Pointer]]:
    """A loop over each one's first row and vector, and the place where its sums wait."""
    spec = tile.spec
    waiting = k.scratch.plus_bytes(tile.g.staged_bytes).cast(spec.sums)
    padded = (
        (tile.vectors + (spec.vectors - 1)) // spec.vectors * spec.vectors if spec.batched else 1
    )
    with k.loop(0, tile.rows, spec.rows) as start:
        row = start.min(tile.rows - spec.rows)
        for place, vector in tile.groups():
            yield row, vector, waiting + (start * padded + place * spec.rows)


def _add_to(waiting: Pointer, sums: Sequence[Value]) -> None:
    for n, total in enumerate(sums):
        waiting.store(n * total.lanes, waiting.load(n * total.lanes, total.lanes) + total)


@contextlib.contextmanager
def _summing(k: Kernel, tile: Tile) -> Iterator[None]:
    """Clear the waiting sums, and afterwards store them."""
    spec = tile.spec
    width = spec.lanes * (2 if spec.paired else 1)
    places = list(itertools.product(range(spec.vectors), range(0, spec.rows, width)))
    for _, _, waiting in _register_tiles(k, tile):
        for v, r in places:
            waiting.store(v * spec.rows + r, k.constant(0, spec.sums, width))
    yield
    for row, vector, waiting in _register_tiles(k, tile):
        for v, r in places:
            sums = waiting.load(v * spec.rows + r, width)
            if spec.paired:
                sums = sums.shuffle([lane // 2 + lane % 2 * spec.lanes for lane in range(width)])
            tile.store(vector + v, row + r, sums)


def lay_out(problem: MatvecProblem, cpu: Cpu, columns: int) -> Layout:
    spec = _spec(problem, cpu, columns)
    run = _SHORT_RUN if problem.rows < 3 * spec.rows else 2 * columns if spec.batched else 1
    cols = _cut_columns(problem, spec, run)
    if cols.blocks > 1:
        spec = spec._replace(stored=problem.sums)
    vectors = layout.cut_vectors(problem, cpu, cols, spec.vectors)
    strides = problem.row_stride, problem.col_stride
    cycles = layout.cycles(spec, problem.rows, problem.cols, vectors.size, *strides)
    cycles += -(-problem.rows // spec.rows) * vectors.size / spec.vectors * 8  # loops, per tile
    row_bytes = -(-vectors.longest // spec.vectors) * spec.vectors * problem.sums.size  # of sums
    rows = layout.cut_rows(
        problem.rows,
        cpu,
        cycles,
        most=cpu.l2 // (8 if problem.batch == 1 else 2) // row_bytes,
        unit=spec.rows,
        others=cols.blocks * vectors.blocks,
        per_thread=1,  # each cut through the columns breaks the streams
    )
    ahead = layout.ahead(rows, *strides, streams=spec.cols)
    if 1 < run < _SHORT_RUN:  # a batch goes down a run of neighbours while the next one arrives
        ahead = run * problem.col_stride
    geometry = layout.geometry(problem, spec, rows, cols, vectors, ahead)._replace(run=run)
    waiting = (rows.longest + spec.rows) * row_bytes
    return Layout(
        problem, column_runs if run > 1 else long_columns, spec, geometry, cycles, waiting
    )


def _spec(problem: MatvecProblem, cpu: Cpu, columns: int) -> Spec:
    lanes = min(cpu.target.lanes(problem.sums), power_of_two(problem.rows))
    step = step_of(problem.row_stride, problem.matrix)
    under_a_line = 2 * lanes * problem.matrix.size < CACHE_LINE  # it would be prefetched twice
    slow = layout.widens_slowly(problem, cpu.target)
    registers = 1 if step != 1 or slow else 4 if under_a_line and problem.batch == 1 else 2
    registers = min(registers, power_of_two(problem.rows // lanes))
    # The column takes as many registers as one vector's sums do.
    most = (spare_registers(problem, cpu.target) - registers) // registers
    vectors = layout.even_groups(problem.batch, min(most, 8))
    return Spec(
        *(problem.matrix, problem.vector, problem.sums, problem.result),
        *(lanes, step, registers * lanes, 1 if slow or problem.batch > 1 else columns, vectors),
        batched=problem.batch > 1,
        prefetches=layout.prefetches(problem, problem.rows),
        staged=problem.batch > 1 or problem.vector != problem.sums,
        paired=pairs_well(problem, step, registers),
    )


def _cut_columns(problem: MatvecProblem, spec: Spec, run: int) -> Axis:
    """A power of two of parts, which most numbers of threads share evenly."""
    column_bytes = max(1, problem.rows) * problem.matrix.size
    share = min(max(column_bytes * problem.cols // 8, 256 << 10), 1 << 20)
    cheap = _PART_RATIO * spec.vectors * problem.sums.size // problem.matrix.size
    accurate = layout.CHAIN * run * spec.cols
    least = min(max(cheap, share // column_bytes), min(accurate, _STAGED // spec.vectors) // 2)
    return Axis.into(problem.cols, power_of_two(problem.cols // least), spec.cols)


def schedule(problem: MatvecProblem, cpu: Cpu, columns: int = STREAMS) -> Schedule:
    columns = arguments.one_of(columns, "the knob columns", STREAM_CHOICES)
    return lay_out(problem, cpu, columns).schedule(columns=columns)


def build(plan: Plan) -> Runner:
    return runner_of(lay_out(plan.problem, plan.machine, **plan.schedule.knobs), plan.machine)


METHOD = Method(
    "by_columns", "cpu", schedule, build, lambda *_: [{"columns": n} for n in STREAM_CHOICES]
)
