"""A convolution as a matrix product whose left operand is never built.

    result[pixel][n] = Σ_tap Σ_c x[pixel + tap][c] · weight[tap][c][n]

A task is a tile of pixels and a range of panels. It goes through the input channels block by
block: it loads the block's patch once, and passes each panel over it. Two tables of offsets, one
for the pixels and one for the taps, stand in for the column buffer. The kernels are in
`implicit_gemm_kernel`.
"""

from collections.abc import Iterator
from typing import Any

from halotile._core import arguments
from halotile._core.arrays import CACHE_LINE
from halotile._core.integers import ceil_div, even_part, round_up
from halotile._core.machine import Cpu, Target
from halotile._core.plan import Method, Plan, Schedule
from halotile._cpu.compiler import compiled
from halotile._ops.conv.cpu import (
    costs,
    lanewise,
    loading,
    multiply,
    packing,
    patches,
    search,
    storing,
    tiles,
)
from halotile._ops.conv.cpu.epilogue import Epilogue
from halotile._ops.conv.cpu.frame import Frame, JobRunner, job_of
from halotile._ops.conv.cpu.implicit_gemm_kernel import (
    Params,
    Scratch,
    WindowStrides,
    convolve_tile,
    pack_block,
)
from halotile._ops.conv.cpu.multiply import Panels, Routines
from halotile._ops.conv.cpu.patches import Patch
from halotile._ops.conv.cpu.tiles import ConvTiling
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._ops.conv.weights import Runner

_DEPTH = 384  # products in a block: putting its sums away then costs under 1%
_MOST_PIXELS = 768  # in a tile; weights are amortised long before
_PIXEL_CYCLES = 20  # to enter a pixel in a task's table


def schedule(p: ConvProblem, cpu: Cpu, vectors: int = 0, block: int = 0) -> Schedule:
    """Knobs: the width of a panel, and the input channels in a block. 0 lets the model choose."""
    if not (vectors or block) and lanewise.suits_groups(p, cpu.target):
        return lanewise.schedule(p, cpu)
    panels = multiply.panels_for(p, vectors, cpu.target)
    block = min(arguments.integer(block, "the knob block", 0), p.in_channels) or _block(p, cpu)
    flat, seconds = _flattened(p), costs.implicit_gemm(p, cpu, panels)
    tiling = _tiling(flat, panels, block, search.with_useful_threads(cpu, seconds))
    scratch = _scratch(flat, tiling, panels, block, cpu).end
    knobs = {"vectors": panels.width // cpu.target.lanes(p.sum_type), "block": block}
    return Schedule(knobs, seconds, scratch, tiling)


def variants(p: ConvProblem, cpu: Cpu) -> Iterator[dict[str, Any]]:
    yield {}
    lanes, usual = cpu.target.lanes(p.sum_type), _block(p, cpu)
    for vectors in multiply.vector_choices(p, cpu.target)[-3:]:
        for block in sorted(
            {min(p.in_channels, round_up(usual * n // 2 + 1, lanes)) for n in (1, 4)}
        ):
            yield {"vectors": vectors, "block": block}


def _block(p: ConvProblem, cpu: Cpu) -> int:
    """Equal blocks of whole vectors."""
    lanes = cpu.target.lanes(p.sum_type)
    least = 4 * lanes if _passes(p) > 1 else lanes
    most = max(least, _DEPTH // p.taps // lanes * lanes)
    return min(p.in_channels, round_up(even_part(p.in_channels, most), lanes))


def _passes(p: ConvProblem) -> int:
    """Of a panel over a block.

    A strided volume stages many cells for each output, and those come quicker in wide blocks. Its
    planes are then summed apart, which keeps rounding errors as small as a narrow block's, and lets
    those in the padding be skipped.
    """
    return p.z.taps if p.z.stride > 1 else 1


def _flattened(p: ConvProblem) -> ConvProblem:
    """A 1×1 layer on contiguous pixels, as one long row."""
    if not p.pointwise:
        return p
    both = (p.input_strides, p.result_strides)
    if any(s.row != p.x.size * s.pixel for s in both):
        return p
    planes = p.input_plane, p.result_plane
    if p.z.size > 1 and any(
        plane != p.y.size * s.row for plane, s in zip(planes, both, strict=True)
    ):
        return p._replace(y=Axis(1), x=Axis(p.y.size * p.x.size))
    batch = 1 if all(s.image == p.z.size * p.y.size * s.row for s in both) else p.batch
    return p._replace(batch=batch, z=Axis(1), y=Axis(1), x=Axis(p.pixels // max(batch, 1)))


def _in_place(p: ConvProblem) -> bool:
    unpadded = not any(axis.before or axis.after for axis in p.axes)
    return unpadded and p.taps == 1 and patches.readable_in_place(p)


def _patch(p: ConvProblem, tiling: ConvTiling, block: int, target: Target) -> Patch:
    """Whole vectors. Fewer channels than one lie tight, so that a row of taps is one run."""
    lanes = target.lanes(p.sum_type)
    pitch = block if block < lanes else round_up(block, lanes)
    return Patch.of(p, tiling.rows, tiling.columns, pitch * p.sum_type.size)


def _scratch(p: ConvProblem, tiling: ConvTiling, panels: Panels, block: int, cpu: Cpu) -> Scratch:
    pixels = tiling.pixels + max(multiply.MOST_PIXELS, cpu.target.lanes(p.sum_type))
    patch = _patch(p, tiling, block, cpu.target)
    table = round_up(multiply.ROW_BYTES * pixels, CACHE_LINE)
    staged = 0 if _in_place(p) else tiling.images * p.z.taps * patch.size + patches.SLACK
    sums = table + round_up(staged, CACHE_LINE)
    pitch = panels.width * p.sum_type.size
    # Sums wait for the next block, or else need room only while their panel is being stored.
    panel = pixels * pitch if block < p.in_channels else 0
    waiting = ceil_div(tiling.channels, panels.width) * panel
    return Scratch(table, sums, pitch, panel, sums + max(waiting, pixels * pitch))


def _tiling(p: ConvProblem, panels: Panels, block: int, cpu: Cpu) -> ConvTiling:
    """The tile with the shortest run on these threads, of those that stay in the cache."""
    size, lanes = p.sum_type.size, cpu.target.lanes(p.sum_type)
    staging = 0 if _in_place(p) else ceil_div(p.in_channels, lanes) * costs.STAGING[p.layout]
    tall = multiply.pixels_per_tile(panels.width // lanes, cpu.target)
    room, unskipped = min(cpu.l2 // 2, 1 << 20), costs.unskipped(p)

    def cycles(tiling: ConvTiling) -> float:
        cells = p.z.taps * Patch.of(p, tiling.rows, tiling.columns, 1).size
        vectors = p.in_channels * p.taps * ceil_div(tiling.channels, lanes)
        reading = tiling.images * cells * (staging + p.in_channels * size / costs.L3_BYTES)
        products = vectors * costs.per_weight(
            p, search.covered(tiling.pixels, tall), p.pixels, p.weights * size, cpu
        )
        products *= unskipped if tiling.images == 1 else 1
        restarting = search.restart_cycles(p, tiling) * (p.in_channels + tiling.channels)
        task = products + reading + restarting + _PIXEL_CYCLES * tiling.pixels
        return search.busiest_cycles(p, tiling, task, cpu)

    shapes, widths = search.shapes(p, _MOST_PIXELS, cpu), search.channel_ranges(panels, cpu)
    tilings = (ConvTiling(*shape, width) for shape in shapes for width in widths)
    return search.quickest(tilings, cycles, lambda t: _scratch(p, t, panels, block, cpu).end, room)


def _pace(p: ConvProblem, tiling: ConvTiling, panels: Panels, cpu: Cpu) -> int:
    """`Pass.pace`. Where the weights stay in the cache, a task fetches the next one's source."""
    size = p.sum_type.size
    is_one_run = (p.planes, p.y.size, p.x.stride, p.groups) == (1, 1, 1, 1) and _in_place(p)
    is_dense = p.input_strides.pixel == p.in_channels * size
    keeps_weights = tiling.channels == p.out_channels and p.weights * size <= cpu.l2 // 2
    is_far = p.x.size * p.input_strides.pixel > cpu.l2
    streams = is_one_run and is_dense and keeps_weights and is_far
    return ceil_div(tiling.columns * size, panels.number) if streams else 0


def build(plan: Plan) -> Runner:
    knobs, target = plan.schedule.knobs, plan.machine.target
    if not knobs:  # narrow groups
        return lanewise.build(plan)
    p, tiling, block = _flattened(plan.problem), plan.schedule.tiling, knobs["block"]
    panels = Panels.of(p.out_channels, knobs["vectors"], target.lanes(p.sum_type))
    patch = _patch(p, tiling, block, target)
    in_place, epilogue, source = _in_place(p), Epilogue.from_registers(p), p.input_strides
    if in_place:
        window_strides = WindowStrides(0, source.row * p.y.stride, source.pixel * p.x.stride)
    else:
        window_strides = WindowStrides(p.z.taps * patch.size, *patch.output_steps())
    run = p.x.taps if block == p.in_channels and patch.tap_step == block * p.sum_type.size else 1
    offsets = patch.tap_offsets(p, run)
    load = 0 if in_place else loading.loader(p.input_type, p.sum_type, source, patch.x.step, target)
    store = 0 if epilogue else storing.storer(p, target)
    grid = tiles.Grid.of(p, tiling, p.groups, p.out_channels)
    params = Params(
        frame=Frame.of(p, load, store),
        grid=grid,
        patch=patch,
        scratch=_scratch(p, tiling, panels, block, plan.machine),
        panels=panels,
        routines=Routines.of(panels, p.sum_type, epilogue, target),
        padded=panels.padded,
        in_channels=p.in_channels,
        block=block,
        taps=p.taps,
        passes=_passes(p),
        run=run,
        in_place=in_place,
        from_registers=epilogue is not None,
        window_strides=window_strides,
        pace=_pace(p, tiling, panels, plan.machine),
    )
    job = job_of(plan, compiled(convolve_tile, p.sum_type, target), params, grid.tasks)
    form = f"implicit_gemm {p.sum_type} {panels} {block}"
    pack = packing.packer(pack_block, p.sum_type, p, panels, target, block=block, planes=p.taps)
    return JobRunner(job, p.sum_type, form, pack, offsets)


METHOD = Method("implicit_gemm", "cpu", schedule, build, variants)
