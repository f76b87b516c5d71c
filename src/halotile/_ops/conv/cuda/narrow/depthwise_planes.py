"""`depthwise_planes`: depthwise layers in NCHW whose rows are short or unaligned."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from halotile._core import arguments
from halotile._core.integers import ceil_div, round_up
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.gpu import WARP, Gpu
from halotile._cuda.launch import Launch
from halotile._cuda.views import MOST_ALIGNMENT, View
from halotile._ops.conv.cuda import layer
from halotile._ops.conv.cuda.narrow import costs, depthwise, operands
from halotile._ops.conv.cuda.narrow.depthwise_tiles import MOST_TAPS
from halotile._ops.conv.cuda.narrow.tiling import BoxTiling
from halotile._ops.conv.problem import ConvProblem
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Recorder

_COLUMNS = 7  # of a thread's tile. An odd number spreads a warp over the banks.
_MOST_THREADS = 256
_MOST_STRIDE = 2
_RATES = costs.Rates(1770, 25, 0.15, 1.26, 0, 0.048, 270, 2.21, 2.63)


class PlanesTiling(NamedTuple):
    rows: int  # of a band
    bands: int  # of a block
    warps: int
    blocks: int
    margin: int
    outputs_offset: int
    shared_bytes: int


class PlaneAxis(NamedTuple):
    size: int
    outputs: int
    before: int


class Params(NamedTuple):
    source: View
    weights: View
    out: View
    epilogue: layer.Epilogue
    y: PlaneAxis
    x: PlaneAxis
    columns: Divisor
    bands: Divisor
    channels: Divisor
    block_bands: int
    all_bands: int
    margin: int
    outputs_offset: int


def schedule(problem: ConvProblem, gpu: Gpu, tile: Any = None) -> Schedule:
    """`tile` is the rows of a band, and the bands of a block."""
    offers = _offers(problem, gpu)
    tile = costs.cheapest(offers)[0] if tile is None else arguments.one_of(tile, "tile", [*offers])
    seconds, tiling = offers[tile]
    y, x = problem.y, problem.x
    sizes = {"TAPS_Y": y.taps, "TAPS_X": x.taps, "STRIDE_Y": y.stride, "STRIDE_X": x.stride}
    sizes |= {"TILE_Y": tiling.rows, "TILE_X": _COLUMNS}
    kernel = depthwise.kernel_of("depthwise_planes", problem, True, **sizes)
    grid, block = (tiling.blocks, 1, 1), (tiling.warps * WARP, 1, 1)
    launch = Launch(kernel, grid, block, tiling.shared_bytes, overlaps=gpu.capability >= 90)
    shown = BoxTiling((1, tiling.rows, _COLUMNS), 1, problem.taps, tiling)
    return Schedule({"tile": tile}, seconds, 0, shown, (launch,))


def build(plan: Plan) -> Any:
    problem: ConvProblem = plan.problem
    tiling: PlanesTiling = plan.schedule.tiling.details
    bands, taps = ceil_div(problem.y.outputs, tiling.rows), (problem.y.taps, problem.x.taps)

    def record(call: Recorder, x: View, weights: Weights, out: View, residual: View | None) -> None:
        planes = operands.dense(call, layer.nhwc(problem, x), planar=True)
        target = operands.dense_result(call, layer.nhwc(problem, out), planar=True)
        residual = operands.residual_like(call, problem, residual, target)
        params = Params(
            planes,
            depthwise.packed(call, problem, weights, taps, planar=True)[0],
            target,
            layer.epilogue(call, problem, weights, residual),
            PlaneAxis(problem.y.size, problem.y.outputs, problem.y.before),
            PlaneAxis(problem.x.size, problem.x.outputs, problem.x.before),
            columns=divisor(ceil_div(problem.x.outputs, _COLUMNS)),
            bands=divisor(bands),
            channels=divisor(problem.groups),
            block_bands=tiling.bands,
            all_bands=problem.batch * problem.groups * bands,
            margin=tiling.margin,
            outputs_offset=tiling.outputs_offset,
        )
        call.launch(plan.schedule.launches[0], params)

    return record


def _check(problem: ConvProblem) -> None:
    depthwise.check(problem)
    both = problem.input_strides, problem.result_strides
    if problem.out_channels > 1 or not all(operands.has_planes(s, problem.groups) for s in both):
        raise Unsuitable("it needs planes, and one output channel to a group")
    if problem.taps > MOST_TAPS:
        raise Unsuitable(f"the kernel has over {MOST_TAPS} taps")
    if any(a.window > a.taps or a.stride > _MOST_STRIDE for a in (problem.y, problem.x)):
        raise Unsuitable(f"it takes no dilation, and no stride over {_MOST_STRIDE}")


def _offers(problem: ConvProblem, gpu: Gpu) -> dict[tuple[int, int], tuple[float, PlanesTiling]]:
    _check(problem)
    offers = {
        (tiling.rows, tiling.bands): (
            costs.seconds(gpu, _RATES, work(problem, tiling), problem.bytes),
            tiling,
        )
        for tiling in _tilings(problem)
        if tiling.shared_bytes <= gpu.shared_limit
        and tiling.blocks * tiling.bands <= operands.MOST_INDEX - _MOST_THREADS
    }
    if not offers:
        raise Unsuitable("a band of whole rows is too long for a block, or there are too many")
    return offers


def _tilings(problem: ConvProblem) -> Iterator[PlanesTiling]:
    y, x = problem.y, problem.x
    columns = ceil_div(x.outputs, _COLUMNS)
    heights = (1,) if y.outputs == 1 else (2, 4, 7) if problem.taps <= 25 else (2, 4)
    for rows, threads in itertools.product(heights, (64, 128, _MOST_THREADS)):
        if not (bands := threads // columns):
            continue
        in_plane = ceil_div(y.outputs, rows)
        unread = max(0, y.size - in_plane * rows * y.stride)  # rows at the end of each plane
        in_rows = y.span(bands * rows) + ceil_div(bands, in_plane) * unread + y.before + y.after
        margin = round_up(x.span(_COLUMNS) + max(x.before, x.after), MOST_ALIGNMENT)
        offset = round_up((in_rows * x.size + 2 * margin) * problem.input_type.size + 16, 16)
        shared = offset + bands * rows * x.outputs * problem.result_type.size + 16
        blocks = ceil_div(problem.batch * problem.groups * in_plane, bands)
        warps = ceil_div(bands * columns, WARP)
        yield PlanesTiling(rows, bands, warps, blocks, margin, offset, shared)


def work(problem: ConvProblem, tiling: PlanesTiling) -> costs.Work:
    cells, outputs = problem.y.span(tiling.rows) * problem.x.span(_COLUMNS), tiling.rows * _COLUMNS
    moved = problem.bytes / tiling.blocks
    instructions = 250 + 3 * cells + outputs * (problem.taps + 4 + 2 * bool(problem.activation))
    in_plane = math.prod(
        map(ceil_div, (problem.y.outputs, problem.x.outputs), (tiling.rows, _COLUMNS))
    )
    weights = ceil_div(problem.taps, 4) * (1 + WARP / in_plane)
    return costs.Work(
        blocks=tiling.blocks,
        warps=tiling.warps,
        registers=min(128, 32 + outputs + problem.taps),
        shared_bytes=tiling.shared_bytes,
        instructions=tiling.warps * instructions + moved / 64,
        wavefronts=tiling.warps * (2 * (cells + outputs) + weights) + moved / 64,
        products=0,
        l2_bytes=moved,
        round_trips=2,
    )


def _variants(problem: ConvProblem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    return ({"tile": tile} for tile in costs.cheapest(_offers(problem, gpu)))


def _facts(plan: Plan) -> dict[str, str]:
    tiling: PlanesTiling = plan.schedule.tiling.details
    return {"threads": f"each takes one tile, and a block {tiling.bands} whole rows of them"}


METHOD = Method("depthwise_planes", "cuda", schedule, build, _variants, facts=_facts)
