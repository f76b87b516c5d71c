"""`mma`: implicit GEMM on `mma.sync`, with halo patches and split K, from sm_80 on."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arguments
from halotile._core.integers import ceil_div, round_up
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda import launch
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.gpu import Gpu
from halotile._cuda.launch import Launch
from halotile._cuda.views import View
from halotile._ops.conv.cuda import layer
from halotile._ops.conv.cuda.layer import Epilogue, Packing
from halotile._ops.conv.cuda.tensor_cores import add_splits, mma_tiling, operands
from halotile._ops.conv.cuda.tensor_cores.add_splits import ResultStrides
from halotile._ops.conv.cuda.tensor_cores.mma_tiling import WARP_COLS, MmaTiling
from halotile._ops.conv.cuda.tensor_cores.operands import CHUNK
from halotile._ops.conv.cuda.tensor_cores.patches import NO_PATCH, PatchShape
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Recorder

_BLOCK = (128, 1, 1)
_STAGES = 3
_MOST_PIXELS = 2_000_000_000  # the kernel counts them in 32 bits
_MOST_SPLITS = 1024
_VARIANTS = 8


class AxisParams(NamedTuple):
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
    parts: View | None
    epilogue: Epilogue
    strides: ResultStrides
    split_stride: np.int64
    planes: int
    out_channels: int
    steps: int
    split_steps: int
    in_channels: Divisor
    taps: Divisor
    taps_across: Divisor
    taps_down: Divisor
    channel_tiles: Divisor
    z: AxisParams
    y: AxisParams
    x: AxisParams
    patch: PatchShape


def schedule(
    problem: ConvProblem,
    gpu: Gpu,
    tile: Any = None,
    stages: Any = None,
    halo: Any = None,
    splits: Any = None,
) -> Schedule:
    operands.check(problem, gpu)
    if gpu.capability < 80:
        raise Unsuitable(f"it needs sm_80 or later, and the GPU is {gpu.arch}: use 'wmma'")
    if problem.batch * math.prod(a.before + a.size + a.after for a in problem.axes) > _MOST_PIXELS:
        raise Unsuitable(f"it takes at most {_MOST_PIXELS:,} pixels: use 'wmma' or 'implicit_gemm'")
    if not problem.in_channels:
        raise Unsuitable("there are no input channels: use 'implicit_gemm'")
    offers = _offers(problem, gpu, tile, stages, halo, splits)
    if not offers:
        raise Unsuitable(
            "halo=True needs a 2-D layer with several taps, a stride of 1 and a patch that fits"
        )
    tiling = offers[0]
    conversion = (
        operands.Conversion() if _is_chunked(problem) else operands.conversion(problem, gpu)
    )
    launches = _launches(problem, gpu, tiling)
    scratch = conversion.scratch_bytes
    if tiling.splits > 1:
        launches += add_splits.launches(problem, gpu)
        scratch += 4 * tiling.splits * mma_tiling.parts_count(problem)
    strides = problem.result_plane, *problem.result_strides
    launches = _storing(launches, _is_packed(problem, strides, alignment=16))
    seconds = mma_tiling.seconds(problem, gpu, tiling) + operands.scattering_seconds(problem, gpu)
    return Schedule(
        _knobs(tiling),
        conversion.seconds + seconds,
        scratch,
        tiling,
        conversion.launches + launches,
        operands.narrows(problem),
    )


def build(plan: Plan) -> Any:
    problem: ConvProblem = plan.problem
    tiling: MmaTiling = plan.schedule.tiling
    element, in_channels = problem.weight_type.native, round_up(problem.in_channels, CHUNK)

    def record(call: Recorder, x: View, weights: Weights, out: View, residual: View | None) -> None:
        x, launches = layer.nhwc(problem, call.strided(x)), list(plan.schedule.launches)
        if operands.is_conversion(launches[0]):
            x = operands.converted(call, problem, launches.pop(0), x)
        x = call.dense(x, element, alignment=16)
        if isinstance(weights.plain, View) and in_channels == problem.in_channels:
            channels_last = weights.plain.transpose((0, *range(2, x.ndim), 1))
            taps = call.dense(channels_last, element, alignment=16)  # in place, if it can be
        else:
            packing = Packing(
                element, in_channels, problem.taps * in_channels, problem.out_channels
            )
            taps = layer.packed(call, weights, packing)
        target = call.result(out, any_strides=True)
        epilogue = layer.epilogue(call, problem, weights, call.like(residual, target))
        target = operands.as_volume(layer.nhwc(problem, target))
        product, *sums = _storing(launches, _is_packed(problem, target.strides, target.alignment))
        parts, strides = None, (0, *target.element_strides)
        if sums:
            shape = tiling.splits, *target.shape[:4], round_up(problem.out_channels, CHUNK)
            parts = call.scratch(shape, problem.sum_type)
            strides = parts.element_strides
        params = Params(
            *(x, taps, target, parts, epilogue),
            strides=add_splits.result_strides(strides[1:]),
            split_stride=np.int64(strides[0]),
            planes=problem.planes,
            out_channels=problem.out_channels,
            steps=tiling.steps(problem),
            split_steps=tiling.split_steps(problem),
            in_channels=divisor(in_channels),
            taps=divisor(problem.taps),
            taps_across=divisor(problem.x.taps),
            taps_down=divisor(problem.y.taps),
            channel_tiles=divisor(ceil_div(problem.out_channels, tiling.channels)),
            z=_axis(problem.z),
            y=_axis(problem.y),
            x=_axis(problem.x),
            patch=tiling.patch or NO_PATCH,
        )
        call.launch(product, params)
        if parts is not None:
            call.launch(sums[0], add_splits.params(parts, target, epilogue))

    return record


def _offers(
    problem: ConvProblem,
    gpu: Gpu,
    tile: Any = None,
    stages: Any = None,
    halo: Any = None,
    splits: Any = None,
) -> list[MmaTiling]:
    """The tilings that the knobs allow, the quickest first."""
    tiles = list(WARP_COLS) if tile is None else [arguments.one_of(tile, "tile", tuple(WARP_COLS))]
    stages = _STAGES if stages is None else arguments.integer(stages, "stages", 2)
    halos = (True, False) if halo is None else [arguments.one_of(halo, "halo", (True, False))]
    asked = None if splits is None else [arguments.integer(splits, "splits", 1, _MOST_SPLITS)]
    offers = dict.fromkeys(
        whole.split(problem, count)
        for each in tiles
        for whole in mma_tiling.unsplit(problem, gpu, each, stages)
        if (whole.patch is not None) in halos
        for count in asked or mma_tiling.splits_worth_trying(problem, gpu, whole)
    )

    def cost(offer: MmaTiling) -> tuple[bool, float]:
        return offer.shared_bytes > gpu.shared_limit, mma_tiling.seconds(problem, gpu, offer)

    return sorted(offers, key=cost)


def _knobs(tiling: MmaTiling) -> dict[str, Any]:
    tile, halo = (tiling.pixels, tiling.channels), tiling.patch is not None
    return {"tile": tile, "stages": tiling.stages, "halo": halo, "splits": tiling.splits}


def _launches(problem: ConvProblem, gpu: Gpu, tiling: MmaTiling) -> tuple[Launch, ...]:
    weight = problem.weight_type.native
    kernel = layer.kernel(__file__, "mma", "conv_mma", problem, weight, weight).given(
        TILE_PIXELS=tiling.pixels,
        TILE_CHANNELS=tiling.channels,
        WARP_COLS=WARP_COLS[tiling.pixels, tiling.channels],
        STAGES=tiling.stages,
        HALO=tiling.patch is not None,
        SPLIT=tiling.splits > 1,
    )
    grid = tiling.tiles(problem), tiling.splits, 1
    launches = launch.cover(gpu, kernel, grid, _BLOCK, tiling.shared_bytes)
    return tuple(each._replace(overlaps=gpu.capability >= 90) for each in launches)


def _is_chunked(problem: ConvProblem) -> bool:
    """Whether `cp.async` can read `x` as it is."""
    dense = problem._replace(layout="NHWC").reading(None)
    is_dense = (problem.input_strides, problem.input_plane) == (
        dense.input_strides,
        dense.input_plane,
    )
    is_typed = problem.input_type.native == problem.weight_type.native
    return is_typed and problem.in_channels % CHUNK == 0 and is_dense


def _storing(launches: Sequence[Launch], packed: bool) -> tuple[Launch, ...]:
    return tuple(each._replace(kernel=each.kernel.given(PACKED=packed)) for each in launches)


def _is_packed(problem: ConvProblem, strides: tuple[int, ...], alignment: int) -> bool:
    """Whether a result takes stores of 16 bytes. `strides` are in bytes, with the channels last."""
    *outer, inner = strides
    is_aligned = not any(number % 16 for number in (*outer, alignment))
    return is_aligned and inner == problem.result_type.size and problem.out_channels % CHUNK == 0


def _axis(axis: Axis) -> AxisParams:
    sizes = axis.size, axis.taps, axis.stride, axis.dilation, axis.before
    return AxisParams(*sizes, divisor(axis.outputs))


def _variants(problem: ConvProblem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    return map(_knobs, _offers(problem, gpu)[:_VARIANTS])


def _facts(plan: Plan) -> dict[str, str]:
    tiling: MmaTiling = plan.schedule.tiling
    source = "gathered for each tap"
    if patch := tiling.patch:
        source = f"a patch with its halo, for {patch.tile_rows}×{patch.tile_width.value} outputs"
    return {"input": source} | ({"split K": f"{tiling.splits} ways"} if tiling.splits > 1 else {})


METHOD = Method("mma", "cuda", schedule, build, _variants, facts=_facts, volumes=True)
