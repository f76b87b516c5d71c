"""`by_columns`: out += x[c] · matrix[:, c] for each column, with the lanes down a column.

A step takes one column from each band. A few registers of sums take the products of a run of
steps, and then wait in cache while the rest of the task's rows take theirs. So each band is a
stream through memory, and no lanes are ever added to one another.
"""

from collections.abc import Sequence

from halotile._core import arguments
from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan, Schedule
from halotile._cpu.language import Kernel, Value, Variable
from halotile._ops.matvec.cpu import layout
from halotile._ops.matvec.cpu.jobs import runner_of
from halotile._ops.matvec.cpu.layout import STREAM_CHOICES, STREAMS, Layout, spare_registers
from halotile._ops.matvec.cpu.tiles import Axis, Spec, Tile, power_of_two, step_of
from halotile._ops.matvec.problem import MatvecProblem, Runner

_PART_RATIO = 128  # bytes of the matrix that are read for each byte of partial sums
_STAGED = 32 << 10  # elements of x per group of vectors and task


def column_runs(k: Kernel, spec: Spec) -> None:
    tile = Tile(k, spec, row_major=False)
    g, lanes = tile.g, spec.lanes
    registers = spec.rows // lanes
    band = tile.cols // spec.cols
    with k.loop(0, band.max(1), g.run) as first:
        stop = band.min(first + g.run)
        slot = k.variable(0)
        with k.loop(0, tile.rows, spec.rows) as start:
            row = start.min(tile.rows - spec.rows)
            with k.loop(0, tile.vectors, spec.vectors) as group:
                vector = group.min(tile.vectors - spec.vectors)
                waiting = k.scratch.plus_bytes(g.staged_bytes).cast(spec.sums) + slot
                sums = k.accumulators(spec.vectors * registers, spec.sums, lanes)
                with k.loop(first, stop) as col:
                    cols = [col + band * c for c in range(spec.cols)]
                    _add_columns(tile, sums, row, cols, vector)
                with k.when(first > 0):
                    for n, total in enumerate(sums):
                        total.add(waiting.load(n * lanes, lanes))
                for more in k.either(stop < band):
                    if more:
                        for n, total in enumerate(sums):
                            waiting.store(n * lanes, total)
                        continue
                    with k.loop(band * spec.cols, tile.cols) as col:  # what the bands leave over
                        _add_columns(tile, sums, row, [col], vector)
                    for n, total in enumerate(sums):
                        tile.store(vector + n // registers, row + n % registers * lanes, total)
                slot.add(len(sums) * lanes)


def _add_columns(
    tile: Tile, sums: Sequence[Variable], row: Value, cols: Sequence[Value], vector: Value
) -> None:
    spec = tile.spec
    # Too few sums would each wait for their last addition, so these columns are added apart.
    apart = len(sums) < 4
    totals: list[Value | None] = [None if apart else total.get() for total in sums]
    for col in cols:
        tile.prefetch(row, col, spec.rows)
        column = [tile.load(row + r, col) for r in range(0, spec.rows, spec.lanes)]
        for v in range(spec.vectors):
            x = tile.x(vector + v)[col]
            for n, values in enumerate(column, v * len(column)):
                before = totals[n]
                totals[n] = values * x if before is None else values.fma(x, before)
    for total, new in zip(sums, totals, strict=True):
        total.set(total + new if apart else new)


def lay_out(problem: MatvecProblem, cpu: Cpu, columns: int) -> Layout:
    spec = _spec(problem, cpu, columns)
    # A run of one step keeps every stream going. Longer ones are for sums that have no neighbours
    # to wait for, or are too many to store after every step.
    run = 64 if problem.rows < 2 * spec.rows else 8 if spec.vectors > 1 else 1
    cols = _cut_columns(problem, spec, run)
    if cols.blocks > 1:
        spec = spec._replace(stored=problem.sums)
    vectors = layout.cut_vectors(problem, cpu, cols, spec.vectors)
    row_bytes = -(-vectors.longest // spec.vectors) * spec.vectors * problem.sums.size  # of sums
    rows = layout.cut_rows(
        problem,
        cpu,
        most=cpu.l2 // (8 if problem.batch == 1 else 2) // row_bytes,
        unit=spec.rows,
        others=cols.blocks * vectors.blocks,
        per_thread=1,  # each cut through the columns breaks the streams
    )
    strides = problem.row_stride, problem.col_stride
    ahead = layout.ahead(rows, *strides, streams=columns)
    geometry = layout.geometry(problem, spec, rows, cols, vectors, ahead)._replace(run=run)
    cycles = layout.cycles(spec, problem.rows, problem.cols, vectors.size, *strides)
    cycles += -(-problem.rows // spec.rows) * vectors.size / spec.vectors * 8  # loops, per tile
    waiting = (rows.longest + spec.rows) * row_bytes
    return Layout(problem, column_runs, spec, geometry, cycles, waiting)


def _spec(problem: MatvecProblem, cpu: Cpu, columns: int) -> Spec:
    lanes = min(cpu.target.lanes(problem.sums), power_of_two(problem.rows))
    step = step_of(problem.row_stride, problem.matrix)
    registers = 1 if step != 1 else 2 if problem.batch > 1 else 4
    registers = min(registers, power_of_two(problem.rows // lanes))
    # The column takes as many registers as one vector's sums, and x[c] takes one.
    most = (spare_registers(problem, cpu.target) - registers) // registers
    vectors = layout.even_groups(problem.batch, min(most, 8))
    types = problem.matrix, problem.vector, problem.sums, problem.result
    staged = vectors > 1 or problem.vector != problem.sums
    return Spec(*types, lanes, step, registers * lanes, columns, vectors, staged)


def _cut_columns(problem: MatvecProblem, spec: Spec, run: int) -> Axis:
    """A power of two of parts, which most numbers of threads share evenly."""
    column_bytes = max(1, problem.rows) * problem.matrix.size
    share = min(max(column_bytes * problem.cols // 8, 128 << 10), 1 << 20)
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
