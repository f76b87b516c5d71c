"""The tiles that `depthwise` weighs, and the work that each of them takes."""

import math
from typing import NamedTuple

from halotile._core.integers import ceil_div, round_up
from halotile._cuda.gpu import SECTOR, WARP
from halotile._ops.conv.cuda.narrow import costs, operands
from halotile._ops.conv.cuda.narrow.operands import run_along_rows
from halotile._ops.conv.problem import Axis, ConvProblem

THREADS = 128
MOST_TAPS = 49  # whose weights a thread holds, for each of its channels
_MOST_PRODUCTS = 3000  # in unrolled code, which takes a second to compile for each thousand
_MOST_REGISTERS = 255
_MOST_ROWS = 64  # of cells, which are unrolled too


class DepthwiseTiling(NamedTuple):
    """One thread's share."""

    rows: int
    columns: int
    channels: int
    band: tuple[int, int]  # the taps that it takes at a time
    planar: bool
    load_run: int  # pixels
    store_run: int
    ahead: int


def dilation_of(axis: Axis) -> int:
    return axis.dilation if axis.taps > 1 else 1


def tiles_along(axis: Axis, length: int) -> int:
    dilation = dilation_of(axis)
    return ceil_div(axis.outputs, length * dilation) * min(dilation, axis.outputs)


def tile_count(problem: ConvProblem, tiling: DepthwiseTiling) -> int:
    in_plane = tiles_along(problem.y, tiling.rows) * tiles_along(problem.x, tiling.columns)
    return problem.planes * in_plane * problem.groups * problem.out_channels // tiling.channels


def _band(problem: ConvProblem) -> tuple[int, int]:
    """The whole window if it is small, and else one row of it, or a part of one."""
    if problem.y.taps * problem.x.taps <= MOST_TAPS:
        return problem.y.taps, problem.x.taps
    if problem.x.taps == 1:
        return _factor(problem.y.taps), 1
    return 1, _factor(problem.x.taps)


def _factor(taps: int) -> int:
    return max(n for n in range(1, MOST_TAPS + 1) if taps % n == 0)


def tilings(problem: ConvProblem) -> list[DepthwiseTiling]:
    """A few that fit in a thread's registers, or else a tile of one output."""
    y, x, band = problem.y, problem.x, _band(problem)
    planar = operands.has_planes(problem.result_strides, problem.groups * problem.out_channels)
    in_size, out_size = problem.input_type.size, problem.result_type.size
    widest = 16 // max(in_size, out_size)
    if planar:
        shapes = [(4, 8, 1), (4, 4, 1), (7, 2, 1)]
    else:
        alike = problem.groups if problem.out_channels == 1 else problem.out_channels
        depth = math.gcd(alike, 2 if math.prod(band) > 9 else 4)
        shapes = [(4, 4, min(depth, 2)), (2, 7, min(depth, 2)), (4, 4, depth), (2, 2, depth)]
        shapes += [(4, 7, 1)] * (problem.input_type.size == 4 and math.prod(band) > 25)
    if y.outputs == 1 or band[0] == 1 < y.taps:  # rows would share nothing
        shapes = [(1, columns, shapes[-1][2]) for columns in ((8, 16) if planar else (4, 14))]
    shapes.append((1, 1, 1))
    found: list[DepthwiseTiling] = []
    has_runs = planar and dilation_of(x) == 1
    for rows, columns, channels in shapes:
        loads = stores = 1
        if has_runs:
            stores = run_along_rows(problem.result_strides, out_size, widest, x.outputs, columns)
        if has_runs and band[1] == x.taps:
            loads = run_along_rows(
                problem.input_strides, in_size, widest, x.size, columns * x.stride
            )
        tiling = DepthwiseTiling(rows, columns, channels, band, planar, loads, stores, 1)
        span_y, _ = _spans(problem, tiling)
        tiling = tiling._replace(ahead=max(1, min(span_y, 40 // _row_words(problem, tiling))))
        fits = _registers(problem, tiling) <= _MOST_REGISTERS and span_y <= _MOST_ROWS
        if is_last := (rows, columns, channels) == shapes[-1]:
            fits = not found
        if fits and (is_last or math.prod((*tiling[:3], *band)) <= _MOST_PRODUCTS):
            found.append(tiling)
    return found


def _spans(problem: ConvProblem, tiling: DepthwiseTiling) -> tuple[int, int]:
    """The rows and columns of cells that a tile reads for one band."""
    (rows, columns), (band_y, band_x) = tiling[:2], tiling.band
    return (rows - 1) * problem.y.stride + band_y, (columns - 1) * problem.x.stride + band_x


def _row_loads(problem: ConvProblem, tiling: DepthwiseTiling) -> int:
    head = problem.x.before % tiling.load_run
    return (head > 0) + ceil_div(max(0, _spans(problem, tiling)[1] - head), tiling.load_run)


def _row_words(problem: ConvProblem, tiling: DepthwiseTiling) -> int:
    """The registers that hold a row of cells as it was loaded."""
    channels = tiling.channels if problem.out_channels == 1 else 1
    size = _spans(problem, tiling)[1] * channels * problem.input_type.size
    return max(_row_loads(problem, tiling), ceil_div(size, 4))


def _registers(problem: ConvProblem, tiling: DepthwiseTiling) -> int:
    is_banded = math.prod(tiling.band) < problem.taps
    open_rows = (
        tiling.rows if is_banded else min(tiling.rows, ceil_div(problem.y.taps, problem.y.stride))
    )
    held = (open_rows * tiling.columns + math.prod(tiling.band) + 2) * tiling.channels
    return 30 + held + (tiling.ahead + 1) * _row_words(problem, tiling)


def resident(problem: ConvProblem, tiling: DepthwiseTiling) -> int:
    return max(2, min(8, 65536 // THREADS // round_up(_registers(problem, tiling), 8)))


def work(problem: ConvProblem, tiling: DepthwiseTiling) -> costs.Work:
    (span_y, span_x), taps = _spans(problem, tiling), math.prod(tiling.band)
    bands, outputs = problem.taps // taps, math.prod(tiling[:3])
    in_size, out_size = problem.input_type.size, problem.result_type.size
    in_channels = tiling.channels if problem.out_channels == 1 else 1
    loads = span_y * _row_loads(problem, tiling)
    stores = tiling.rows * tiling.columns // tiling.store_run * (1 + problem.residual)
    weights = ceil_div(taps, 4) if tiling.planar else taps
    conversions = span_y * span_x * in_channels * (in_size == 2)
    per_load = 9 if tiling.planar and tiling.load_run == 1 else 5
    instructions = 100 + outputs * (1 + 2 * bool(problem.activation)) + 4 * stores
    instructions += bands * (outputs * taps + conversions + per_load * loads + 3 * weights)
    if tiling.planar:
        across = min(WARP, tiles_along(problem.x, tiling.columns))
        rows = WARP / across  # of tiles, in a warp

        def lines(width: int, size: int, height: int) -> float:
            reach = rows * height * width * size if across < WARP else math.inf
            return min(1 + reach / 128, rows * (1 + across * tiling.columns * size / 128), WARP)

        load_lines = lines(problem.x.size, in_size, tiling.rows * problem.y.stride)
        store_lines = lines(problem.x.outputs, out_size, tiling.rows)
        weight_lines = 1 + rows / tiles_along(problem.y, tiling.rows)
        # Several stores along a thread's row each fill only a part of every sector.
        interleaved = tiling.columns // tiling.store_run
        piece = across * tiling.columns * out_size
        cost = costs.write_cost(piece, math.gcd(problem.result_strides.row, SECTOR))
        written = (
            WARP * outputs * out_size * (cost if interleaved == 1 else interleaved * (cost + 0.5))
        )
        read = WARP * outputs * in_size * problem.y.stride * problem.x.stride
    else:
        pixels = 1 + WARP * tiling.channels / (problem.groups * problem.out_channels)
        load_lines = pixels + in_channels * in_size / 4
        store_lines = pixels + tiling.channels * out_size / 4
        weight_lines = tiling.channels
        written = WARP * outputs * out_size
        read = WARP * span_y * span_x * in_channels * in_size
    wavefronts = bands * (loads * load_lines + weights * weight_lines) + stores * store_lines
    warps = THREADS // WARP
    return costs.Work(
        blocks=ceil_div(tile_count(problem, tiling), THREADS),
        warps=warps,
        registers=65536 // THREADS // resident(problem, tiling) // 8 * 8,
        shared_bytes=0,
        instructions=warps * instructions,
        wavefronts=warps * wavefronts,
        products=0,
        l2_bytes=warps * (read + written),
        round_trips=bands * span_y / tiling.ahead,
    )
