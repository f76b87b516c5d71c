"""3×3 layers by Winograd's F(4×4, 3×3), which multiplies 36 times for 16 outputs and not 144.

A task takes a block of tiles and a range of output channels through three steps, all in cache: it
transforms the tiles' input into planes, multiplies each plane by its weights, and transforms the
products back. A plane's products overwrite the plane before it, so that they take no more room.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arguments
from halotile._core.elements import Array, int64
from halotile._core.machine import Cpu
from halotile._core.plan import Method, Plan, Schedule, Unsuitable
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Kernel, Pointer, Value
from halotile._cpu.pool import Job
from halotile._ops.conv.cpu import costs, endings, implicit_gemm, multiply, packing, patches, tiles
from halotile._ops.conv.cpu import winograd_transforms as transforms
from halotile._ops.conv.cpu.frame import Frame, ceil_div, launch, operands, round_up
from halotile._ops.conv.cpu.multiply import Panels, Pass, Routines
from halotile._ops.conv.cpu.winograd_transforms import Transform
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._ops.conv.weights import Runner, Weights

_BLOCK = 128  # input channels summed before they join the rest; it cuts the error sixfold at 2048
_MOST_TILES = 96
_MOST_SCRATCH = 12 << 20
_STAGED_CHANNELS = 64
_STAGED_TILES = 16


class Blocks(NamedTuple):
    """The tiling: one task's share."""

    tiles: int
    channels: int


def tiles_along(axis: Axis, m: int) -> int:
    """With a dilation d, the tiles of d interleaved grids cover each m·d outputs."""
    whole, rest = divmod(axis.outputs, m * axis.dilation)
    return whole * axis.dilation + min(rest, axis.dilation)


def _tile_count(p: ConvProblem, m: int) -> int:
    return p.batch * tiles_along(p.y, m) * tiles_along(p.x, m)


def schedule(p: ConvProblem, cpu: Cpu, tile: int = 0, vectors: int = 0) -> Schedule:
    """Knobs: the outputs along a tile, 2 or 4, and the width of a panel. 0 lets the model choose."""
    if any((axis.taps, axis.stride) != (3, 1) for axis in (p.y, p.x)):
        raise Unsuitable(
            f"it needs a 3×3 kernel and stride 1, and this is {p.y.taps}×{p.x.taps} "
            f"with stride {p.y.stride, p.x.stride}"
        )
    panels = multiply.panels_for(p, vectors, cpu.target)
    sizes = [arguments.one_of(tile, "the knob tile", (2, 4))] if tile else [2, 4]
    seconds, m = min((costs.winograd(p, cpu, panels, m, _tile_count(p, m)), m) for m in sizes)
    blocks = _blocks(p, m, panels, cpu)
    scratch = _scratch(p, m, blocks, cpu).end
    if scratch > _MOST_SCRATCH:
        raise Unsuitable(f"the planes of {p.inputs:,} input channels would outgrow the caches")
    knobs = {"tile": m, "vectors": panels.width // cpu.target.lanes(p.sum_type)}
    return Schedule(knobs, seconds, scratch, blocks)


def variants(p: ConvProblem, cpu: Cpu) -> Iterator[dict[str, Any]]:
    for m, vectors in itertools.product((4, 2), multiply.vector_choices(p, cpu.target)[-3:]):
        yield {"tile": m, "vectors": vectors}


class _Scratch(NamedTuple):
    """Offsets and pitches in bytes. The table of rows comes first."""

    staged: int
    planes: int
    plane: int
    pitch: int  # from one tile to the next, in a plane
    end: int


def _scratch(p: ConvProblem, m: int, blocks: Blocks, cpu: Cpu) -> _Scratch:
    n, size, rows = m + 2, p.sum_type.size, max(blocks.tiles, multiply.MOST_PIXELS)
    # Odd numbers of cache lines, so that neither rows nor planes crowd into a few sets.
    pitch = 64 * (ceil_div(max(p.inputs, blocks.channels) * size, 64) | 1)
    plane = pitch * (round_up(rows + multiply.surplus(rows), 1) | 1)
    staged = round_up(16 * (rows + multiply.MOST_PIXELS), 64)
    planes = staged + n * (_STAGED_TILES * m + 16) * _STAGED_CHANNELS * size
    return _Scratch(staged, planes, plane, pitch, planes + (n * n + 1) * plane)


def _blocks(p: ConvProblem, m: int, panels: Panels, cpu: Cpu) -> Blocks:
    count, lanes = _tile_count(p, m), cpu.target.lanes(p.sum_type)

    def cycles(blocks: Blocks) -> tuple[bool, float]:
        scratch = _scratch(p, m, blocks, cpu).end
        inputs, outputs = ceil_div(p.inputs, lanes), ceil_div(blocks.channels, lanes)
        # Fetching a vector of weights costs about as much as two more tiles would.
        products = p.inputs * outputs * (max(blocks.tiles, 5) + 2) / 2
        task = products + blocks.tiles * (inputs + outputs) * (4 if scratch < cpu.l2 / 2 else 7)
        tasks = p.groups * ceil_div(count, blocks.tiles) * ceil_div(p.outputs, blocks.channels)
        too_big = scratch > _MOST_SCRATCH
        return too_big, scratch if too_big else tiles.busiest(tasks, cpu) * task

    widths = [n * panels.width for n in tiles.even_parts(panels.number, panels.number, cpu)]
    heights = tiles.even_parts(count, min(count, _MOST_TILES), cpu)
    if FORCE:
        return Blocks(min(count, FORCE[0]), min(p.outputs, FORCE[1]))
    return min((Blocks(t, min(w, p.outputs)) for t in heights for w in widths), key=cycles)


FORCE = None


class _Side(NamedTuple):
    tiles: int
    outputs: int
    dilation: int
    before: int


class _Numbers(NamedTuple):
    frame: Frame
    y: _Side
    x: _Side
    scratch: _Scratch
    panels: Panels
    routines: Routines
    blocks: Blocks
    tiles: int  # in all
    parts: int  # ranges of output channels
    padded: int
    inputs: int
    block: int
    input_routine: int
    result_routine: int  # 0 if sums cannot go straight to the result
    buffer_routine: int
    in_place: int
    most_staged: int  # neighbouring tiles that one patch serves


def build(plan: Plan) -> Runner:
    p, cpu, blocks = plan.problem, plan.machine, plan.schedule.tiling
    m, target, element = plan.schedule.knobs["tile"], cpu.target, p.sum_type
    panels, spec = (
        multiply.panels_for(p, plan.schedule.knobs["vectors"], target),
        Transform(element, m),
    )
    lanes, ending = target.lanes(element), endings.Ending.from_registers(p)
    y, x = (_Side(tiles_along(a, m), a.outputs, a.dilation, a.before) for a in (p.y, p.x))
    load = patches.loader(p.input_type, element, p.input_strides, x.dilation, target)
    store = endings.storer(p, target, column_step=x.dilation)
    count, parts = _tile_count(p, m), ceil_div(p.outputs, blocks.channels)
    block = ceil_div(p.inputs, ceil_div(p.inputs, _BLOCK))
    numbers = _Numbers(
        Frame(p.input_strides, p.y.size, p.x.size, load, p.result_strides, store),
        *(y, x, _scratch(p, m, blocks, cpu), panels, Routines.of(panels, element, None, target)),
        *(blocks, count, parts, panels.padded, p.inputs, block),
        compiled(transforms.transform_input, spec, target),
        compiled(transforms.transform_output, spec._replace(ending=ending), target)
        if ending
        else 0,
        compiled(transforms.transform_output, spec, target),
        patches.readable_in_place(p) and p.inputs >= lanes,
        _STAGED_TILES if x.dilation == 1 else 1,
    )
    job = Job(
        compiled(convolve_block, spec, target),
        numbers,
        tasks=p.groups * parts * ceil_div(count, blocks.tiles),
        seconds=plan.schedule.seconds,
        scratch_bytes=plan.schedule.scratch_bytes,
    )
    pack = packing.packer(transforms.transform_weights, spec, p, panels, 32, (m + 2) ** 2, target)
    band = m * y.dilation

    def convolve(x: Array, weights: Weights, out: Array, residual: Array | None) -> None:
        packed = weights.packed(("winograd", spec, panels), pack)
        flags = np.zeros((p.batch, ceil_div(y.outputs, band)), np.int64)
        launch(job, p, x, weights, packed, out, residual, flags)
        if np.count_nonzero(flags):
            # The transforms spread a NaN or an overflow over its whole tile.
            for image, number in np.argwhere(flags).tolist():
                rows, one = slice(number * band, (number + 1) * band), slice(image, image + 1)
                part = (one, rows) if p.layout == "NHWC" else (one, slice(None), rows)
                direct = _direct(p, cpu, rows.start, min(rows.stop, y.outputs))
                direct(x[one], weights, out[part], None if residual is None else residual[part])

    return convolve


@functools.lru_cache(maxsize=256)
def _direct(p: ConvProblem, cpu: Cpu, first: int, end: int) -> Runner:
    """Implicit GEMM for some rows of one image. Negative padding crops the others away."""
    rows = p.y._replace(before=p.y.before - first, after=p.y.after - (p.y.outputs - end))
    part = p._replace(batch=1, y=rows)
    return implicit_gemm.build(
        Plan(part, cpu, implicit_gemm.METHOD, implicit_gemm.schedule(part, cpu), "")
    )


class _Run(NamedTuple):
    """Tiles that lie side by side."""

    index: Value  # of the first, in its block
    tiles: Value
    image: Value
    band: Value  # which flag it sets
    top: Value  # the first output
    left: Value


def _runs(k: Kernel, g: Any, m: int, first: Value, count: Value, most: Value) -> Iterator[_Run]:
    def start(side: _Side, tile: Value) -> Value:
        return tile // side.dilation * (m * side.dilation) + tile % side.dilation

    index, bands = k.variable(0), (g.y.tiles + g.y.dilation - 1) // g.y.dilation
    with k.forever():
        k.leave(index >= count)
        line, column = (first + index) // g.x.tiles, (first + index) % g.x.tiles
        image, row = line // g.y.tiles, line % g.y.tiles
        length, band = (
            most.min(g.x.tiles - column).min(count - index),
            image * bands + row // g.y.dilation,
        )
        yield _Run(index.get(), length, image, band, start(g.y, row), start(g.x, column))
        index.add(length)


def convolve_block(k: Kernel, spec: Transform) -> None:
    g = k.numbers(_Numbers)
    blocks = (g.tiles + g.blocks.tiles - 1) // g.blocks.tiles
    first, part = k.task % blocks * g.blocks.tiles, k.task // blocks
    group, channel = part // g.parts, part % g.parts * g.blocks.channels
    count = g.blocks.tiles.min(g.tiles - first)
    channels = g.blocks.channels.min(g.panels.outputs - channel)
    for run in _runs(k, g, spec.m, first, count, (g.in_place > 0).select(1, g.most_staged)):
        _transform_inputs(k, spec, g, run, group)
    _multiply_planes(k, spec, g, count, group, channel, channel + channels)
    for run in _runs(k, g, spec.m, first, count, (g.result_routine > 0).select(1, g.most_staged)):
        _transform_outputs(k, spec, g, run, group * g.panels.outputs + channel, channels)


def _transform_inputs(k: Kernel, spec: Transform, g: Any, run: _Run, group: Value) -> None:
    source, size, n = g.frame.source, spec.element.size, spec.m + 2
    origin = operands(k).source + (run.image * source.image + group * g.inputs * source.channel)
    y = patches.Cells(run.top - g.y.before, g.y.dilation, n)
    x = patches.Cells(run.left - g.x.before, g.x.dilation, run.tiles * spec.m + 2)
    planes = k.scratch + (g.scratch.planes + g.scratch.plane + run.index * g.scratch.pitch)

    def within(cells: Any, limit: Value) -> Value:
        inside: Value = (cells.first >= 0) & (cells.first + (n - 1) * cells.step < limit)
        return inside

    for in_place in k.either(
        (g.in_place > 0) & within(y, g.frame.height) & within(x, g.frame.width)
    ):
        if in_place:
            cell = origin + (y.first * source.row + x.first * source.pixel)
            steps = (y.step * source.row, x.step * source.pixel)
            k.call_address(g.input_routine, cell, *steps, g.inputs, planes, g.scratch.plane)
            continue
        patch, pixel = k.scratch + g.scratch.staged, _STAGED_CHANNELS * size
        row = x.length * pixel
        with k.loop(0, g.inputs, _STAGED_CHANNELS) as c:
            depth = (g.inputs - c).min(_STAGED_CHANNELS)
            patches.stage(k, origin + c * source.channel, patch, y, x, depth, pixel, row)
            with k.loop(run.tiles) as tile:
                cell, to = (
                    patch + tile * spec.m * pixel,
                    planes + (tile * g.scratch.pitch + c * size),
                )
                whole = depth.max(k.target.lanes(spec.element))
                k.call_address(g.input_routine, cell, row, pixel, whole, to, g.scratch.plane)


def _multiply_planes(
    k: Kernel, spec: Transform, g: Any, count: Value, group: Value, start: Value, end: Value
) -> None:
    rows, offsets, planes = k.scratch.cast(int64), k.stack(int64, 1), (spec.m + 2) ** 2
    offsets[0] = 0
    with k.loop(count + multiply.MOST_PIXELS) as tile:
        rows[2 * tile] = tile.min(count - 1) * g.scratch.pitch
    weights = operands(k).weights.cast(spec.element) + group * planes * g.padded * g.inputs
    with k.loop(planes) as plane, k.loop(start, end, g.panels.width) as channel:
        products = (k.scratch + (g.scratch.planes + plane * g.scratch.plane)).cast(spec.element)
        panel = weights + (plane * g.padded + channel) * g.inputs
        following, width = channel + g.panels.width, g.panels.width.min(g.padded - channel)
        restart = weights + (((plane + 1) % planes) * g.padded + start) * g.inputs
        with k.loop(0, g.inputs, g.block) as c:
            depth = g.block.min(g.inputs - c)
            wraps = (following >= end) & (c + depth >= g.inputs)
            ahead: Pointer = k.pointer(
                wraps.select(restart.address, (panel + (c + depth) * width).address), spec.element
            )
            arguments = Pass(
                *(products.plus_bytes(g.scratch.plane) + c, rows, count, offsets, 1, depth),
                panel=panel + c * width,
                next_panel=ahead,
                sums=products + (channel - start),
                pitch=g.scratch.pitch,
                adding=c,
            )
            multiply.run_pass(k, g.routines, following >= g.panels.outputs, arguments)


def _transform_outputs(
    k: Kernel, spec: Transform, g: Any, run: _Run, channel: Value, channels: Value
) -> None:
    result, size, lanes = g.frame.result, spec.element.size, k.target.lanes(spec.element)
    planes = k.scratch + (g.scratch.planes + run.index * g.scratch.pitch)
    offset = run.image * result.image + run.top * result.row + run.left * result.pixel
    offset += channel * result.channel
    down, across = g.y.dilation * result.row, g.x.dilation * result.pixel
    rows = ((g.y.outputs - run.top - 1) // g.y.dilation + 1).min(spec.m)
    columns = ((g.x.outputs - run.left - 1) // g.x.dilation + 1).min(run.tiles * spec.m)
    flag, whole = operands(k).table + run.band, (rows * columns).equals(spec.m**2)
    for straight in k.either((g.result_routine > 0) & whole & (channels >= lanes)):
        if straight:
            place = (offset, down, across, channel)
            k.call_address(
                g.result_routine, k.call, planes, g.scratch.plane, channels, *place, flag
            )
            continue
        buffer, pixel = k.scratch + g.scratch.staged, _STAGED_CHANNELS * size
        row = run.tiles * spec.m * pixel
        with k.loop(0, channels, _STAGED_CHANNELS) as c:
            depth = (channels - c).min(_STAGED_CHANNELS)
            with k.loop(run.tiles) as tile:
                products = (
                    planes + (tile * g.scratch.pitch + c * size),
                    g.scratch.plane,
                    depth.max(lanes),
                )
                place = (buffer + tile * spec.m * pixel, row, pixel, 0)
                k.call_address(g.buffer_routine, k.call, *products, *place, flag)
            with k.loop(rows) as i:
                at = offset + i * down + c * result.channel
                endings.store(k, buffer + i * row, pixel, at, across, columns, channel + c, depth)


METHOD = Method("winograd", "cpu", schedule, build, variants)
