"""The register tile that implicit GEMM and Winograd share.

    sums[pixel][n] (+)= Σ_tap Σ_c source[row[pixel] + offset[tap] + c] · panel[tap][c][n]

A panel is the weights of as many output channels as one tile holds. One pass takes a panel, which
stays in cache, over all the pixels of a task.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from halotile._core import arguments
from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import Element, int64
from halotile._core.integers import ceil_div, round_up
from halotile._core.machine import TARGETS, Target
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Int, Kernel, Pointer, Value, Variable
from halotile._cpu.records import call_with, received
from halotile._ops.conv.cpu.epilogue import Epilogue, Finisher
from halotile._ops.conv.problem import ConvProblem

_UNROLL = 4  # input channels per turn of the inner loop
_SHALLOW = 64  # products in a sum; asking for so cheap a result's line costs more than it saves
MOST_PIXELS = 8  # each takes a general register for its row, and x86 has 15 in all
ROW_BYTES = 16  # of one pixel in the table `Pass.rows`


def pixels_per_tile(vectors: int, target: Target) -> int:
    """As many as leave registers for the weights, one input, and products if there is no FMA."""
    return min(MOST_PIXELS, (target.registers - vectors - 1 - 4 * (not target.fma)) // vectors)


class Panels(NamedTuple):
    """How the output channels of a group are cut. Only the last panel may be narrower."""

    out_channels: int
    width: int  # channels
    last_width: int  # in whole vectors
    number: int

    @staticmethod
    def of(out_channels: int, vectors: int, lanes: int) -> "Panels":
        number = ceil_div(out_channels, vectors * lanes)
        rest = out_channels - (number - 1) * vectors * lanes
        return Panels(out_channels, vectors * lanes, round_up(rest, lanes), number)

    @property
    def padded(self) -> int:
        """The output channels, in whole vectors."""
        return (self.number - 1) * self.width + self.last_width


def panels_for(p: ConvProblem, vectors: int, target: Target) -> Panels:
    """`vectors` is the knob: a panel's width, or 0 for the usual one."""
    lanes = target.lanes(p.sum_type)
    # A layer that was pickled on another CPU may ask for a wider panel than this one can hold.
    widest = max(each.registers for each in TARGETS.values()) // 8 + 1
    vectors = arguments.integer(vectors, "the knob vectors", 0, widest)
    if not (vectors := min(vectors, vector_choices(p, target)[-1])):
        vectors = _usual_width(ceil_div(p.out_channels, lanes), vector_choices(p, target), target)
    return Panels.of(p.out_channels, vectors, lanes)


def _usual_width(needed: int, choices: range, target: Target) -> int:
    """In vectors. 6×2 sums fill 16 registers and 6×4 fill 32, with the fewest loads."""
    best = target.registers // 8
    if needed in choices:
        return needed

    def drawbacks(width: int) -> tuple[bool, int, bool]:
        # A last panel of one vector would load an input for every product. Threads share a small
        # image by panels, so those should halve evenly.
        larger_half = ceil_div(ceil_div(needed, width), 2) * width
        is_uneven = larger_half > 0.55 * needed
        return needed % width == 1, larger_half * is_uneven, width != best

    return min((width for width in choices if width >= min(best, 3)), key=drawbacks, default=1)


def vector_choices(p: ConvProblem, target: Target) -> range:
    needed = ceil_div(p.out_channels, target.lanes(p.sum_type))
    return range(1, min(needed, target.registers // 8 + 1) + 1)


def rows_written(pixels: int) -> int:
    """A bound on the rows of sums that a pass over so many pixels, or fewer, may write."""
    return pixels + MOST_PIXELS - 2


class RegisterTile(NamedTuple):
    element: Element
    vectors: int
    ragged: bool  # whether the last vector has lanes that must not be stored
    epilogue: Epilogue | None  # None if sums always go back to their buffer


class Routines(NamedTuple):
    """The addresses of `multiply_panel`, for a whole panel and for the last."""

    whole: int
    last: int

    @staticmethod
    def of(
        panels: Panels, element: Element, epilogue: Epilogue | None, target: Target
    ) -> "Routines":
        lanes = target.lanes(element)
        ragged = epilogue is not None and panels.out_channels % lanes != 0
        last = RegisterTile(element, panels.last_width // lanes, ragged, epilogue)
        whole = RegisterTile(element, panels.width // lanes, False, epilogue)
        return Routines(
            whole=compiled(multiply_panel, whole if panels.number > 1 else last, target),
            last=compiled(multiply_panel, last, target),
        )


class Pass(NamedTuple):
    """The arguments of `multiply_panel`. Offsets and pitches are in bytes."""

    source: Pointer
    rows: Pointer  # per pixel: its offset in the source, then in the result. The last repeats.
    pixels: Int
    offsets: Pointer  # per tap
    taps: Int
    depth: Int  # channels per tap
    panel: Pointer
    upcoming: Pointer  # fetched into the cache meanwhile
    sums: Pointer
    pitch: Int
    adding: Int  # whether `sums` holds earlier blocks. Adding blocks keeps rounding errors small.
    finishing: Int = 0  # whether the sums are complete, and go through the epilogue
    offset: Int = 0  # in the result, of the panel's first channel
    channel: Int = 0
    channels: Int = 0
    pace: Int = 0  # bytes of `upcoming` for each channel and tap; 0 if it is a panel


def run_pass(k: Kernel, routines: Routines, is_last: Value, args: Pass) -> None:
    """`routines` is one of the job's numbers."""
    call_with(k, is_last.select(routines.last, routines.whole), args)


def multiply_panel(k: Kernel, tile: RegisterTile, call: Value, words: Value) -> None:
    data = dict.fromkeys(("source", "panel", "upcoming", "sums"), tile.element)
    args = received(k, Pass, words, rows=int64, offsets=int64, **data)
    tall = pixels_per_tile(tile.vectors, k.target)
    # Tiles of two heights cover almost any number of pixels with none to spare.
    tiles = (k.index(args.pixels) + tall - 1) // tall
    split = (args.pixels - tiles * (tall - 1)).max(0) * tall
    ahead = k.variable(args.upcoming.address)
    per_channel = (k.index(args.pace) > 0).select(args.pace, tile.vectors * k.target.vector_bytes)
    pace = (per_channel * _UNROLL + tiles - 1) // tiles
    for height, first, end in ((tall, 0, split), (tall - 1, split, args.pixels)):
        with k.loop(first, end, height) as pixel:
            _prefetch_results(k, tile, args, pixel, height)
            sums = _multiply_tile(k, tile, args, pixel, height, ahead, pace)
            _put_away(k, tile, args, pixel, sums)


def _prefetch_results(k: Kernel, tile: RegisterTile, args: Pass, pixel: Value, height: int) -> None:
    """They are needed all at once when the sums are done, so a miss then would stall the core."""
    if not tile.epilogue:
        return
    size = tile.vectors * k.target.lanes(tile.element) * tile.epilogue.result.size
    pays = (k.index(args.depth) * args.taps > _SHALLOW) | tile.epilogue.residual
    with k.when((k.index(args.finishing) > 0) & pays):
        finisher, rows = Finisher(k, tile.epilogue), args.rows + 2 * k.opaque(pixel)
        for m, offset in itertools.product(range(height), range(0, size, CACHE_LINE)):
            finisher.prefetch(args.offset + rows[2 * m + 1] + offset)


def _multiply_tile(
    k: Kernel,
    tile: RegisterTile,
    args: Pass,
    pixel: Value,
    height: int,
    ahead: Variable,
    pace: Value,
) -> list[list[Variable]]:
    lanes = k.target.lanes(tile.element)
    width = tile.vectors * lanes
    sums = [k.accumulators(tile.vectors, tile.element, lanes) for _ in range(height)]
    # Enough to fetch the whole of the next panel during three tiles.
    fetches = ceil_div(_UNROLL * width * tile.element.size, 3 * CACHE_LINE)
    # One index serves every row, so that a tap of few channels is cheap to start.
    addresses = (args.source.address + args.rows[2 * (pixel + m)] for m in range(height))
    rows = [k.pointer(k.opaque(address), tile.element) for address in addresses]
    panel, size = k.variable(args.panel.address), tile.element.size

    def add_channels(index: Variable, count: int) -> None:
        for c in range(count):
            vectors = k.pointer(panel, tile.element) + c * width
            weights = [vectors.load(n * lanes, lanes) for n in range(tile.vectors)]
            for row, row_sums in zip(rows, sums, strict=True):
                value = row.plus_bytes(index)[c].spread(lanes)
                for total, weight in zip(row_sums, weights, strict=True):
                    total.add_product(value, weight)
                k.settle(row_sums)
        index.set(k.opaque(index + count * size))
        panel.set(k.opaque(panel + count * width * size))

    with k.loop(args.taps) as tap:
        index = k.variable(args.offsets[tap])
        end = index + args.depth * size
        last_turn = k.opaque(end - _UNROLL * size)
        with k.forever():
            k.leave(index > last_turn)
            for n in range(fetches):
                k.pointer(ahead + n * CACHE_LINE, tile.element).prefetch(level=2)
            ahead.add(pace)
            add_channels(index, _UNROLL)
        with k.forever():
            k.leave(index >= last_turn + _UNROLL * size)
            add_channels(index, 1)
    return sums


def _put_away(
    k: Kernel, tile: RegisterTile, args: Pass, pixel: Value, sums: list[list[Variable]]
) -> None:
    lanes = k.target.lanes(tile.element)
    first = k.opaque(pixel)  # or LLVM keeps every address below in a register of its own

    def places() -> Iterator[tuple[Pointer, Variable]]:
        row = k.pointer(k.opaque(args.sums.address) + first * args.pitch, tile.element)
        for row_sums in sums:
            yield from ((row + n * lanes, total) for n, total in enumerate(row_sums))
            row = row.plus_bytes(args.pitch)

    with k.when(k.index(args.adding) > 0):
        for place, total in places():
            total.add(place.load(0, lanes))
    for finishing in k.either(k.index(args.finishing) > 0) if tile.epilogue else [False]:
        if not (finishing and tile.epilogue):
            for place, total in places():
                place.store(0, total)
            continue
        finisher, size = Finisher(k, tile.epilogue), tile.epilogue.result.size
        rows = args.rows + 2 * first
        offsets = [args.offset + rows[2 * m + 1] for m in range(len(sums))]
        for n in range(tile.vectors):
            count = args.channels - n * lanes if tile.ragged and n == tile.vectors - 1 else None
            end = finisher.channels(args.channel + n * lanes, lanes, count)
            for offset, row in zip(offsets, sums, strict=True):
                end(row[n], offset + n * lanes * size)
