"""`by_columns`: out += x[c] · matrix[:, c] for each column, with the lanes down a column.

No lanes are ever added to one another. The kernels are in `column_kernels`.
"""

from halotile._core import arguments
from halotile._core.arrays import CACHE_LINE
from halotile._core.integers import ceil_div, power_below, round_up
from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan, Schedule
from halotile._cpu.compiler import Writer
from halotile._ops.matvec.cpu import layout
from halotile._ops.matvec.cpu.column_kernels import column_runs, few_columns, long_columns
from halotile._ops.matvec.cpu.jobs import runner_of
from halotile._ops.matvec.cpu.layout import STREAM_CHOICES, STREAMS, Layout, spare_registers
from halotile._ops.matvec.cpu.records import Ahead, Cut, Spec
from halotile._ops.matvec.cpu.tiles import pairs_well, step_of
from halotile._ops.matvec.problem import MatvecProblem, Runner

_SHORT = 6  # registers per column
_TALL = 2048  # rows
_SHORT_RUN = 64  # steps
_PART_RATIO = 256  # bytes of the matrix that are read for each byte of partial sums
_STAGED = 32 << 10  # elements of x per group of vectors and task


def lay_out(problem: MatvecProblem, cpu: Cpu, columns: int) -> Layout:
    kernel, spec = _kernel(problem, cpu, columns)
    tall = problem.rows > 2 * spec.rows
    run = 1 if kernel is not column_runs else 2 * columns if tall else _SHORT_RUN
    cols = _cut_columns(problem, spec, run)
    if cols.blocks > 1:
        spec = spec._replace(stored=problem.sums)
    vectors = layout.cut_vectors(problem, cpu, cols, spec.vectors)
    strides = problem.row_stride, problem.col_stride
    cycles = layout.cycles(spec, problem.rows, problem.cols, vectors.size, *strides)
    cycles += ceil_div(problem.rows, spec.rows) * vectors.size / spec.vectors * 8  # loops, per tile
    row_bytes = round_up(vectors.longest, spec.vectors) * problem.sums.size  # of sums
    rows = layout.cut_rows(
        problem.rows,
        cpu,
        cycles,
        most=cpu.l2 // (2 if spec.batched else 8) // row_bytes,
        unit=spec.rows,
        others=cols.blocks * vectors.blocks,
        per_thread=1,  # each cut through the columns breaks the streams
    )
    if kernel is column_runs and tall:
        # It goes down a run of neighbours while the next run arrives.
        ahead = Ahead(run * problem.col_stride, 0, run * problem.col_stride)
    else:
        ahead = layout.ahead(rows, *strides, streams=spec.cols)
    geometry = layout.geometry(problem, spec, rows, cols, vectors, ahead)._replace(run=run)
    return Layout(problem, kernel, spec, geometry, cycles, (rows.longest + spec.rows) * row_bytes)


def _kernel(problem: MatvecProblem, cpu: Cpu, columns: int) -> tuple[Writer, Spec]:
    lanes = min(cpu.target.lanes(problem.sums), power_below(problem.rows))
    step = step_of(problem.row_stride, problem.matrix)
    spare, batched = spare_registers(problem, cpu.target), problem.batch > 1
    whole = max(1, ceil_div(problem.rows, lanes))  # registers for a column
    pair = min(2 if step == 1 else 1, power_below(problem.rows // lanes))
    kernel: Writer
    if layout.widens_slowly(problem, cpu.target):
        kernel, registers, columns = column_runs, 1, 1
    elif batched:
        kernel, registers, columns = column_runs, pair, 1
    elif whole <= (min(_SHORT, spare // 4) if step == 1 else 1):
        kernel, registers = column_runs, whole
    elif problem.cols < 2 * columns:
        kernel, columns = few_columns, max(1, problem.cols)
        registers = pair if columns + 3 * pair <= spare else 1  # x stays in registers too
    else:  # less than a cache line would be prefetched twice
        under_a_line = 2 * lanes * problem.matrix.size < CACHE_LINE and problem.rows >= 4 * lanes
        kernel, registers = long_columns, 4 if under_a_line and step == 1 else pair
    overhangs = registers * lanes > problem.rows
    return kernel, Spec(
        problem.matrix,
        problem.vector,
        problem.sums,
        stored=problem.result,
        lanes=lanes,
        step=step,
        rows=registers * lanes,
        cols=columns,
        # The column takes as many registers as one vector's sums do.
        vectors=layout.even_groups(problem.batch, min(8, max(2, spare // registers - 1))),
        batched=batched,
        prefetches=layout.prefetches(problem, cpu, problem.rows),
        staged=batched or problem.vector != problem.sums,
        paired=not overhangs and pairs_well(problem, step, registers),
        overhangs=overhangs,
    )


def _cut_columns(problem: MatvecProblem, spec: Spec, run: int) -> Cut:
    """A power of two of parts, which most numbers of threads share evenly."""
    column_bytes = max(1, problem.rows) * problem.matrix.size
    # Short columns: an eighth of the matrix, if that repays a second job, and up to a megabyte.
    share = min(max(column_bytes * problem.cols // 8, 256 << 10), 1 << 20)
    cheap = _PART_RATIO * spec.vectors * problem.sums.size // problem.matrix.size
    accurate = layout.CHAIN * run * spec.cols
    # Rounding the count down makes a part up to twice this long.
    least = min(max(cheap, share // column_bytes), min(accurate, _STAGED // spec.vectors) // 2)
    return Cut.into(problem.cols, power_below(problem.cols // least), 2 * spec.cols)


def schedule(problem: MatvecProblem, cpu: Cpu, columns: int | None = None) -> Schedule:
    if columns is None:  # more columns fetch and keep the sums less often, but are more streams
        is_tall = problem.batch == 1 and problem.rows >= _TALL and problem.cols >= 4 * STREAMS
        columns = 2 * STREAMS if is_tall and layout.stays_in_cache(problem, cpu) else STREAMS
    columns = arguments.one_of(columns, "the knob columns", STREAM_CHOICES)
    return lay_out(problem, cpu, columns).schedule(columns=columns)


def build(plan: Plan) -> Runner:
    return runner_of(lay_out(plan.problem, plan.machine, **plan.schedule.knobs), plan.machine)


METHOD = Method(
    "by_columns", "cpu", schedule, build, lambda *_: [{"columns": n} for n in STREAM_CHOICES]
)
