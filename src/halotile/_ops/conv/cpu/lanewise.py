"""The kernel whose lanes are input channels: for depthwise layers, and for narrow groups.

    result[y][x][c] = Σ_tap x[(y, x) + tap][c] · weight[tap][c]

A strip of neighbouring pixels is summed at once, so that each input is loaded once for all the
taps of a row. Cells are found through a table of addresses, in which padding points at zeros, so
edges need no code of their own. With a channel multiplier that divides the lanes, each input is
spread over as many neighbouring lanes.

Where a vector holds whole groups of n → n channels, this is done n times, and the sums move on by
one lane within their group after each: so every input meets every output.
"""

from typing import Any, NamedTuple

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, Element, cast, int64
from halotile._core.integers import ceil_div, even_part, odd_multiple, round_up
from halotile._core.machine import Cpu, Target
from halotile._core.plan import Plan, Schedule
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._cpu.records import call_with
from halotile._ops.conv.cpu import costs, loading, patches, search, sliding, storing, strips, tiles
from halotile._ops.conv.cpu.epilogue import Epilogue
from halotile._ops.conv.cpu.frame import Frame, JobRunner, job_of, operands, source_plane
from halotile._ops.conv.cpu.patches import Patch
from halotile._ops.conv.cpu.sliding import BAND
from halotile._ops.conv.cpu.strips import STRIP, Strips, Window
from halotile._ops.conv.cpu.tiles import ConvTiling, Tile
from halotile._ops.conv.problem import Axis, ConvProblem
from halotile._ops.conv.weights import Runner, Weights

_ADDRESS = 8  # bytes
_MOST_PIXELS = 2048  # in a tile
_MOST_CHANNELS = 1024
_CROWDED = 2048  # bytes; pixels that are a multiple of this apart share two sets of the L1 cache


def suits_groups(p: ConvProblem, target: Target) -> bool:
    lanes = target.lanes(p.sum_type)
    return p.groups > 1 and p.in_channels == p.out_channels and lanes % p.in_channels == 0


def schedule(p: ConvProblem, cpu: Cpu) -> Schedule:
    seconds = costs.lanewise(p, cpu)
    tiling = _tiling(p, search.with_useful_threads(cpu, seconds))
    return Schedule({}, seconds, _scratch(p, tiling, cpu.target).end, tiling)


def _repeats(p: ConvProblem, target: Target) -> int:
    """Lanes for each input channel: all its outputs, if that lets whole vectors be stored."""
    lanes, multiplier = target.lanes(p.sum_type), p.out_channels // p.in_channels
    fits = lanes % multiplier == 0 and p.groups * p.out_channels >= lanes
    return multiplier if fits and patches.readable_in_place(p) and Epilogue.from_registers(p) else 1


def _channels(p: ConvProblem, target: Target) -> int:
    """Lanes in all."""
    return p.groups * p.in_channels * _repeats(p, target)


def _multiplier(p: ConvProblem, target: Target) -> int:
    """Outputs for each lane. Tasks treat each as they would a group."""
    return p.out_channels // p.in_channels // _repeats(p, target)


def _in_place(p: ConvProblem, target: Target) -> bool:
    return patches.readable_in_place(p) and _channels(p, target) >= target.lanes(p.sum_type)


def _epilogue(p: ConvProblem, target: Target) -> Epilogue | None:
    whole = _multiplier(p, target) == 1 and _channels(p, target) >= target.lanes(p.sum_type)
    return Epilogue.from_registers(p) if whole else None


def _overhang(p: ConvProblem, target: Target) -> tuple[int, int]:
    """The most rows and columns by which register tiles pass the end of a tile."""
    return (BAND - 2, 0) if sliding.suits(p, target) else (0, STRIP - 2)


def _patch(p: ConvProblem, tiling: ConvTiling, pixel: int, target: Target) -> Patch:
    rows, columns = _overhang(p, target)
    return Patch.of(p, tiling.rows + rows, tiling.columns + columns, pixel)


def _run(p: ConvProblem, target: Target) -> int:
    """Long runs are the quickest, unless their pixels push one another out of the cache."""
    is_crowded = _in_place(p, target) and p.input_strides.pixel % _CROWDED == 0
    return 8 if is_crowded else 128


class _Scratch(NamedTuple):
    """Offsets in bytes. The table of addresses comes first."""

    cells: int  # the patch, or else one cell of zeros
    sums: int
    pitch: int
    end: int


def _scratch(p: ConvProblem, tiling: ConvTiling, target: Target) -> _Scratch:
    lanes = target.lanes(p.sum_type)
    pitch = round_up(tiling.channels, lanes) * p.sum_type.size
    cells = round_up(
        p.z.taps * _patch(p, tiling, _ADDRESS, target).size + patches.SLACK, arrays.CACHE_LINE
    )
    room = pitch if _in_place(p, target) else p.z.taps * _patch(p, tiling, pitch, target).size
    sums = cells + round_up(room + patches.SLACK, arrays.CACHE_LINE)
    waiting = 0 if _epilogue(p, target) else tiling.pixels + lanes
    return _Scratch(cells, sums, pitch, sums + waiting * pitch)


def _tiling(p: ConvProblem, cpu: Cpu) -> ConvTiling:
    target = cpu.target
    lanes, channels = target.lanes(p.sum_type), _channels(p, target)
    in_place, epilogue = _in_place(p, cpu.target), _epilogue(p, cpu.target)
    # From one row of a strip to the next, the weights and the windows should stay in L1.
    reused = p.taps * p.in_channels + p.z.taps * p.y.taps * min(p.x.span(STRIP), STRIP * p.x.taps)
    most = max(1, 3 * cpu.l1 // 4 // (reused * cpu.target.vector_bytes)) * lanes
    most = _MOST_CHANNELS if sliding.suits(p, target) else most
    most = most if in_place and epilogue else lanes  # so that a staged tile can have many pixels
    part = round_up(even_part(channels, most), lanes)
    while (in_place or epilogue) and 0 < channels % part < lanes:  # the last needs a whole vector
        part += lanes
    part = min(part, channels)
    layer = p._replace(groups=_multiplier(p, target), out_channels=channels)

    def cycles(tiling: ConvTiling) -> float:
        cells = min(
            p.z.taps * p.y.span(tiling.rows) * p.x.span(tiling.columns), tiling.pixels * p.taps
        )
        if sliding.suits(p, target):
            pixels = search.covered(tiling.rows, BAND) * tiling.columns
        else:
            pixels = tiling.rows * search.covered(tiling.columns, STRIP)
        work = pixels * p.taps * p.in_channels / 2
        task = (work + 3 * cells) * ceil_div(part, lanes)
        return search.busiest_cycles(layer, tiling, task, cpu)

    shapes = search.shapes(p._replace(batch=1, z=Axis(1)), _MOST_PIXELS, cpu)
    tilings = (ConvTiling(*shape, part) for shape in shapes)
    return search.quickest(tilings, cycles, lambda t: _scratch(p, t, cpu.target).end, cpu.l2 // 4)


class _Params(NamedTuple):
    frame: Frame
    grid: tiles.Grid
    table: Patch  # whose cells are addresses
    patch: Patch
    scratch: _Scratch
    routine: int
    in_place: int
    from_registers: int
    multiplier: int
    repeats: int
    steps: int
    run: int
    spare_rows: int
    spare_columns: int
    weights: int  # of one output for every input channel
    weight_pitch: int  # from one tap to the next


def build(plan: Plan) -> Runner:
    p, tiling, target = plan.problem, plan.schedule.tiling, plan.machine.target
    scratch, source = _scratch(p, tiling, target), p.input_strides
    table, patch = _patch(p, tiling, _ADDRESS, target), _patch(p, tiling, scratch.pitch, target)
    in_place, epilogue = _in_place(p, target), _epilogue(p, target)
    window = Window.of(p, epilogue, table.x, _repeats(p, target))
    offsets = table.tap_offsets(p, window.taps)
    load = 0 if in_place else loading.loader(p.input_type, p.sum_type, source, patch.x.step, target)
    store = 0 if epilogue else storing.storer(p, target, channel_step=_multiplier(p, target))
    grid = tiles.Grid.of(p, tiling, _multiplier(p, target), _channels(p, target))
    lanes = target.lanes(p.sum_type)
    pitch = odd_multiple(_channels(p, target), lanes)
    spare_rows, spare_columns = _overhang(p, target)
    writer = sliding.convolve_bands if sliding.suits(p, target) else strips.convolve_strips
    params = _Params(
        frame=Frame.of(p, load, store),
        grid=grid,
        table=table,
        patch=patch,
        scratch=scratch,
        routine=compiled(writer, window, target),
        in_place=in_place,
        from_registers=epilogue is not None,
        multiplier=_multiplier(p, target),
        repeats=_repeats(p, target),
        steps=len(offsets),
        run=_run(p, target),
        spare_rows=spare_rows,
        spare_columns=spare_columns,
        weights=p.in_channels * p.taps * pitch,
        weight_pitch=pitch,
    )
    job = job_of(plan, compiled(convolve_tile, p.sum_type, target), params, grid.tasks)

    kept = None if p.prepared else _places(p, pitch, target)  # a layer packs only once

    def pack(weights: Weights) -> Array:
        places = _places(p, pitch, target) if kept is None else kept
        packed = arrays.empty(places.shape, p.sum_type, aligned=True)
        return cast(weights.plain, p.sum_type).take(places, out=packed, mode="wrap")

    form = f"lanewise {p.sum_type} {pitch} {_repeats(p, target)}"
    return JobRunner(job, p.sum_type, form, pack, offsets)


def _places(p: ConvProblem, pitch: int, target: Target) -> Array:
    """Where each packed weight lies among the plain ones, as [multiplier][turn][tap][channel].

    After turn r, lane i's sums belong to output i + r. Lanes beyond the channels are never stored.
    """
    n, m, lane = p.in_channels, _multiplier(p, target), np.arange(p.in_channels)
    plain = np.arange(p.weights).reshape(-1, m, n, n, p.taps)
    turned = plain[:, :, (lane + lane[:, None]) % n, lane]
    places = np.zeros((m, n, p.taps, pitch), np.intp)
    places[..., : _channels(p, target)] = turned.transpose(1, 2, 4, 0, 3).reshape(m, n, p.taps, -1)
    return places


def convolve_tile(k: Kernel, element: Element) -> None:
    params, size = k.params(_Params), element.size
    tile, result = tiles.tile_of_task(k, params.grid), params.frame.result
    origin = operands(k).source + tile.channel // params.repeats * params.frame.source.channel
    table, cells = k.scratch.cast(int64), k.scratch + params.scratch.cells
    for in_place in k.either(params.in_place > 0):
        if in_place:
            with k.loop(0, params.scratch.pitch, k.target.vector_bytes) as at:
                (cells + at).cast(element).store(0, k.constant(0, element, k.target.lanes(element)))
            with k.loop(params.frame.z.taps) as tap:
                _tabulate_cells(k, params, tile, tap, origin, cells)
        else:
            patches.stage_image(
                k, params.patch, origin, tile.image, cells, tile.area, tile.channels
            )
            count = params.frame.z.taps * params.table.size // _ADDRESS
            _tabulate(k, table, count, cells.address, params.scratch.pitch)
    direct, sums = params.from_registers > 0, k.scratch + params.scratch.sums
    arguments = Strips(
        table=table,
        offsets=operands(k).table,
        down=params.table.y.per_output * params.table.row,
        across=params.table.x.per_output * _ADDRESS,
        steps=params.steps,
        weights=operands(k).weights + (tile.group * params.weights + tile.channel) * size,
        weight_pitch=params.weight_pitch * size,
        rows=tile.rows,
        columns=tile.columns,
        run=params.run,
        channel=tile.channel,
        channels=tile.channels,
        to=direct.select(
            tile.offset(params.frame, 0) + tile.channel * result.channel, sums.address
        ),
        row=direct.select(result.row, tile.columns * params.scratch.pitch),
        pixel=direct.select(result.pixel, params.scratch.pitch),
    )
    call_with(k, params.routine, arguments)
    with k.when(~direct):
        channel = tile.channel * params.multiplier + tile.group
        tiles.store_tile(k, tile, sums, params.scratch.pitch, channel, tile.channels)


def _tabulate_cells(
    k: Kernel, params: Any, tile: Tile, tap: Value, origin: Pointer, zeros: Pointer
) -> None:
    """For one tap along z, the address of each cell in the source, or `zeros` for padding."""
    source, plane = params.frame.source, source_plane(params.frame, tile.image, tap)
    table, origin = k.scratch + tap * params.table.size, origin + plane.offset
    area = (tile.top, tile.rows + params.spare_rows, tile.left, tile.columns + params.spare_columns)
    for offset, y, x in patches.runs(k, params.table, *area):
        first, end = x.inside(params.frame.width)
        with k.loop(y.length) as i:
            line, row = (table + (offset + i * params.table.row)).cast(int64), y.first + i * y.step
            _tabulate(k, line, x.length, zeros.address, 0)
            with k.when(plane.exists & (row >= 0) & (row < params.frame.height)):
                start = origin + (row * source.row + (x.first + first * x.step) * source.pixel)
                _tabulate(k, line + first, end - first, start.address, x.step * source.pixel)
                _tabulate(k, line + end, x.length - end, zeros.address, 0)


def _tabulate(k: Kernel, table: Pointer, count: Int, first: Value, step: Int) -> None:
    """first, first + step, …, in whole vectors, of which the last may overhang."""
    lanes = k.target.lanes(int64)
    addresses = k.variable(k.constant(range(lanes), int64, lanes) * k.index(step) + first)
    with k.loop(0, count, lanes) as i:
        table.store(i, addresses)
        addresses.add(k.index(step) * lanes)
