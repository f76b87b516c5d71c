"""What the four textbook algorithms share. They take any strides, and one vector at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from halotile._core.integers import ceil_div, power_above, round_up
from halotile._core.plan import Plan, Schedule, Unsuitable
from halotile._cuda import launch
from halotile._cuda.gpu import SECTOR, WARP, Gpu
from halotile._cuda.views import View
from halotile._ops.gpu.recorder import Recorder
from halotile._ops.matvec.cuda import add_parts
from halotile._ops.matvec.problem import MatvecProblem, MatvecTiling

BLOCK = 128  # small, so that a matrix of few rows still makes many blocks
_UNSPLIT = 1024  # columns; up to here a second launch costs more than it gains
_LEAST_TERMS = 128  # that a thread adds before it writes a part
_MOST_TILES = 512  # that a thread adds up in a row: float32 then errs by under 2e-5
_MOST_SPAN = 1 << 16
_WAIT_SECONDS = 0.7e-6
_BEST_SHARE = 0.85  # of the memory's peak, that any of them reaches
_WARPS_PER_PROCESSOR = 32  # enough to hide the memory's latency


class Shape(NamedTuple):
    """How an algorithm occupies a block."""

    rows_per_thread: int
    lanes: int  # threads that share a row
    tile: int  # values of x that are staged at a time
    shared: int  # sums in shared memory
    along_rows: bool = False  # whether neighbouring lanes read along a row
    pack: int = 1  # elements in one load


class Params(NamedTuple):
    matrix: View
    x: View
    out: View
    rows: np.int64
    cols: np.int64
    row_stride: np.int64
    col_stride: np.int64
    first_vector: np.int64
    span: int
    lanes: int


def build(plan: Plan, lanes: int = 1) -> Any:
    problem: MatvecProblem = plan.problem
    span: int = plan.schedule.tiling.cols
    products, sums = add_parts.apart(plan.schedule.launches)

    def record(call: Recorder, matrix: View, x: View, out: View) -> None:
        if not problem.cols:
            call.zero(out)
            return
        if matrix.on_host:
            matrix = call.arranged(matrix, problem.matrix.native, _pitched(problem))
        vectors, result = call.dense(x, problem.vector), call.result(out)
        shape = problem.batch, ceil_div(problem.cols, span), problem.rows
        parts = call.scratch(shape, problem.sums) if sums else result
        rows, cols, row_stride, col_stride = map(np.int64, (*matrix.shape, *matrix.element_strides))
        for each in products:
            sizes = rows, cols, row_stride, col_stride, np.int64(each.first[1])
            call.launch(each, Params(matrix, vectors, parts, *sizes, span, lanes))
        if sums:
            add_parts.record(call, sums, parts, result)

    return record


def threads_of(block: Any, multiple: int) -> int:
    threads, *others = sizes = launch.sizes(block, "block")
    launch.check_block(sizes)
    if any(size > 1 for size in others):
        raise Unsuitable(f"its blocks have one dimension, but block is {block}")
    if threads % multiple:
        raise Unsuitable(f"it needs whole warps, but block={threads} is no multiple of {WARP}")
    return threads


def _pitched(problem: MatvecProblem) -> tuple[int, int]:
    """The strides for a host matrix's copy: its own storage order, with every line aligned."""
    length = problem.cols if problem.row_major else problem.rows
    size = length * problem.matrix.size
    pitch = round_up(size, min(SECTOR, power_above(size))) // problem.matrix.size
    return (pitch, 1) if problem.row_major else (1, pitch)


def schedule(name: str, problem: MatvecProblem, gpu: Gpu, threads: int, shape: Shape) -> Schedule:
    rows = threads * shape.rows_per_thread // shape.lanes
    blocks = ceil_div(problem.rows, rows)
    span = _span(problem, gpu, shape, blocks * problem.batch * ceil_div(threads, WARP))
    spans = ceil_div(problem.cols, span)
    kernel = launch.kernel(
        __file__,
        name,
        f"matvec_{name}",
        MATRIX=problem.matrix.native,
        VECTOR=problem.vector,
        SUM=problem.sums,
        RESULT=problem.sums if spans > 1 else problem.result,
    )
    grid, shared_bytes = (blocks, spans, problem.batch), shape.shared * problem.sums.size
    launches = launch.cover(gpu, kernel, grid, (threads, 1, 1), shared_bytes)
    scratch = 0
    if spans > 1:
        scratch = problem.batch * spans * problem.rows * problem.sums.size
        launches += add_parts.launches(problem, gpu, spans)
    held = shape.rows_per_thread, shape.pack
    tiling = MatvecTiling(rows, span, 1, held)
    # A thread waits for x, and then for each eight of its loads. A second launch waits too.
    waits = 2 + span / (8 * shape.lanes * shape.pack) + 6 * (spans > 1)
    seconds = _seconds(problem, gpu, shape) + waits * _WAIT_SECONDS
    return Schedule({"block": threads}, seconds, scratch, tiling, launches)


def _span(problem: MatvecProblem, gpu: Gpu, shape: Shape, warps: int) -> int:
    """The columns of one block: few enough to fill the GPU, and to keep its sums accurate."""
    most = min(_MOST_TILES * shape.tile, _MOST_SPAN)
    if problem.cols <= min(_UNSPLIT, most):
        return max(problem.cols, 1)
    wanted = ceil_div(gpu.processors * _WARPS_PER_PROCESSOR, max(warps, 1))
    span = min(max(ceil_div(problem.cols, wanted), _LEAST_TERMS * shape.lanes), most)
    span = max(span, ceil_div(problem.cols, launch.MAX_GRID[1]))
    return min(round_up(span, _LEAST_TERMS), problem.cols)  # so each starts on a sector


def _seconds(problem: MatvecProblem, gpu: Gpu, shape: Shape) -> float:
    """Splitting lets every algorithm fill the GPU alike, so traffic decides, and then effort."""
    cells = problem.batch * problem.rows * problem.cols
    # A load across the storage order takes a sector for each element.
    sectors = cells * (problem.matrix.size / SECTOR if shape.along_rows == problem.row_major else 1)
    # Each cell takes a load, a step of its pointer and a multiply-add. A second row shares the
    # fetch of x, but is wasted in a block that has too few rows.
    per_cell = 3 + (1 if shape.shared else 2) / shape.rows_per_thread
    waste = shape.rows_per_thread if problem.rows < 8 * BLOCK else 1
    fetching = gpu.seconds(0, 0) + cells * problem.matrix.size / (_BEST_SHARE * gpu.bandwidth)
    return max(gpu.seconds(cells / WARP * per_cell * waste, sectors), fetching)


def variants(problem: MatvecProblem, gpu: Gpu) -> Iterator[dict[str, int]]:
    return ({"block": threads} for threads in (64, 128, 256, 512))
