"""`toeplitz`: depthwise layers with large windows, channels last, on tensor cores."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arguments
from halotile._core.integers import ceil_div, even_part
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cuda import launch
from halotile._cuda.divisor import Divisor, divisor
from halotile._cuda.gpu import WARP, Gpu
from halotile._cuda.views import View
from halotile._ops.conv.cuda import layer
from halotile._ops.conv.cuda.narrow import costs, depthwise, narrow_mma, operands
from halotile._ops.conv.cuda.narrow.operands import Access, TensorStrides
from halotile._ops.conv.cuda.narrow.tiling import BoxTiling
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._ops.conv.weights import Weights
from halotile._ops.gpu.recorder import Recorder

_WARPS, _CHANNELS, _STACKS, _COLUMNS = 8, 16, 16, 8  # as in toeplitz.cu
_PIECE = 16  # bytes: a row of a matrix in shared memory
_RATES = costs.Rates(3000, 100, 0.256, 1.39, 2.93, 0.044, 750, 1.61, 2.44)


class StackTiling(NamedTuple):
    rows: int  # of a stack
    stacks: tuple[int, int, int]  # along the batch, y and x
    patch: tuple[int, int, int]  # images, rows and pairs of cells
    pitches: tuple[int, int, int]  # in bytes
    tiles: tuple[int, int, int]
    steps: int
    plane_bytes: int
    weights_offset: int
    shared_bytes: int


class StackAxis(NamedTuple):
    size: int
    outputs: int
    before: int
    tiles: Divisor
    stacks: Divisor
    patch: Divisor
    pitch: int


class Params(NamedTuple):
    source: View
    weights: View
    out: View
    epilogue: layer.Epilogue
    in_strides: TensorStrides
    out_strides: TensorStrides
    image: StackAxis
    y: StackAxis
    x: StackAxis
    slabs: Divisor
    channels: int
    x_taps: int
    steps: int
    plane_bytes: int
    weights_offset: int


def schedule(problem: ConvProblem, gpu: Gpu, tile: Any = None) -> Schedule:
    """`tile` is the rows of a stack, and a block's stacks along the batch, y and x."""
    offers = _offers(problem, gpu)
    tile = costs.cheapest(offers)[0] if tile is None else arguments.one_of(tile, "tile", [*offers])
    (seconds, tiling), element = offers[tile], problem.result_type
    sizes = {"TAPS_Y": problem.y.taps, "ROWS": tiling.rows}
    kernel = layer.kernel(__file__, "toeplitz", "conv_toeplitz", problem, element, element, **sizes)
    grid, block = (_blocks(problem, tiling), 1, 1), (_WARPS * WARP, 1, 1)
    (only,) = launch.cover(gpu, kernel, grid, block, tiling.shared_bytes)
    images, down, across = tiling.stacks
    shown = BoxTiling(
        (images, down * tiling.rows, across * _COLUMNS), _CHANNELS, problem.taps, tiling
    )
    launches = (only._replace(overlaps=gpu.capability >= 90),)
    return Schedule({"tile": tile}, seconds, 0, shown, launches)


def build(plan: Plan) -> Any:
    problem: ConvProblem = plan.problem
    tiling: StackTiling = plan.schedule.tiling.details
    axes = Axis(problem.batch), problem.y, problem.x
    image, y, x_axis = map(_axis, axes, tiling.tiles, tiling.stacks, tiling.patch, tiling.pitches)
    access = Access(planar=False, run=8)

    def record(call: Recorder, x: View, weights: Weights, out: View, residual: View | None) -> None:
        source = operands.source(call, problem, x, access)
        target = operands.target(call, problem, out, access)
        residual = operands.residual_like(call, problem, residual, target)
        params = Params(
            source,
            _packed(call, problem, weights, _copy_length(tiling.steps)),
            target,
            layer.epilogue(call, problem, weights, residual),
            operands.strides_of(source),
            operands.strides_of(target),
            image,
            y,
            x_axis,
            slabs=divisor(ceil_div(problem.groups, _CHANNELS)),
            channels=problem.groups,
            x_taps=problem.x.taps,
            steps=tiling.steps,
            plane_bytes=tiling.plane_bytes,
            weights_offset=tiling.weights_offset,
        )
        call.launch(plan.schedule.launches[0], params)

    return record


def _check(problem: ConvProblem, gpu: Gpu) -> None:
    depthwise.check(problem)
    narrow_mma.check(problem, gpu)
    both = problem.input_strides, problem.result_strides
    if any(operands.has_planes(strides, problem.groups) for strides in both):
        raise Unsuitable("it needs channels last")
    if problem.result_type.size > 2 or problem.out_channels > 1 or problem.groups % 8:
        raise Unsuitable("it needs 16 bits, and a multiple of 8 groups with one output each")
    if any(axis.window > axis.taps or axis.stride > 1 for axis in (problem.y, problem.x)):
        raise Unsuitable("it takes no stride and no dilation")


def _axis(axis: Axis, tiles: int, stacks: int, patch: int, pitch: int) -> StackAxis:
    counts = divisor(tiles), divisor(stacks), divisor(patch)
    return StackAxis(axis.size, axis.outputs, axis.before, *counts, pitch)


def _copy_length(steps: int) -> int:
    return 16 * steps + 8


def _packed(call: Recorder, problem: ConvProblem, weights: Weights, length: int) -> View:
    """Each row of taps twice, the second time one element further on."""
    each, element = problem.y.taps * 2 * length, problem.result_type

    def pack(weights: Weights) -> View:
        plain: Any = weights.plain
        shape = len(plain), 2, *plain.shape[2:]
        if isinstance(plain, View):
            twice: Any = plain.viewed(shape, (plain.strides[0], 0, *plain.strides[2:]))
        else:
            twice = np.broadcast_to(plain, shape)
        strides = each, length + 1, 2 * length, 1
        return call.arranged(twice, element, strides, len(plain) * each, weights.facts.prepared)

    return weights.packed(("toeplitz", element), pack)


def _blocks(problem: ConvProblem, tiling: StackTiling) -> int:
    return ceil_div(problem.groups, _CHANNELS) * math.prod(tiling.tiles)


def _offers(problem: ConvProblem, gpu: Gpu) -> dict[tuple[int, ...], tuple[float, StackTiling]]:
    _check(problem, gpu)
    offers: dict[tuple[int, ...], tuple[float, StackTiling]] = {
        (each.rows, *each.stacks): (
            costs.seconds(gpu, _RATES, work(problem, each), problem.bytes),
            each,
        )
        for each in _tilings(problem)
        if each.shared_bytes <= gpu.shared_limit
    }
    if not offers:
        raise Unsuitable("no patch fits in shared memory")
    return offers


def _tilings(problem: ConvProblem) -> Iterator[StackTiling]:
    y, x = problem.y, problem.x
    steps = ceil_div(x.span(_COLUMNS), 16)
    for rows, most in itertools.product((1,) if y.outputs == 1 else (4, 7), (1, 2, 4, 8, 16)):
        counts = problem.batch, ceil_div(y.outputs, rows), ceil_div(x.outputs, _COLUMNS)
        across = even_part(counts[2], most)
        down = even_part(counts[1], _STACKS // across)
        images = even_part(counts[0], _STACKS // (across * down))
        height, pieces = y.span(down * rows), across + 2 * steps - 1
        image, row = _pitches(rows, down, across, height, pieces)
        plane = max(images * image, rows * _STACKS) * _PIECE
        offset = _CHANNELS * plane + 64 + _PIECE
        yield StackTiling(
            rows,
            stacks=(images, down, across),
            patch=(images, height, 4 * pieces),
            pitches=(image * _PIECE, row * _PIECE, 4),
            tiles=(
                ceil_div(counts[0], images),
                ceil_div(counts[1], down),
                ceil_div(counts[2], across),
            ),
            steps=steps,
            plane_bytes=plane,
            weights_offset=offset,
            shared_bytes=offset + _CHANNELS * y.taps * 4 * _copy_length(steps),
        )


@functools.lru_cache(maxsize=256)
def _pitches(rows: int, down: int, across: int, height: int, pieces: int) -> tuple[int, int]:
    """Of an image and a row, in pieces: those at which eight stacks share the fewest banks."""

    def passes(pitches: tuple[int, int]) -> int:
        places = itertools.product(range(_STACKS), range(across), range(down))
        stacks = itertools.islice(places, _STACKS // (down * across) * down * across)
        banks = [(n * pitches[0] + y * rows * pitches[1] + x) % 8 for n, x, y in stacks]
        return sum(max(Counter(banks[i : i + 8]).values(), default=0) for i in (0, 8))

    options = ((height * row + gap, row) for row in (pieces, pieces + 1) for gap in range(8))
    return min(options, key=passes)


def work(problem: ConvProblem, tiling: StackTiling) -> costs.Work:
    y, x, (images, height, pairs) = problem.y, problem.x, tiling.patch
    steps, rows = _CHANNELS * tiling.steps, y.span(tiling.rows)
    products = steps * tiling.rows * y.taps
    trips = ceil_div(images * height * pairs, 3 * _WARPS * WARP // 2)
    loaded = images * min(height, y.size) * min(2 * pairs, x.size)  # pixels
    stored = problem.pixels / math.prod(tiling.tiles)
    finishing = _CHANNELS * (80 + tiling.rows * (16 + 8 * bool(problem.activation)))
    return costs.Work(
        blocks=_blocks(problem, tiling),
        warps=_WARPS,
        registers=80,
        shared_bytes=tiling.shared_bytes,
        instructions=_WARPS * (300 + 175 * trips) + products + steps * 3 * rows + finishing,
        wavefronts=steps * (4 * rows + 2 * y.taps)
        + images * height * pairs / 2
        + loaded
        + 1.5 * stored,
        products=products,
        l2_bytes=2 * _CHANNELS * (loaded + stored) + tiling.shared_bytes - tiling.weights_offset,
        round_trips=1 + trips,
    )


def _variants(problem: ConvProblem, gpu: Gpu) -> Iterator[dict[str, Any]]:
    return ({"tile": tile} for tile in costs.cheapest(_offers(problem, gpu)))


def _facts(plan: Plan) -> dict[str, str]:
    tiling: StackTiling = plan.schedule.tiling.details
    return {"products": f"each row of taps is a band, from {16 * tiling.steps} cells to 8 outputs"}


METHOD = Method("toeplitz", "cuda", schedule, build, _variants, facts=_facts)
