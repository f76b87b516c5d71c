"""`by_rows`: out[r] = Σ_c matrix[r, c] · x[c], with the lanes along a row.

The kernels are in `row_kernels`.
"""

from halotile._core import arguments
from halotile._core.arrays import CACHE_LINE
from halotile._core.integers import ceil_div, power_below
from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan, Schedule
from halotile._ops.matvec.cpu import layout
from halotile._ops.matvec.cpu.jobs import runner_of
from halotile._ops.matvec.cpu.layout import STREAM_CHOICES, STREAMS, Layout, spare_registers
from halotile._ops.matvec.cpu.records import Cut, Spec
from halotile._ops.matvec.cpu.row_kernels import long_rows, short_rows
from halotile._ops.matvec.cpu.tiles import pairs_well, step_of
from halotile._ops.matvec.problem import MatvecProblem, Runner

_SHORT = 4  # registers per row
_LEAST_ROWS = 16  # per task, so that fetching x is a small share of it
_BATCH_COLS = 2048  # eight vectors of them then stay close to the first-level cache


def lay_out(problem: MatvecProblem, cpu: Cpu, rows: int) -> Layout:
    spec, short = _spec(problem, cpu, rows)
    most = _BATCH_COLS if spec.vectors > 1 else layout.CHAIN * spec.lanes
    cols = Cut.up_to(problem.cols, most, spec.cols)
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
    lanes = min(target.lanes(problem.sums), power_below(problem.cols))
    step = step_of(problem.col_stride, problem.matrix)
    registers = max(1, ceil_div(problem.cols, lanes))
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
    rows = min(rows, power_below(problem.rows if short else 2 * problem.rows - 1))
    spec = Spec(
        problem.matrix,
        problem.vector,
        problem.sums,
        stored=problem.result,
        lanes=lanes,
        step=step,
        rows=rows,
        cols=cols,
        vectors=vectors,
        batched=problem.batch > 1,
        prefetches=layout.prefetches(problem, cpu, problem.cols),
        staged=vectors > 1,
        paired=not short and vectors == 1 and pairs_well(problem, step, cols // lanes),
        overhangs=short and cols > problem.cols,
    )
    return spec, short


def _usual_rows(problem: MatvecProblem, cpu: Cpu) -> int:
    """More rows in flight read x less often, but are more streams than memory serves well."""
    is_one_step = STREAMS < problem.rows <= 2 * STREAMS
    leaves_l1 = problem.cols * problem.sums.size > cpu.l1 // 4  # x does, as the rows pass through
    is_plain = problem.matrix == problem.sums and problem.rows >= 16 * STREAMS
    rereads = leaves_l1 and is_plain and layout.stays_in_cache(problem, cpu)
    return 2 * STREAMS if problem.batch == 1 and (is_one_step or rereads) else STREAMS


def schedule(problem: MatvecProblem, cpu: Cpu, rows: int | None = None) -> Schedule:
    rows = _usual_rows(problem, cpu) if rows is None else rows
    rows = arguments.one_of(rows, "the knob rows", STREAM_CHOICES)
    return lay_out(problem, cpu, rows).schedule(rows=rows)


def build(plan: Plan) -> Runner:
    return runner_of(lay_out(plan.problem, plan.machine, **plan.schedule.knobs), plan.machine)


METHOD = Method(
    "by_rows", "cpu", schedule, build, lambda *_: [{"rows": rows} for rows in STREAM_CHOICES]
)
