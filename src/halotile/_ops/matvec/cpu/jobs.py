"""The jobs that run a layout.

Long sums are cut into parts at points that depend on the problem alone. Each task stores the sums
of its part, and a second job adds the parts in order. So the bits do not depend on which thread
ran what, and the error does not grow with the number of columns.
"""

from typing import NamedTuple

from halotile._core import arrays
from halotile._core.elements import Array, Element, float64
from halotile._core.integers import power_below
from halotile._core.machine import CLOCK, Cpu
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Kernel
from halotile._cpu.pool import Job, Series
from halotile._ops.matvec.cpu.layout import BYTES_PER_CYCLE, Layout
from halotile._ops.matvec.cpu.records import Cut, block_of
from halotile._ops.matvec.problem import Runner

_ADDED_PER_TASK = 16 << 10  # partial sums


def runner_of(layout: Layout, cpu: Cpu) -> Runner:
    problem, params = layout.problem, layout.geometry
    multiply = Job(
        compiled(layout.kernel, layout.spec, cpu.target),
        params,
        tasks=params.rows.blocks * params.cols.blocks * params.vectors.blocks,
        seconds=layout.cycles / CLOCK,
        scratch_bytes=params.staged_bytes + layout.waiting_bytes,
    )
    if params.cols.blocks == 1:
        return multiply.__call__
    count, size = params.vectors.size, params.vectors.size * problem.rows
    lanes = min(2 * cpu.target.lanes(problem.sums), power_below(size))
    cells = Cut.up_to(size, _ADDED_PER_TASK // params.cols.blocks + 512, lanes)
    add = Job(
        compiled(add_parts, (problem.sums, problem.result, lanes), cpu.target),
        Parts(cells, params.cols.blocks),
        tasks=cells.blocks,
        seconds=layout.parts_bytes / BYTES_PER_CYCLE / CLOCK,
    )
    both = Series([(multiply, (0, 1, 2), ()), (add, (2, 3), ())])
    new_parts = arrays.allocator((params.cols.blocks, size), problem.sums)

    def run(matrix: Array, x: Array, out: Array) -> None:
        both(matrix, x, new_parts(), out)

    def run_in_passes(matrix: Array, x: Array, out: Array) -> None:
        x, out = x.reshape(-1, problem.cols), out.reshape(-1, problem.rows)
        for start in range(0, problem.batch, count):
            first = min(start, problem.batch - count)
            run(matrix, x[first:], out[first:])

    return run if count == problem.batch else run_in_passes


class Parts(NamedTuple):
    cells: Cut
    parts: int


def add_parts(k: Kernel, spec: tuple[Element, Element, int]) -> None:
    """out[i] = Σ_p parts[p][i], in float64, so that their number adds no error."""
    sums, result, lanes = spec
    parts, out = k.arrays(sums, result)
    params = k.params(Parts)
    first, count = block_of(params.cells, k.task)
    with k.loop(0, count, lanes) as start:
        cell = first + start.min(count - lanes)
        total = k.variable(k.constant(0, float64, lanes))
        with k.loop(params.parts) as part:
            total.add(parts.load(part * params.cells.size + cell, lanes).to(float64))
        out.store(cell, total.to(result))
