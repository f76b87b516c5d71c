"""`wmma`, `mma` and the `im2col` baseline: 16-bit operands on tensor cores, with float32 sums."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arguments
from halotile._core.elements import bfloat16, float32
from halotile._core.integers import ceil_div, round_up
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda import launch
from halotile._cuda.gpu import SECTOR, WARP, Gpu
from halotile._cuda.launch import Launch
from halotile._cuda.views import View
from halotile._ops.conv.cuda import layer
from halotile._ops.conv.cuda.layer import PLACE_BYTES, POINTER_BYTES, Layer, Packing, Tiling
from halotile._ops.conv.problem import ConvProblem
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Recorder

_BLOCK = (128, 1, 1)
_CHUNK = 8  # elements in one 16-byte copy
_WMMA = Tiling(64, 64, 16)
_WMMA_SHARED = 2 * 64 * 24 * 2 + 64 * (POINTER_BYTES + 8)  # sizeof(Tiles) in fragments.cuh
_EXPANDED = 8  # as in im2col.cu
_MMA_DEPTH = 32
# (pixels, channels). The last spends most of its instructions on copies, so only tuning picks it.
_MMA_TILES = ((128, 128), (128, 64), (64, 128), (64, 64))
_MMA_CYCLES = 8  # for which one 16×8×16 product holds a scheduler's tensor core, roughly
_CONVERSIONS = ("from_planes", "from_pixels")


class ConversionParams(NamedTuple):
    source: View
    out: View
    pixels: np.int64
    height: int
    width: int
    channels: int
    padded: int
    strides: Any


class ColumnsParams(NamedTuple):
    layer: Layer
    columns: View


def wmma(problem: ConvProblem, gpu: Gpu, tables: Any = True) -> Schedule:
    _check(problem, gpu)
    tables = arguments.one_of(tables, "tables", (True, False))
    # In planes, a tap's sideways shift starts every load in the middle of a sector.
    converts = _reads_planes(problem) and problem.inputs >= _WMMA.depth
    weight = problem.weight_type.native
    x = weight if converts else problem.input_type.native
    kernel = layer.kernel(__file__, "wmma", "conv_wmma", problem, x, weight, TABLES=tables)
    shared = _WMMA_SHARED + tables * (_WMMA.pixels + 2 * _WMMA.depth) * PLACE_BYTES
    launches = launch.cover(gpu, kernel, _grid(problem, _WMMA), _BLOCK, shared)
    return _schedule(problem, gpu, {"tables": tables}, _WMMA, launches, converts, per_load=10)


def mma(problem: ConvProblem, gpu: Gpu, tile: Any = None, stages: Any = 3) -> Schedule:
    _check(problem, gpu)
    if gpu.capability < 80:
        raise Unsuitable(f"it needs sm_80 or later, and the GPU is {gpu.arch}: use 'wmma'")
    if tile is None:
        offers = (mma(problem, gpu, each, stages) for each in _MMA_TILES[:-1])
        return min(offers, key=lambda offer: offer.seconds)
    pixels, channels = tile = arguments.one_of(tile, "tile", _MMA_TILES)
    stages = arguments.integer(stages, "stages", 2)
    weight, tiling = problem.weight_type.native, Tiling(pixels, channels, _MMA_DEPTH)
    sizes = {"TILE_PIXELS": pixels, "TILE_CHANNELS": channels, "STAGES": stages}
    kernel = layer.kernel(__file__, "mma", "conv_mma", problem, weight, weight, **sizes)
    shared = stages * (pixels + channels) * _MMA_DEPTH * weight.size
    launches = launch.cover(gpu, kernel, _grid(problem, tiling), _BLOCK, shared)
    knobs = {"tile": tile, "stages": stages}
    converts = not _is_chunked(problem)
    return _schedule(problem, gpu, knobs, tiling, launches, converts, per_load=0.5)


def im2col(problem: ConvProblem, gpu: Gpu) -> Schedule:
    _check(problem, gpu)
    types = problem.input_type.native, problem.weight_type.native
    expand = layer.kernel(__file__, "im2col", "im2col_expand", problem, *types)
    multiply = expand._replace(name="im2col_multiply")
    grid = ceil_div(problem.pixels, _EXPANDED), 1, 1
    launches = launch.cover(gpu, expand, grid, (256, 1, 1), _EXPANDED * PLACE_BYTES)
    launches += launch.cover(gpu, multiply, _grid(problem, _WMMA), _BLOCK, _WMMA_SHARED)
    scratch = problem.pixels * _packing(problem, converts=False).depth * 2
    seconds = _seconds(problem, gpu, _WMMA, converts=False, per_load=1)
    seconds += gpu.seconds(scratch / 4, scratch / 8)
    return Schedule({}, seconds, scratch, _WMMA, launches, _narrows(problem))


def build(plan: Plan) -> Any:
    problem: ConvProblem = plan.problem
    converts = any(each.kernel.name in _CONVERSIONS for each in plan.schedule.launches[:1])
    packing = _packing(problem, converts)
    element, shape = packing.element, (problem.batch, problem.y.size, problem.x.size)

    def record(call: Recorder, x: View, weights: Weights, out: View, residual: View | None) -> None:
        x, launches = layer.nhwc(problem, call.strided(x)), list(plan.schedule.launches)
        if converts:
            converted = call.scratch((*shape, packing.inputs), element)
            sizes = np.int64(math.prod(shape)), *shape[1:], problem.inputs, packing.inputs
            strides = np.array(x.element_strides, np.int64)
            call.launch(launches.pop(0), ConversionParams(x, converted, *sizes, strides))
            x = converted
        elif plan.method.name == "mma":
            x = call.dense(x, element, alignment=_CHUNK * element.size)
        params: Any = layer.params(call, problem, packing, x, weights, out, residual)
        if plan.method.name == "im2col":
            params = ColumnsParams(params, call.scratch((problem.pixels, packing.depth), element))
        for each in launches:
            call.launch(each, params)

    return record


def _check(problem: ConvProblem, gpu: Gpu) -> None:
    layer.check(problem)
    x, weight = problem.input_type.native, problem.weight_type.native
    if weight.kind != "float" or weight.size != 2:
        raise Unsuitable(f"tensor cores need float16 or bfloat16 weights, not {weight}")
    if problem.sum_type != float32 or (x.kind == "float" and x not in (weight, float32)):
        raise Unsuitable(f"with {weight} weights, x must be {weight} or float32, not {x}")
    if weight == bfloat16 and gpu.capability < 80:
        raise Unsuitable(f"tensor cores take bfloat16 from sm_80, and the GPU is {gpu.arch}")
    if problem.groups > 1:
        raise Unsuitable(f"it takes one group, not {problem.groups}: use 'implicit_gemm'")
    if problem.outputs > (most := launch.MAX_GRID[1] * _WMMA.channels):
        raise Unsuitable(f"it takes at most {most:,} output channels, not {problem.outputs:,}")
    if not problem.y.size * problem.x.size:
        raise Unsuitable("the image is empty: use 'implicit_gemm'")


def _narrows(problem: ConvProblem) -> bool:
    """Either 16-bit float holds every 8-bit integer."""
    return problem.input_type.size > 1 and problem.input_type.native != problem.weight_type.native


def _reads_planes(problem: ConvProblem) -> bool:
    return abs(problem.input_strides.pixel) < abs(problem.input_strides.channel)


def _is_chunked(problem: ConvProblem) -> bool:
    """Whether `cp.async` can read `x` as it is."""
    pixel = problem.inputs * 2
    dense = (problem.y.size * problem.x.size * pixel, problem.x.size * pixel, pixel, 2)
    is_typed = problem.input_type.native == problem.weight_type.native
    return is_typed and problem.inputs % _CHUNK == 0 and problem.input_strides == dense


def _packing(problem: ConvProblem, converts: bool) -> Packing:
    """Whole tiles for every kernel here, so that one copy of the weights serves them all."""
    inputs = round_up(problem.inputs, _CHUNK if converts else 1)
    depth = round_up(problem.taps * inputs, _MMA_DEPTH)
    return Packing(problem.weight_type.native, inputs, depth, round_up(problem.outputs, 128))


def _grid(problem: ConvProblem, tiling: Tiling) -> launch.Dim3:
    return ceil_div(problem.pixels, tiling.pixels), ceil_div(problem.outputs, tiling.channels), 1


def _schedule(
    problem: ConvProblem,
    gpu: Gpu,
    knobs: dict[str, Any],
    tiling: Tiling,
    launches: tuple[Launch, ...],
    converts: bool,
    per_load: float,
) -> Schedule:
    seconds, scratch = _seconds(problem, gpu, tiling, converts, per_load), 0
    if converts:
        cells = problem.batch * problem.y.size * problem.x.size
        padded = _packing(problem, converts).inputs
        scratch = cells * padded * 2
        launches = _conversion(problem, gpu, cells, padded) + launches
        seconds += gpu.seconds(scratch / 4, 2 * scratch / SECTOR)
    return Schedule(knobs, seconds, scratch, tiling, launches, _narrows(problem))


def _conversion(problem: ConvProblem, gpu: Gpu, cells: int, padded: int) -> tuple[Launch, ...]:
    if _reads_planes(problem):
        name, block, per_block = "from_planes", (WARP, min(padded // _CHUNK, 8), 1), WARP
    else:
        lanes = min(padded, WARP)
        name, block, per_block = "from_pixels", (lanes, 256 // lanes, 1), 256 // lanes
    types = {"INPUT": problem.input_type.native, "WEIGHT": problem.weight_type.native}
    kernel = launch.kernel(__file__, "channels_last", name, **types)
    return launch.cover(gpu, kernel, (ceil_div(cells, per_block), 1, 1), block)


def _seconds(
    problem: ConvProblem, gpu: Gpu, tiling: Tiling, converts: bool, per_load: float
) -> float:
    """`per_load` is the instructions that a thread spends on bringing one element to a product."""
    blocks, depth = math.prod(_grid(problem, tiling)), _packing(problem, converts).depth
    outputs, loads = tiling.pixels * tiling.channels, (tiling.pixels + tiling.channels) * depth
    cycles = outputs * depth / 2048 * _MMA_CYCLES + (loads * per_load + 8 * outputs) / WARP
    return gpu.seconds(blocks * cycles, blocks * loads * 2 / SECTOR / 4, blocks)  # L2 serves most


def _mma_variants(problem: ConvProblem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    return ({"tile": tile, "stages": stages} for tile in _MMA_TILES for stages in (3, 4))


METHODS = [
    Method("wmma", "cuda", wmma, build),
    Method("mma", "cuda", mma, build, _mma_variants),
    Method("im2col", "cuda", im2col, build, automatic=False),
]
