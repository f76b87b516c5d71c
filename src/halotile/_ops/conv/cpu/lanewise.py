"""The kernel whose lanes are input channels: for depthwise layers, and for narrow groups.

    result[y][x][c] = Σ_tap x[(y, x) + tap][c] · weight[tap][c]

A strip of neighbouring pixels is summed at once, so that each input is loaded once for all the
taps of a row. Where a vector holds whole groups of n → n channels, this is done n times, and the
sums move on by one lane within their group after each: so every input meets every output.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, Element, cast
from halotile._core.machine import Cpu, Target
from halotile._core.plan import Plan, Schedule
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Int, Kernel, Pointer, Value, Variable
from halotile._cpu.pool import Job
from halotile._ops.conv.cpu import costs, endings, patches, tiles
from halotile._ops.conv.cpu.endings import Ending, Finisher
from halotile._ops.conv.cpu.frame import Frame, ceil_div, launch, operands, round_up
from halotile._ops.conv.cpu.patches import Patch
from halotile._ops.conv.cpu.tiles import Box, Tiling
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._ops.conv.weights import Runner, Weights

STRIP = 8  # pixels: enough sums to hide the latency of two FMA ports
_MOST_TAPS = 7  # at once: with the strip and one input they fill 16 registers


def suits_groups(p: ConvProblem, target: Target) -> bool:
    lanes = target.lanes(p.sum_type)
    return p.groups > 1 and p.inputs == p.outputs and lanes % p.inputs == 0


def schedule(p: ConvProblem, cpu: Cpu) -> Schedule:
    tiling = _tiling(p, cpu)
    return Schedule({}, costs.lanewise(p, cpu), _scratch(p, tiling, cpu.target).end, tiling)


def _channels(p: ConvProblem) -> int:
    return p.groups * p.inputs


def _multiplier(p: ConvProblem) -> int:
    return p.outputs // p.inputs


def _in_place(p: ConvProblem, target: Target) -> bool:
    return patches.readable_in_place(p) and _channels(p) >= target.lanes(p.sum_type)


def _ending(p: ConvProblem, target: Target) -> Ending | None:
    whole = _multiplier(p) == 1 and _channels(p) >= target.lanes(p.sum_type)
    return Ending.from_registers(p) if whole else None


class _Scratch(NamedTuple):
    """Offsets in bytes. The patch comes first."""

    sums: int
    pitch: int
    end: int


def _scratch(p: ConvProblem, tiling: Tiling, target: Target) -> _Scratch:
    patch = Patch.of(p, tiling.rows, tiling.columns, tiling.channels, target)
    lanes = target.lanes(p.sum_type)
    sums = 0 if _in_place(p, target) else round_up(patch.size + patches.SLACK, 64)
    pitch = round_up(tiling.channels, lanes) * p.sum_type.size
    return _Scratch(
        sums, pitch, sums + (0 if _ending(p, target) else tiling.pixels + lanes) * pitch
    )


def _tiling(p: ConvProblem, cpu: Cpu) -> Tiling:
    lanes, channels = cpu.target.lanes(p.sum_type), _channels(p)
    # A staged tile is one vector deep, and so stays in L1 however many pixels it has.
    direct = _in_place(p, cpu.target) or _ending(p, cpu.target)
    vectors = DEEP // lanes if direct else 1
    part = round_up(ceil_div(channels, ceil_div(channels, vectors * lanes)), lanes)
    while direct and 0 < channels % part < lanes:  # the last must hold a whole vector too
        part += lanes
    part = min(part, channels)
    layer = p._replace(groups=_multiplier(p), outputs=channels)

    def cycles(tiling: Tiling) -> tuple[bool, float]:
        cells = p.y.span(tiling.rows) * p.x.span(tiling.columns)
        work = tiling.rows * round_up(tiling.columns, STRIP - 1) * p.taps * p.inputs / 2
        task = (work + 4 * min(cells, tiling.pixels * p.taps)) * ceil_div(part, lanes) + 500
        scratch = _scratch(p, tiling, cpu.target).end
        too_big = scratch > cpu.l2 // 4
        return too_big, scratch if too_big else tiles.span(layer, tiling, task, cpu)

    shapes = tiles.shapes(p._replace(batch=1), 2048, cpu)
    return min((Tiling(*shape, part) for shape in shapes), key=cycles)


DEEP = 256


class _Window(NamedTuple):
    """What the kernel is specialised on. Pixel p reads cell p·stride + t·dilation with tap t."""

    element: Element
    ending: Ending | None
    turns: int  # channels in a group
    taps: int  # of a row, at once
    last_taps: int  # left over at the end of a row
    stride: int
    dilation: int


class _Walk(NamedTuple):
    """Where the windows lie along one axis, in bytes and in cells of the image."""

    output: int
    tap: int
    cells: Axis  # a patch has no edges, and so is one cell that every tap reads


class _Numbers(NamedTuple):
    frame: Frame
    grid: tiles.Grid
    patch: Patch
    scratch: _Scratch
    y: _Walk
    x: _Walk
    in_place: int
    multiplier: int
    weight_pitch: int  # from one tap to the next


def build(plan: Plan) -> Runner:
    p, tiling, target = plan.problem, plan.schedule.tiling, plan.machine.target
    patch, source = (
        Patch.of(p, tiling.rows, tiling.columns, tiling.channels, target),
        p.input_strides,
    )
    in_place, ending = _in_place(p, target), _ending(p, target)
    if in_place:
        steps = ((p.y, source.row), (p.x, source.pixel))
        y, x = (_Walk(a.stride * step, a.dilation * step, a) for a, step in steps)
    else:
        both = zip(patch.output_steps(), patch.tap_steps(), (p.y, p.x), strict=True)
        y, x = (_Walk(output, tap, Axis(1, a.taps, 0, 0)) for output, tap, a in both)
    load = 0 if in_place else patches.loader(p.input_type, p.sum_type, source, patch.x.step, target)
    store = 0 if ending else endings.storer(p, target, channel_step=_multiplier(p))
    grid = tiles.Grid.of(p, tiling, _multiplier(p), _channels(p))
    pitch = _channels(p) + target.lanes(p.sum_type)  # room for a ragged vector; no power of two
    numbers = _Numbers(
        Frame(source, p.y.size, p.x.size, load, p.result_strides, store),
        *(grid, patch, _scratch(p, tiling, target), y, x, in_place, _multiplier(p), pitch),
    )
    job = Job(
        compiled(
            convolve_strips, _window(p, ending, in_place or patch.x.runs == 1, target), target
        ),
        numbers,
        tasks=grid.tasks,
        seconds=plan.schedule.seconds,
        scratch_bytes=plan.schedule.scratch_bytes,
    )

    def pack(weights: Weights) -> Array:
        """[multiplier][turn][tap][channel]. After turn r, lane i's sums belong to output i + r."""
        n, m = p.inputs, _multiplier(p)
        plain = cast(weights.plain, p.sum_type).reshape(p.groups, m, n, n, p.taps)
        if n > 1:
            lane = np.arange(n)
            plain = plain[:, :, (lane + lane[:, None]) % n, lane]
        packed = arrays.empty((m, n, p.taps, pitch), p.sum_type)
        packed[..., : _channels(p)] = plain.transpose(1, 2, 4, 0, 3).reshape(m, n, p.taps, -1)
        packed[..., _channels(p) :] = 0
        return packed

    def convolve(x: Array, weights: Weights, out: Array, residual: Array | None) -> None:
        packed = weights.packed(("lanewise", p.sum_type, pitch), pack)
        launch(job, p, x, weights, packed, out, residual)

    return convolve


def _window(p: ConvProblem, ending: Ending | None, dense: bool, target: Target) -> _Window:
    unit = math.gcd(p.x.stride, p.x.dilation)
    stride, dilation = p.x.stride // unit, p.x.dilation // unit
    taps = ceil_div(p.x.taps, ceil_div(p.x.taps, _MOST_TAPS - (not target.fma)))
    if not (dense and stride < taps and dilation < STRIP):  # no two pixels share a cell
        taps = stride = dilation = 1
    return _Window(p.sum_type, ending, p.inputs, taps, p.x.taps % taps, stride, dilation)


class _Strip(NamedTuple):
    left: Value  # in the box
    pixels: int  # that are summed
    wanted: Int  # of those
    at_edge: bool  # whether each cell's column must be checked


def convolve_strips(k: Kernel, window: _Window) -> None:
    g, lanes = k.numbers(_Numbers), k.target.lanes(window.element)
    box, source = tiles.box_of_task(k, g.grid), g.frame.source
    origin = operands(k).source + (box.image * source.image + box.channel * source.channel)
    with k.when(g.in_place.equals(0)):
        patches.stage_tile(k, g.patch, origin, k.scratch, *box.area, box.channels)
    corner = _cell(g.y.cells, box.top) * source.row + _cell(g.x.cells, box.left) * source.pixel
    first = (g.in_place > 0).select((origin + corner).address, k.scratch.address)
    zeros = k.stack(window.element, lanes)
    zeros.store(0, k.constant(0, window.element, lanes))
    for strip in _strips(k, g, box):
        with k.loop(box.rows) as y, k.loop(0, box.channels, lanes) as start:
            c = start.min(box.channels - lanes).max(0)  # a ragged end repeats some channels
            cell = k.pointer(first + y * g.y.output + strip.left * g.x.output, window.element) + c
            sums = _sum_strip(k, window, g, box, strip, y, c, cell, zeros)
            _put_away(k, window, g, box, strip, y, c, sums)
    if not window.ending:
        channel = box.channel * g.multiplier + box.group
        tiles.store_box(k, box, k.scratch + g.scratch.sums, g.scratch.pitch, channel, box.channels)


def _cell(axis: Any, output: Value, tap: Int = 0) -> Value:
    cell: Value = output * axis.stride + axis.dilation * tap - axis.before
    return cell


def _strips(k: Kernel, g: Any, box: Box) -> Iterator[_Strip]:
    """Strips of two lengths cover most widths with no pixel to spare."""
    count = (box.columns + STRIP - 1) // STRIP
    split, cells = (box.columns - count * (STRIP - 1)).max(0) * STRIP, g.x.cells
    for pixels, first, end in ((STRIP, 0, split), (STRIP - 1, split, box.columns)):
        with k.loop(first, end, pixels) as left:
            x, wanted = box.left + left, (box.columns - left).min(pixels)
            last = _cell(cells, x + (pixels - 1), cells.taps - 1)
            for inside in k.either(
                (_cell(cells, x) >= 0) & (last < cells.size) & wanted.equals(pixels)
            ):
                yield _Strip(left, pixels, pixels if inside else wanted, not inside)


def _sum_strip(
    k: Kernel,
    window: _Window,
    g: Any,
    box: Box,
    strip: _Strip,
    y: Value,
    c: Value,
    cell: Pointer,
    zeros: Pointer,
) -> list[Variable]:
    lanes, n, taps = k.target.lanes(window.element), window.turns, g.x.cells.taps
    sums = k.accumulators(strip.pixels, window.element, lanes)
    packed = operands(k).weights.cast(window.element) + (box.channel + c)
    weight = k.variable(box.group * n * g.y.cells.taps * taps * g.weight_pitch)
    unit, columns = g.x.output // window.stride, g.x.cells.stride // window.stride

    def add_taps(row: Value, inside: Value, first: Value, count: int) -> None:
        weights = []
        for _ in range(count):
            weights.append(packed.load(weight, lanes))
            weight.add(g.weight_pitch)
        uses: dict[int, list[tuple[Variable, Value]]] = {}
        for pixel, total in enumerate(sums):
            for tap, vector in enumerate(weights):
                position = pixel * window.stride + tap * window.dilation
                uses.setdefault(position, []).append((total, vector))
        start = inside.select(row + first * g.x.tap, zeros.address)
        step, x = inside.select(unit, 0), _cell(g.x.cells, box.left + strip.left, first)
        # Surplus pixels of a short strip read nothing that the wanted ones do not.
        needed = (strip.wanted - 1) * window.stride + (count - 1) * window.dilation
        for position, products in sorted(uses.items()):
            address = start + position * step
            if strip.at_edge:
                column = k.opaque(x) + position * columns
                exists = (column >= 0) & (column < g.x.cells.size) & (k.index(needed) >= position)
                address = exists.select(address, zeros.address)
            value = k.pointer(address, window.element).load(0, lanes)
            for total, vector in products:
                total.add_product(value, vector)

    with k.loop(n):
        with k.loop(g.y.cells.taps) as i:
            row, image_row = cell.address + i * g.y.tap, _cell(g.y.cells, box.top + y, i)
            inside = (image_row >= 0) & (image_row < g.y.cells.size)
            with k.loop(0, taps - window.last_taps, window.taps) as first:
                add_taps(row, inside, first, window.taps)
            if window.last_taps:
                add_taps(row, inside, taps - window.last_taps, window.last_taps)
        for total in sums if n > 1 else ():
            total.set(total.shuffle([i - i % n + (i + 1) % n for i in range(lanes)]))
    return sums


def _put_away(
    k: Kernel,
    window: _Window,
    g: Any,
    box: Box,
    strip: _Strip,
    y: Value,
    c: Value,
    sums: list[Variable],
) -> None:
    if window.ending:
        result, channel = g.frame.result, box.channel + c
        end = Finisher(k, window.ending).channels(channel, sums[0].lanes)
        place = box.offset(result, 0, y) + strip.left * result.pixel + channel * result.channel
        step = result.pixel
    else:
        buffer, step = k.scratch.cast(window.element) + c, g.scratch.pitch
        place = g.scratch.sums + (y * box.columns + strip.left) * step

        def end(total: Value, offset: Value) -> None:
            buffer.plus_bytes(offset).store(0, total)

    for pixel, total in enumerate(sums):
        with k.when(k.index(strip.wanted) > pixel):
            end(total, place + pixel * step)
