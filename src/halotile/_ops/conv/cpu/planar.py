"""Layers with too few output channels to fill a vector. Their lanes are neighbouring pixels.

    result[n][i] = Σ_c Σ_tap patch[c][i + tap] · weight[c][tap][n]

A patch here has one plane for each input channel, and `i` runs straight through its rows. What that
gives between one row's end and the next one's start is never stored. The kernels are in
`planar_kernel`.
"""

import numpy as np

from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import Array, cast
from halotile._core.integers import ceil_div, odd_multiple, round_up
from halotile._core.machine import CLOCK, Cpu, Target
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cpu.compiler import compiled
from halotile._ops.conv.cpu import costs, loading, planar_kernel, search, tiles
from halotile._ops.conv.cpu.epilogue import Epilogue
from halotile._ops.conv.cpu.frame import Frame, JobRunner, job_of
from halotile._ops.conv.cpu.planar_kernel import Params, Planes, RegisterTile, Storer
from halotile._ops.conv.cpu.tiles import ConvTiling
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._ops.conv.weights import Runner, Weights

_MOST_OUTPUTS = 8  # in a group
_BLOCK, _MOST_TERMS = 16, 1024  # input channels, and products, summed before they join the rest
_MOST_PIXELS = 8192  # in a tile
_MOST_SCRATCH = 2 << 20  # bytes
_FEWEST_TRANSPOSED = 4  # channels; fewer are quicker to copy one cell at a time
_ROW_CYCLES = 25  # to start a row of one channel, into the patch or out of the sums
_LINE_CYCLES = 2  # to fetch a pixel's cache line again, for each of many groups
_RUN_CYCLES, _SQUARE_CYCLES = 3, 6  # to move a vector, as it is or transposed


def schedule(p: ConvProblem, cpu: Cpu) -> Schedule:
    if p.out_channels > _MOST_OUTPUTS:
        raise Unsuitable(
            f"it needs up to {_MOST_OUTPUTS} output channels per group, "
            f"and there are {p.out_channels}"
        )
    if (p.y.stride, p.x.stride) != (1, 1):
        raise Unsuitable("it needs a stride of 1 along rows and columns")
    if _planes(p, ConvTiling(1, 1, 8, p.out_channels), cpu.target).end > _MOST_SCRATCH:
        raise Unsuitable(f"one window needs more than {_MOST_SCRATCH >> 20} MB of scratch memory")
    alone = cpu._replace(threads=1)
    vectors = p.pixels * p.groups * p.out_channels / cpu.target.lanes(p.sum_type)
    tiling = _tiling(p, alone)
    seconds = (_cycles(p, tiling, alone) + vectors * costs.per_activation(p)) / CLOCK
    if (shared := search.with_useful_threads(cpu, seconds)) != alone:
        tiling = _tiling(p, shared)
    return Schedule({}, seconds, _planes(p, tiling, cpu.target).end, tiling)


def _block(p: ConvProblem) -> int:
    return min(p.in_channels, _BLOCK, ceil_div(_MOST_TERMS, p.taps))


def _planes(p: ConvProblem, tiling: ConvTiling, target: Target) -> Planes:
    size, pitch = p.sum_type.size, p.x.span(tiling.columns)
    overhang = planar_kernel.MOST_VECTORS * target.vector_bytes
    plane = odd_multiple(p.y.span(tiling.rows) * pitch * size + target.vector_bytes, CACHE_LINE)
    sums = p.z.taps * _block(p) * plane + overhang
    sum_plane = odd_multiple(tiling.rows * pitch * size + overhang, CACHE_LINE)
    return Planes(pitch, plane, sums, sum_plane, sums + p.out_channels * sum_plane)


def _tiling(p: ConvProblem, cpu: Cpu) -> ConvTiling:
    shapes = search.shapes(p._replace(batch=1, z=Axis(1)), _MOST_PIXELS, cpu)
    return search.quickest(
        (ConvTiling(*shape, p.out_channels) for shape in shapes),
        lambda tiling: _cycles(p, tiling, cpu),
        lambda tiling: _planes(p, tiling, cpu.target).end,
        min(cpu.l2 // 4, _MOST_SCRATCH),
    )


def _cycles(p: ConvProblem, tiling: ConvTiling, cpu: Cpu) -> float:
    """Of the busiest thread."""
    lanes, pitch = cpu.target.lanes(p.sum_type), p.x.span(tiling.columns)
    channels_last = p.layout == "NHWC"
    load: float = _RUN_CYCLES
    if channels_last and p.groups * p.in_channels > 1:
        load = lanes * min(1.5, _SQUARE_CYCLES / min(_block(p), lanes))
    store = lanes if channels_last and p.groups * p.out_channels > 1 else _RUN_CYCLES
    if channels_last and p.groups * p.out_channels > _MOST_OUTPUTS:
        load, store = load + lanes * _LINE_CYCLES / _block(p), store + lanes * _LINE_CYCLES
    rows = p.z.taps * p.in_channels * p.y.span(tiling.rows)
    moving = rows * (_ROW_CYCLES + ceil_div(pitch, lanes) * load)
    moving += p.out_channels * tiling.rows * (_ROW_CYCLES + ceil_div(tiling.columns, lanes) * store)
    together = planar_kernel.vectors_per_tile(p.out_channels, cpu.target)
    vectors = round_up(ceil_div((tiling.rows - 1) * pitch + tiling.columns, lanes), together)
    # A cell spans two cache lines, so it takes as long to load as two multiply-adds take.
    cycles = max(p.out_channels, 2) / 2 * (costs.LONE_VECTOR if together == 1 else 1)
    products = p.in_channels * p.taps * vectors * cycles
    return search.busiest_cycles(p, tiling, moving + products, cpu)


def build(plan: Plan) -> Runner:
    p, tiling, target = plan.problem, plan.schedule.tiling, plan.machine.target
    planes, size = _planes(p, tiling, target), p.sum_type.size
    # To the routine that loads patches, each channel is a "pixel" and each pixel a "channel".
    source = p.input_strides._replace(pixel=p.input_strides.channel, channel=p.input_strides.pixel)
    seen = source if p.in_channels >= _FEWEST_TRANSPOSED else source._replace(pixel=0)
    load = loading.loader(p.input_type, p.sum_type, seen, 1, target)
    storer = Storer(Epilogue.of(p), spaced=p.result_strides.pixel != p.result_type.size)
    store = compiled(planar_kernel.store_plane, storer, target)
    grid = tiles.Grid.of(p, tiling, p.groups, p.out_channels)
    params = Params(
        frame=Frame.of(p, load, store)._replace(source=source, width=p.in_channels),
        grid=grid,
        planes=planes,
        multiply=compiled(planar_kernel.multiply, RegisterTile(p.sum_type, p.out_channels), target),
        width=p.x.size,
        above=p.y.before,
        left=p.x.before,
        halo_rows=p.y.window - 1,
        block=_block(p),
        taps=p.taps,
    )
    job = job_of(
        plan, compiled(planar_kernel.convolve_tile, p.sum_type, target), params, grid.tasks
    )
    c, z, y, x = np.indices((_block(p), p.z.taps, p.y.taps, p.x.taps), np.int64, sparse=True)
    cells = y * p.y.dilation * planes.pitch + x * p.x.dilation
    offsets = (z * _block(p) + c) * planes.plane + cells * size

    def pack(weights: Weights) -> Array:
        """As [group][input][tap][output]."""
        plain = cast(weights.plain, p.sum_type).reshape(p.groups, p.out_channels, -1)
        return np.ascontiguousarray(plain.transpose(0, 2, 1))

    return JobRunner(job, p.sum_type, f"planar {p.sum_type}", pack, offsets.ravel())


METHOD = Method("planar", "cpu", schedule, build)
