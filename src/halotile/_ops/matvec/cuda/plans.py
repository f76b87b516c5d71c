"""The four CUDA algorithms: how each divides the matrix among blocks, and how they are run."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Element
from halotile._core.integers import ceil_div, power_above, round_up
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda import launch
from halotile._cuda.gpu import SECTOR, WARP, Gpu
from halotile._cuda.launch import Launch
from halotile._cuda.views import View
from halotile._ops.gpu.recorder import Recorder
from halotile._ops.matvec.problem import MatvecProblem, Tiling

_BLOCK = 128  # small, so that a matrix of few rows still makes many blocks
_X_TILE = 2048  # as in warp_per_row.cu
_UNSPLIT = 1024  # columns; up to here a second launch costs more than it gains
_LEAST_TERMS = 128  # that a thread adds before it writes a part
_MOST_TILES = 512  # that a thread adds up in a row: float32 then errs by under 2e-5
_MOST_SPAN = 1 << 16
_WARPS_PER_PROCESSOR = 32  # enough to hide the memory's latency


class Shape(NamedTuple):
    """How an algorithm occupies a block."""

    rows_per_thread: int
    lanes: int  # threads that share a row
    tile: int  # values of x that are staged at a time
    shared: int  # sums in shared memory
    along_rows: bool = False  # whether neighbouring lanes read along a row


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


class PartsParams(NamedTuple):
    parts: View
    out: View
    rows: np.int64
    first_vector: np.int64
    spans: int


def shared(problem: MatvecProblem, gpu: Gpu, block: Any = _BLOCK) -> Schedule:
    threads = _threads(block, 1)
    shape = Shape(rows_per_thread=1, lanes=1, tile=threads, shared=threads)
    return _schedule("shared", problem, gpu, threads, shape)


def ilp2(problem: MatvecProblem, gpu: Gpu, block: Any = _BLOCK) -> Schedule:
    threads = _threads(block, 1)
    shape = Shape(rows_per_thread=2, lanes=1, tile=threads, shared=threads)
    return _schedule("ilp2", problem, gpu, threads, shape)


def shuffle(problem: MatvecProblem, gpu: Gpu, block: Any = _BLOCK) -> Schedule:
    shape = Shape(rows_per_thread=1, lanes=1, tile=WARP, shared=0)
    return _schedule("shuffle", problem, gpu, _threads(block, WARP), shape)


def warp_per_row(problem: MatvecProblem, gpu: Gpu, block: Any = None) -> Schedule:
    lanes = _lanes(problem)
    if block is None:  # eight warps share each staging of x, if there are rows for so many
        block = min(8 * WARP, round_up(max(problem.rows, 1) * lanes, WARP))
    staged = min(problem.cols, _X_TILE)
    shape = Shape(1, lanes, _X_TILE, staged + staged * problem.sums.size // 128, along_rows=True)
    return _schedule("warp_per_row", problem, gpu, _threads(block, WARP), shape)


def build(plan: Plan) -> Any:
    problem: MatvecProblem = plan.problem
    span: int = plan.schedule.tiling.cols
    spans = ceil_div(problem.cols, span)
    rows, cols = np.int64(problem.rows), np.int64(problem.cols)

    def record(call: Recorder, matrix: View, x: View, out: View) -> None:
        if not problem.cols:
            return call.zero(out)
        if matrix.on_host:
            matrix = call.arranged(matrix, problem.matrix.native, _pitched(problem))
        vectors, result = call.dense(x, problem.vector), call.result(out)
        shape = problem.batch, spans, problem.rows
        parts = call.scratch(shape, problem.sums) if spans > 1 else result
        row_stride, col_stride = map(np.int64, matrix.element_strides)
        for each in plan.schedule.launches:
            first = np.int64(each.first[1])
            if each.kernel.name == "add_parts":
                call.launch(each, PartsParams(parts, result, rows, first, spans))
            else:
                sizes = rows, cols, row_stride, col_stride, first
                call.launch(each, Params(matrix, vectors, parts, *sizes, span, _lanes(problem)))

    return record


def _threads(block: Any, multiple: int) -> int:
    threads, *others = sizes = launch.sizes(block, "block")
    launch.check_block(sizes)
    if any(size > 1 for size in others):
        raise Unsuitable(f"its blocks have one dimension, but block is {block}")
    if threads % multiple:
        raise Unsuitable(f"it needs whole warps, but block={threads} is no multiple of {WARP}")
    return threads


def _lanes(problem: MatvecProblem) -> int:
    return min(WARP, power_above(ceil_div(problem.cols, _pack(problem.matrix))))


def _pitched(problem: MatvecProblem) -> tuple[int, int]:
    """The strides for a host matrix's copy: its own storage order, with every line aligned."""
    length = problem.cols if problem.row_major else problem.rows
    size = length * problem.matrix.size
    pitch = round_up(size, min(SECTOR, power_above(size))) // problem.matrix.size
    return (pitch, 1) if problem.row_major else (1, pitch)


def _schedule(name: str, problem: MatvecProblem, gpu: Gpu, threads: int, shape: Shape) -> Schedule:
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
        launches += _add_parts(problem, gpu, spans)
    held = shape.rows_per_thread, _pack(problem.matrix) if shape.along_rows else 1
    tiling = Tiling(rows, span, 1, held)
    return Schedule({"block": threads}, _seconds(problem, gpu, shape), scratch, tiling, launches)


def _span(problem: MatvecProblem, gpu: Gpu, shape: Shape, warps: int) -> int:
    """The columns of one block: few enough to fill the GPU, and to keep its sums accurate."""
    most = min(_MOST_TILES * shape.tile, _MOST_SPAN)
    if problem.cols <= min(_UNSPLIT, most):
        return max(problem.cols, 1)
    wanted = ceil_div(gpu.processors * _WARPS_PER_PROCESSOR, max(warps, 1))
    span = min(max(ceil_div(problem.cols, wanted), _LEAST_TERMS * shape.lanes), most)
    span = max(span, ceil_div(problem.cols, launch.MAX_GRID[1]))
    return min(round_up(span, _LEAST_TERMS), problem.cols)  # so each starts on a sector


def _add_parts(problem: MatvecProblem, gpu: Gpu, spans: int) -> tuple[Launch, ...]:
    rows = min(WARP, power_above(problem.rows))
    slices = min(8 * WARP // rows, power_above(spans))
    kernel = launch.kernel(__file__, "add_parts", SUM=problem.sums, RESULT=problem.result)
    grid = ceil_div(problem.rows, rows), 1, problem.batch
    return launch.cover(gpu, kernel, grid, (rows, slices, 1), 8 * rows * slices)


def _pack(matrix: Element) -> int:
    """The elements in one load of `warp_per_row`."""
    return min(16 // matrix.size, 8)


def _seconds(problem: MatvecProblem, gpu: Gpu, shape: Shape) -> float:
    """Splitting lets every algorithm fill the GPU alike, so traffic decides, and then effort."""
    cells = problem.batch * problem.rows * problem.cols
    # A load across the storage order takes a sector for each element.
    sectors = cells * (problem.matrix.size / SECTOR if shape.along_rows == problem.row_major else 1)
    # Each cell takes a load, a step of its pointer and a multiply-add. A second row shares the
    # fetch of x, but is wasted in a block that has too few rows.
    per_cell = 3 + (1 if shape.shared else 2) / shape.rows_per_thread
    waste = shape.rows_per_thread if problem.rows < 8 * _BLOCK else 1
    return gpu.seconds(cells / WARP * per_cell * waste, sectors)


def _blocks(problem: MatvecProblem, gpu: Gpu) -> Iterator[dict[str, int]]:
    return ({"block": threads} for threads in (64, 128, 256, 512))


METHODS = [
    Method(each.__name__, "cuda", each, build, _blocks)
    for each in (shared, ilp2, shuffle, warp_per_row)
]
