"""`narrow_mma`: grouped layers, and those with few inputs or outputs, on tensor cores."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from halotile._core import arguments
from halotile._core.elements import bfloat16, float16, float32
from halotile._core.integers import round_up
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda import launch
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.gpu import WARP, Gpu
from halotile._cuda.views import MOST_ALIGNMENT, View, has_strides
from halotile._ops.conv.cuda import layer
from halotile._ops.conv.cuda.narrow import bundles, costs, narrow_mma_tiles, operands, staged_planes
from halotile._ops.conv.cuda.narrow.bundles import Block, Bundle, PatchTiling, SharedLayout
from halotile._ops.conv.cuda.narrow.operands import Access, TensorStrides
from halotile._ops.conv.cuda.narrow.staged_planes import StagedPitches
from halotile._ops.conv.cuda.narrow.tiling import BoxTiling
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Recorder

_WIDEST = 48  # channels on the narrower side of a layer with one group
_MOST_ROWS = 32  # of taps, which are unrolled
_RATES = costs.Rates(2560, 760, 0.317, 0.91, 2.15, 0.048, 1380, 2.21, 2.35)


class PatchAxis(NamedTuple):
    size: int
    outputs: int
    before: int
    tile: int
    patch: int
    pitch: int
    tiles: Divisor


class Params(NamedTuple):
    source: View
    weights: View
    out: View
    epilogue: layer.Epilogue
    in_strides: TensorStrides
    out_strides: TensorStrides
    z: PatchAxis
    y: PatchAxis
    x: PatchAxis
    x_stride: Divisor
    x_taps: Divisor
    row_taps: int
    x_dilation: int
    z_stride: int
    z_dilation: int
    x_gap: int
    group_inputs: int
    group_outputs: Divisor
    bundles: int
    bundle_inputs: int
    bundle_outputs: int
    tap_pitch: int
    tap_row_pitch: int
    weight_pitch: int
    row_pitch: int
    slabs: Divisor
    bundle_slabs: Divisor
    slab_parts: Divisor
    slab_bundle_parts: Divisor
    slab_bundles: int
    tiles: int
    tile_step: int
    columns: Divisor
    bands: Divisor
    strips: int
    strip_step: int
    chunks: int
    steps: int
    bundle_units: Divisor
    slab_units: Divisor
    row_runs: Divisor
    patch_rows: Divisor
    row_step: int
    staged: StagedPitches
    shared: SharedLayout


def schedule(problem: ConvProblem, gpu: Gpu, tiling: Any = None) -> Schedule:
    """`tiling` is a `PatchTiling`'s tile, slab, fragments, chunks and rounds, in a row."""
    offers, problem = _offers(problem, gpu), bundles.as_volumes(problem)
    if tiling is None:
        tiling = costs.cheapest(offers)[0]
    seconds, chosen, block = offers[tiling := arguments.one_of(tiling, "tiling", list(offers))]
    bundle, element = bundles.bundle_of(problem), problem.result_type
    sizes = {
        "UNIT": bundle.unit,
        "TAPS_Y": problem.y.taps,
        "STRIDE_Y": problem.y.stride,
        "DILATION_Y": problem.y.dilation,
        "CHUNKED": chosen.chunks > 1,
        "MMA_ROWS": chosen.fragments[0],
        "MMA_CHANNELS": chosen.fragments[1],
        "MERGED": bundle.groups > 1,
        "GATHER": bundle.gathers,
        "LOAD_RUN": bundle.load_run,
        "INTERLEAVED": bundle.in_channels if bundle.load_run > 1 and not bundle.reads_planes else 0,
        "PLANAR": bundle.planar,
        "STAGED": bundle.staged,
        "STORE_RUN": bundle.store_run,
    }
    kernel = layer.kernel(
        __file__, "narrow_mma", "conv_narrow_mma", problem, element, element, **sizes
    )
    threads = chosen.warps * WARP, 1, 1
    (only,) = launch.cover(gpu, kernel, (block.in_grid, 1, 1), threads, block.shared_bytes)
    launches = (only._replace(overlaps=gpu.capability >= 90),)
    channels = chosen.slab[0] * min(chosen.slab[1] * 8 * chosen.fragments[1], bundle.out_channels)
    shown = BoxTiling(chosen.tile, channels, problem.taps * block.units * bundle.unit, chosen)
    return Schedule({"tiling": tiling}, seconds, 0, shown, launches)


def build(plan: Plan) -> Any:
    problem = bundles.as_volumes(plan.problem)
    tiling: PatchTiling = plan.schedule.tiling.details
    bundle = bundles.bundle_of(problem)
    block = bundles.block_of(problem, bundle, tiling)
    loads = Access(False, bundle.unit)
    if bundle.gathers:
        loads = Access(bundle.reads_planes, bundle.load_run, spans_pixels=not bundle.reads_planes)
    stores = Access(bundle.planar or bundle.staged, bundle.store_run, adjoins=bundle.staged)
    axes = problem.z, problem.y, problem.x
    z, y, x_axis = map(_patch_axis, axes, block.tiles, tiling.tile, block.patch, block.pitches)
    tap_pitch = bundle.units * bundle.unit
    tap_row_pitch = round_up(problem.z.taps * problem.x.taps * tap_pitch, 32 // bundle.size)

    def record(call: Recorder, x: View, weights: Weights, out: View, residual: View | None) -> None:
        source = operands.source(call, problem, x, loads)
        target = operands.target(call, problem, out, stores)
        residual = operands.residual_like(call, problem, residual, target)
        params = Params(
            source,
            _packed(call, problem, bundle, weights, tap_pitch, tap_row_pitch),
            target,
            layer.epilogue(call, problem, weights, residual),
            _strides(plan.problem, source),
            _strides(plan.problem, target),
            z,
            y,
            x_axis,
            x_taps=divisor(problem.x.taps),
            row_taps=problem.z.taps * problem.x.taps,
            x_dilation=problem.x.dilation,
            z_stride=problem.z.stride,
            z_dilation=problem.z.dilation,
            x_stride=divisor(problem.x.stride),
            x_gap=block.gap,
            group_inputs=problem.in_channels,
            group_outputs=divisor(problem.out_channels),
            bundles=problem.groups // bundle.groups,
            bundle_inputs=bundle.in_channels,
            bundle_outputs=bundle.out_channels,
            tap_pitch=tap_pitch,
            tap_row_pitch=tap_row_pitch,
            weight_pitch=problem.y.taps * tap_row_pitch,
            row_pitch=block.row_pitch,
            slabs=divisor(block.slabs),
            bundle_slabs=divisor(block.bundle_slabs),
            slab_parts=divisor(math.prod(tiling.slab)),
            slab_bundle_parts=divisor(tiling.slab[1]),
            slab_bundles=tiling.slab[0],
            tiles=problem.batch * math.prod(block.tiles),
            tile_step=block.tile_step,
            columns=divisor(tiling.tile[2]),
            bands=divisor(tiling.tile[1] // tiling.fragments[0]),
            strips=block.strips,
            strip_step=tiling.strip_step,
            chunks=tiling.chunks,
            steps=block.steps,
            bundle_units=divisor(block.units),
            slab_units=divisor(tiling.slab[0] * block.units),
            row_runs=divisor(block.row_runs),
            patch_rows=divisor(block.patch[1]),
            row_step=block.row_step,
            staged=staged_planes.pitches(problem, tiling.tile, _strides(plan.problem, target)),
            shared=block.shared,
        )
        call.launch(plan.schedule.launches[0], params)

    return record


def check(problem: ConvProblem, gpu: Gpu) -> None:
    layer.check(problem)
    types = {problem.input_type.native, problem.weight_type.native, problem.result_type}
    if types not in ({float16}, {bfloat16}, {float32}):
        raise Unsuitable("the input and the weights must share one float type of 16 or 32 bits")
    if gpu.capability < 80 and float16 not in types:
        raise Unsuitable(f"tensor cores take {problem.result_type} from sm_80, not {gpu.arch}")
    if problem.groups == 1 and min(problem.in_channels, problem.out_channels) > _WIDEST:
        raise Unsuitable(f"it needs groups, or at most {_WIDEST} input or output channels")
    if problem.y.taps > _MOST_ROWS:
        raise Unsuitable(f"the kernel has over {_MOST_ROWS} rows")
    if not problem.pixels or problem.batch > operands.MOST_INDEX // 2:
        raise Unsuitable("the result is empty, or has over a billion images")


@functools.lru_cache(maxsize=16)
def _offers(
    problem: ConvProblem, gpu: Gpu
) -> dict[tuple[int, ...], tuple[float, PatchTiling, Block]]:
    check(problem, gpu)
    problem = bundles.as_volumes(problem)
    bundle, size = bundles.bundle_of(problem), problem.bytes
    offers: dict[tuple[int, ...], tuple[float, PatchTiling, Block]] = {}
    for tiling, block in narrow_mma_tiles.tilings(problem, gpu, bundle):
        if block.slabs * problem.batch * math.prod(block.tiles) <= operands.MOST_INDEX // 2:
            work = narrow_mma_tiles.work(problem, bundle, tiling, block)
            numbers = *tiling.tile, *tiling.slab, *tiling.fragments, tiling.chunks, tiling.rounds
            offers[numbers] = costs.seconds(gpu, _RATES, work, size), tiling, block
    if not offers:
        raise Unsuitable("no patch fits in shared memory")
    return offers


def _strides(problem: ConvProblem, view: View) -> TensorStrides:
    strides = operands.strides_of(view)
    return strides._replace(row=strides.plane) if bundles.is_one_row(problem) else strides


def _patch_axis(axis: Axis, tiles: int, tile: int, patch: int, pitch: int) -> PatchAxis:
    return PatchAxis(axis.size, axis.outputs, axis.before, tile, patch, pitch, divisor(tiles))


def _packed(
    call: Recorder, problem: ConvProblem, bundle: Bundle, weights: Weights, tap: int, tap_row: int
) -> View:
    """A row of (tap, the bundle's input) for each output, with zeros for the other groups."""
    row = problem.y.taps * tap_row
    sizes = problem.groups // bundle.groups, bundle.groups, problem.out_channels
    group = problem.out_channels * row + problem.in_channels  # down and along the diagonal
    along_z = [problem.x.taps * tap] * (problem.kind.rank == 3)
    strides = bundle.out_channels * row, group, row, 1, *along_z, tap_row, tap

    def pack(weights: Weights) -> View:
        grouped, room = operands.split(weights.plain, 0, *sizes), math.prod(sizes) * row
        is_usable = isinstance(grouped, View) and not grouped.on_host and grouped.size == room
        if is_usable and grouped.alignment == MOST_ALIGNMENT and has_strides(grouped, strides):
            return cast(View, grouped)  # channels last, with nothing to pad
        return call.arranged(grouped, problem.result_type, strides, room, weights.facts.prepared)

    return weights.packed(("narrow_mma", problem.result_type, strides), pack)


def _variants(problem: ConvProblem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    return ({"tiling": each} for each in costs.cheapest(_offers(problem, gpu)))


def _facts(plan: Plan) -> dict[str, str]:
    tiling: PatchTiling = plan.schedule.tiling.details
    down, across = tiling.fragments
    return {
        "warp tile": f"{down} rows of 16 pixels × {8 * across} channels",
        "groups in a product": str(bundles.bundle_of(bundles.as_volumes(plan.problem)).groups),
        "patches": f"{tiling.chunks} for each tile, and {tiling.rounds * tiling.chunks} in a block",
    }


METHOD = Method("narrow_mma", "cuda", schedule, build, _variants, facts=_facts, volumes=True)
