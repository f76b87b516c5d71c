"""`implicit_gemm` on a GPU's plain cores, which takes every problem."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arguments
from halotile._core.integers import ceil_div, round_up
from halotile._core.plan import Method, Plan, Schedule
from halotile._cuda import launch
from halotile._cuda.gpu import SECTOR, WARP, Gpu
from halotile._cuda.views import View
from halotile._ops.conv.cuda import layer
from halotile._ops.conv.cuda.layer import POINTER_BYTES, GemmTiling, Layer, Packing
from halotile._ops.conv.problem import ConvProblem
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Recorder

_THREADS, _BLOCK_K, _RUN = 256, 8, 4  # as in implicit_gemm.cu
_SINGLE = (1, 1)  # the tile of narrow_groups.cu
_TILES = ((128, 128), (128, 64), (64, 64), (128, 32), (256, 16), _SINGLE)  # (pixels, channels)
_STORE_BYTES = {False: 3.3, True: 7}  # what an output costs, by whether the result has planes


class Params(NamedTuple):
    layer: Layer
    first_tile: np.int64
    first_group: np.int64


class SingleParams(NamedTuple):
    layer: Layer
    groups: int


def schedule(problem: ConvProblem, gpu: Gpu, tile: Any = None) -> Schedule:
    layer.check(problem)
    if tile is None:
        offers = (schedule(problem, gpu, **knobs) for knobs in _variants(problem, gpu))
        return min(offers, key=lambda offer: offer.seconds)
    pixels, channels = tile = arguments.one_of(tile, "tile", _tiles(problem))
    types, depth = (problem.input_type.native, problem.sum_type), _packing(problem).depth
    size, block = problem.sum_type.size, (_THREADS, 1, 1)
    if tile == _SINGLE:
        kernel = layer.kernel(__file__, "narrow_groups", "conv_narrow_groups", problem, *types)
        count = problem.pixels * problem.groups * problem.out_channels
        launches = launch.cover(gpu, kernel, (ceil_div(count, _THREADS), 1, 1), block)
        terms = problem.taps * problem.in_channels
        seconds = gpu.seconds(
            count / WARP * (150 + 20 * terms), count * (1 + terms) * size / SECTOR
        )
        return Schedule({"tile": tile}, seconds, 0, GemmTiling(1, 1, 1), launches)
    sizes = {"TILE_PIXELS": pixels, "TILE_CHANNELS": channels}
    kernel = layer.kernel(__file__, "implicit_gemm", "conv_implicit_gemm", problem, *types, **sizes)
    grid = (
        ceil_div(problem.pixels, pixels),
        ceil_div(problem.out_channels, channels),
        problem.groups,
    )
    shared = 2 * _BLOCK_K * (pixels + channels + 2 * _RUN) * size
    shared += (pixels + 2 * _BLOCK_K) * layer.place_bytes(problem) + pixels * POINTER_BYTES
    blocks, loads = math.prod(grid), (pixels + channels) * depth
    instructions = (pixels * channels * (depth + 10) + 30 * loads) / WARP
    outputs = problem.pixels * problem.groups * problem.out_channels
    moved = blocks * loads * size / 4 + outputs * _STORE_BYTES[problem.result_strides.has_planes]
    seconds = gpu.seconds(blocks * instructions, moved / SECTOR, blocks)
    launches = launch.cover(gpu, kernel, grid, block, shared)
    return Schedule({"tile": tile}, seconds, 0, GemmTiling(pixels, channels, _BLOCK_K), launches)


def build(plan: Plan) -> Any:
    problem: ConvProblem = plan.problem
    packing, is_single = _packing(problem), plan.schedule.knobs["tile"] == _SINGLE

    def record(call: Recorder, x: View, weights: Weights, out: View, residual: View | None) -> None:
        source = layer.nhwc(problem, call.strided(x))
        whole = layer.params(call, problem, packing, source, weights, out, residual)
        for each in plan.schedule.launches:
            tiled = Params(whole, *map(np.int64, each.first))
            call.launch(each, SingleParams(whole, problem.groups) if is_single else tiled)

    return record


def _packing(problem: ConvProblem) -> Packing:
    depth = round_up(problem.taps * problem.in_channels, _BLOCK_K)
    return Packing(
        problem.sum_type, problem.in_channels, depth, problem.groups * problem.out_channels
    )


def _tiles(problem: ConvProblem) -> Sequence[tuple[int, int]]:
    """A thread's 64 sums of float64 would leave too few registers for anything else."""
    return _TILES[problem.sum_type.size == 8 :]


def _variants(problem: ConvProblem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    narrow = problem.out_channels < 8  # half of the narrowest tile would idle
    return ({"tile": tile} for tile in _tiles(problem) if narrow or tile != _SINGLE)


METHOD = Method("implicit_gemm", "cuda", schedule, build, _variants, volumes=True)
