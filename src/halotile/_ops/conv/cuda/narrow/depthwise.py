"""`depthwise`: layers with one input channel to a group, from registers on plain cores."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arguments
from halotile._core.elements import bfloat16, float16, float32
from halotile._core.integers import ceil_div, round_up
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Kernel, Launch
from halotile._cuda.views import MOST_ALIGNMENT, View, dense_strides
from halotile._ops.conv.cuda import layer
from halotile._ops.conv.cuda.narrow import costs, operands
from halotile._ops.conv.cuda.narrow import depthwise_tiles as tiles
from halotile._ops.conv.cuda.narrow.depthwise_tiles import DepthwiseTiling
from halotile._ops.conv.cuda.narrow.operands import Access, TensorStrides
from halotile._ops.conv.cuda.narrow.tiling import BoxTiling
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Recorder

_FLOATS = float16, bfloat16, float32
_RATES = costs.Rates(2400, 10, 0.316, 0.57, 0, 0.0193, 250, 1.65, 3.0)


class TiledAxis(NamedTuple):
    size: int
    outputs: int
    dilation: int
    before: int
    bands: int
    in_step: np.int64
    out_step: np.int64
    tiles: Divisor
    phases: Divisor


class DepthAxis(NamedTuple):
    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    outputs: Divisor


class Params(NamedTuple):
    source: View
    weights: View
    out: View
    epilogue: layer.Epilogue
    in_strides: TensorStrides
    out_strides: TensorStrides
    y: TiledAxis
    x: TiledAxis
    z: DepthAxis
    channel_tiles: Divisor
    multiplier: Divisor
    weight_pitch: np.int64
    tiles: int


def schedule(problem: ConvProblem, gpu: Gpu, tile: Any = None) -> Schedule:
    """`tile` is a thread's rows, columns and channels."""
    offers = _offers(problem, gpu)
    tile = costs.cheapest(offers)[0] if tile is None else arguments.one_of(tile, "tile", [*offers])
    seconds, tiling = offers[tile]
    if (count := tiles.tile_count(problem, tiling)) > operands.MOST_INDEX - tiles.THREADS:
        raise Unsuitable(f"it has {count:,} tiles, and the limit is {operands.MOST_INDEX:,}")
    sizes = {
        "TAPS_Y": tiling.band[0],
        "TAPS_X": tiling.band[1],
        "BANDED": math.prod(tiling.band) < problem.taps,
        "STRIDE_Y": problem.y.stride,
        "STRIDE_X": problem.x.stride,
        "TILE_Y": tiling.rows,
        "TILE_X": tiling.columns,
        "CHANNELS": tiling.channels,
        "BROADCAST": problem.out_channels > 1,
        "PLANAR": tiling.planar,
        "LOAD_RUN": tiling.load_run,
        "STORE_RUN": tiling.store_run,
        "HEAD": problem.x.before % tiling.load_run,
        "AHEAD": tiling.ahead,
        "THREADS": tiles.THREADS,
        "RESIDENT": tiles.resident(problem, tiling),
    }
    kernel = kernel_of("depthwise", problem, tiling.planar, **sizes)
    grid = ceil_div(count, tiles.THREADS), 1, 1
    launch = Launch(kernel, grid, (tiles.THREADS, 1, 1), overlaps=gpu.capability >= 90)
    shown = BoxTiling(
        (1, tiling.rows, tiling.columns), tiling.channels, math.prod(tiling.band), tiling
    )
    return Schedule({"tile": tile}, seconds, 0, shown, (launch,))


def build(plan: Plan) -> Any:
    problem: ConvProblem = plan.problem
    tiling: DepthwiseTiling = plan.schedule.tiling.details
    z = problem.z
    loads = Access(
        tiling.planar, tiling.load_run * (tiling.channels if problem.out_channels == 1 else 1)
    )
    stores = Access(tiling.planar, tiling.store_run * tiling.channels)

    def record(call: Recorder, x: View, weights: Weights, out: View, residual: View | None) -> None:
        source = operands.source(call, problem, x, loads)
        target = operands.target(call, problem, out, stores)
        taps, pitch = packed(call, problem, weights, tiling.band, tiling.planar)
        residual = operands.residual_like(call, problem, residual, target)
        in_strides, out_strides = map(operands.strides_of, (source, target))
        axes = zip((problem.y, problem.x), tiling[:2], tiling.band, strict=True)
        y_axis, x_axis = (
            _tiled(*each, in_strides[a], out_strides[a]) for a, each in enumerate(axes, 2)
        )
        params = Params(
            source,
            taps,
            target,
            layer.epilogue(call, problem, weights, residual),
            in_strides,
            out_strides,
            y_axis,
            x_axis,
            DepthAxis(z.size, z.taps, z.stride, z.dilation, z.before, divisor(z.outputs)),
            channel_tiles=divisor(problem.groups * problem.out_channels // tiling.channels),
            multiplier=divisor(problem.out_channels),
            weight_pitch=np.int64(pitch),
            tiles=tiles.tile_count(problem, tiling),
        )
        call.launch(plan.schedule.launches[0], params)

    return record


def check(problem: ConvProblem) -> None:
    layer.check(problem)
    if problem.in_channels > 1:
        raise Unsuitable(f"each group has {problem.in_channels} input channels, and not one")
    if problem.sum_type != float32 or problem.input_type.native not in _FLOATS:
        raise Unsuitable("it takes floats of 16 or 32 bits")
    if not problem.pixels:
        raise Unsuitable("the result is empty")
    reach = max(
        (32 * a.stride + a.taps) * tiles.dilation_of(a) + 2 * (a.size + a.before + a.after)
        for a in (problem.y, problem.x)
    )
    if reach > operands.MOST_INDEX:
        raise Unsuitable("a tile's coordinates would not fit in 32 bits")


def _reads_in_place(problem: ConvProblem, planar: bool) -> bool:
    """Whether packing the weights on each call would cost more than scattered loads of them."""
    few = problem.taps <= (tiles.MOST_TAPS if planar else 9) and problem.z.taps == 1
    return few and not problem.prepared and problem.weight_type.native in _FLOATS


def kernel_of(stem: str, problem: ConvProblem, planar: bool, **sizes: int) -> Kernel:
    in_place = _reads_in_place(problem, planar)
    types = problem.input_type.native, problem.weight_type.native if in_place else float32
    return layer.kernel(__file__, stem, f"conv_{stem}", problem, *types, IN_PLACE=in_place, **sizes)


def packed(
    call: Recorder, problem: ConvProblem, weights: Weights, taps: tuple[int, int], planar: bool
) -> tuple[View, int]:
    """The weights in bands of `taps`, and the elements between their rows."""
    if _reads_in_place(problem, planar):
        return call.dense(weights.plain, problem.weight_type.native, MOST_ALIGNMENT), 0
    (band_y, band_x), channels = taps, problem.groups * problem.out_channels
    bands_y, bands_x = problem.y.taps // band_y, problem.x.taps // band_x
    band = round_up(band_y * band_x, 4) if planar else band_y * band_x
    bands = problem.z.taps, bands_y, bands_x
    pitch = math.prod(bands) * band if planar else channels
    tap = 1 if planar else pitch
    along_z, along_y, along_x = (tap * band * n for n in dense_strides(bands))
    strides = pitch if planar else 1, along_z, along_y, tap * band_x, along_x, tap

    def pack(weights: Weights) -> View:
        # The axis of the one input channel stands in for z, if there is none.
        plain = weights.plain if problem.kind.rank < 3 else operands.split(weights.plain, 1)
        banded = operands.split(operands.split(plain, 3, bands_x, band_x), 2, bands_y, band_y)
        room = channels * math.prod(bands) * band
        return call.arranged(banded, float32, strides, room, keep=weights.facts.prepared)

    return weights.packed(("depthwise", strides), pack), pitch


def _tiled(
    axis: Axis, length: int, band: int, in_stride: np.int64, out_stride: np.int64
) -> TiledAxis:
    dilation = tiles.dilation_of(axis)
    return TiledAxis(
        axis.size,
        axis.outputs,
        dilation,
        axis.before,
        bands=axis.taps // band,
        in_step=in_stride * dilation,
        out_step=out_stride * dilation,
        tiles=divisor(tiles.tiles_along(axis, length)),
        phases=divisor(min(dilation, axis.outputs)),
    )


def _offers(
    problem: ConvProblem, gpu: Gpu
) -> dict[tuple[int, int, int], tuple[float, DepthwiseTiling]]:
    check(problem)
    return {
        each[:3]: (costs.seconds(gpu, _RATES, tiles.work(problem, each), problem.bytes), each)
        for each in tiles.tilings(problem)
    }


def _variants(problem: ConvProblem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    return ({"tile": tile} for tile in costs.cheapest(_offers(problem, gpu)))


def _facts(plan: Plan) -> dict[str, str]:
    tiling: DepthwiseTiling = plan.schedule.tiling.details
    along = "pixels" if tiling.planar else "channels"
    return {"threads": f"each takes one tile, and neighbours take neighbouring {along}"}


METHOD = Method("depthwise", "cuda", schedule, build, _variants, facts=_facts, volumes=True)
