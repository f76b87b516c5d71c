"""How a problem is cut into tasks: the choices and the costs that both algorithms share."""

import math
from typing import NamedTuple

from halotile._core.arrays import CACHE_LINE
from halotile._core.integers import ceil_div, odd_multiple, round_up
from halotile._core.machine import CLOCK, Cpu, Target
from halotile._core.plan import Schedule
from halotile._cpu.compiler import Writer
from halotile._cpu.pool import useful_threads
from halotile._ops.matvec.cpu.records import Ahead, Cut, Geometry, Spec
from halotile._ops.matvec.problem import MatvecProblem, MatvecTiling

CHAIN = 1024  # additions to one sum: equal float32 terms, the worst case, then err by under 2e-5
STREAMS = 4  # bands of a tile: eight are slower from memory, and two load x more often
STREAM_CHOICES = (2, 4, 8)
BYTES_PER_CYCLE = 8  # from memory to one core

_AHEAD = 6144  # bytes that prefetches keep on their way, over all streams
_LONG_IN_CACHE = 512  # bytes of a line
_LEAST_VECTORS = 16  # that share one reading of a tile, in a batch that has so many
_PARTS_BYTES = 4 << 20  # a batch whose partial sums need more is run in several passes
_MISS_CYCLES = 4  # for an element whose cache line holds none of the other lanes


class Layout(NamedTuple):
    """A kernel, and the tasks of one pass over the matrix."""

    problem: MatvecProblem
    kernel: Writer
    spec: Spec
    geometry: Geometry
    cycles: float
    waiting_bytes: int = 0  # of scratch, for sums that wait outside the registers

    @property
    def parts_bytes(self) -> int:
        params = self.geometry
        parts = params.cols.blocks if params.cols.blocks > 1 else 0
        return parts * params.vectors.size * params.rows.size * self.spec.sums.size

    def schedule(self, **knobs: int) -> Schedule:
        params, spec = self.geometry, self.spec
        rows, cols, vectors = (
            axis.block if axis.blocks > 1 else axis.size
            for axis in (params.rows, params.cols, params.vectors)
        )
        return Schedule(
            knobs,
            seconds=self.cycles * self.problem.batch / params.vectors.size / CLOCK,
            scratch_bytes=params.staged_bytes + self.waiting_bytes + self.parts_bytes,
            tiling=MatvecTiling(rows, cols, vectors, (spec.rows, spec.cols)),
        )


def task_bytes(problem: MatvecProblem, cpu: Cpu) -> int:
    """How much of the matrix a task reads, if it has the choice.

    A batch must find it in cache. One vector gains from long streams, while threads end together.
    """
    share = problem.bytes // (32 * cpu.threads) if problem.batch == 1 else 0
    return max(cpu.l2 // 2, min(share, 4 << 20))


def spare_registers(problem: MatvecProblem, target: Target) -> int:
    """What is left for sums and operands once a loaded value and its makings have theirs."""
    widening = 0 if problem.matrix == problem.sums else 2
    makings = 10 if widens_slowly(problem, target) else widening
    return target.registers - 1 - (not target.fma) - makings


def widens_slowly(problem: MatvecProblem, target: Target) -> bool:
    """CPUs without FMA cannot convert float16 either. Doing it by hand takes most registers."""
    return not target.fma and "float16" in (problem.matrix.name, problem.vector.name)


def even_groups(count: int, most: int) -> int:
    """The size of the fewest equal groups, of up to `most`, that cover `count`."""
    return Cut.up_to(count, most, 1).block


def cut_vectors(problem: MatvecProblem, cpu: Cpu, cols: Cut, unit: int) -> Cut:
    """The vectors of one pass. Even blocks are at least half as long as they may be."""
    batch = max(1, problem.batch)
    if cols.blocks > 1:
        each = max(1, cols.blocks * problem.rows * problem.sums.size)
        batch = even_groups(batch, max(2 * _LEAST_VECTORS, _PARTS_BYTES // each))
    small_matrix = cpu.l2 // 2 // (max(problem.rows, 16) * cols.block * problem.sums.size)
    return Cut.up_to(batch, max(2 * _LEAST_VECTORS + unit, small_matrix), unit)


def cut_rows(
    rows: int, cpu: Cpu, cycles: float, *, most: int, unit: int, others: int, per_thread: int
) -> Cut:
    """Blocks of up to `most` rows that, each with `others` tasks, share out evenly.

    Rows are independent of one another, so here alone the number of threads has a say.
    """
    blocks = Cut.up_to(rows, most, unit).blocks
    threads = useful_threads(cycles / CLOCK, cpu.threads)
    if threads > 1:
        share = threads // math.gcd(threads, others)
        blocks = round_up(max(blocks, threads * per_thread // others), share)
    return Cut.into(rows, blocks, unit)


def geometry(
    problem: MatvecProblem, spec: Spec, rows: Cut, cols: Cut, vectors: Cut, ahead: Ahead
) -> Geometry:
    pitch = odd_multiple(cols.longest * spec.sums.size, CACHE_LINE)
    return Geometry(
        rows,
        cols,
        vectors,
        problem.row_stride,
        problem.col_stride,
        ahead,
        staged_stride=pitch // spec.sums.size,
        staged_bytes=pitch * vectors.longest if spec.staged else 0,
    )


def stays_in_cache(problem: MatvecProblem, cpu: Cpu) -> bool:
    return problem.bytes <= cpu.l3 // 2


def prefetches(problem: MatvecProblem, cpu: Cpu, line: int) -> bool:
    """Long plain lines need none, and are a tenth faster from cache without.

    Elsewhere so many instructions lie between the loads that a core sees too few of them at once.
    """
    plain = problem.matrix == problem.sums and problem.batch == 1
    long_line = _LONG_IN_CACHE if stays_in_cache(problem, cpu) else _AHEAD // 2
    return not plain or line * problem.matrix.size < long_line


def ahead(line: Cut, along: int, across: int, streams: int) -> Ahead:
    """For lines with these strides, along one and from one to the next."""
    stride, lead = max(1, abs(along)), _AHEAD // streams
    if line.block * stride < lead and (line.blocks > 1 or along * line.size != across):
        later = across * ceil_div(lead, line.block * stride)  # the same place, clear of the gaps
        return Ahead(later, 0, later)
    length = line.block if line.blocks > 1 else line.size
    near = lead if along > 0 else -lead
    return Ahead(near, length - lead // stride, near + across - length * along)


def cycles(spec: Spec, line: int, lines: int, vectors: int, along: int, across: int) -> float:
    """To load and multiply `lines` lines of `line` elements, with these strides."""
    loads = 2 * abs(spec.step) - 1 if spec.step else 2 * spec.lanes - 1  # with their shuffles
    arithmetic = lines * ceil_div(line, spec.lanes) * vectors * (loads / spec.vectors + 1) / 2
    strides = [abs(stride) for stride, size in ((along, line), (across, lines)) if size > 1]
    spacing = min(CACHE_LINE, max(spec.matrix.size, min(strides, default=0)))
    against_the_grain = line > 1 and abs(along) > spacing
    misses = _MISS_CYCLES * min(1, abs(along) / CACHE_LINE) ** 2 if against_the_grain else 0
    return arithmetic + line * lines * (spacing / BYTES_PER_CYCLE + misses)
