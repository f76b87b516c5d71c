"""The register tile of `lanewise`: a strip of pixels, by one vector of channels."""

from collections.abc import Callable
from typing import NamedTuple

from halotile._core.elements import Element, int64
from halotile._core.integers import even_part
from halotile._cpu.language import Int, Kernel, Pointer, Value, Variable
from halotile._cpu.records import received
from halotile._ops.conv.cpu.epilogue import Epilogue, Finisher
from halotile._ops.conv.cpu.patches import PatchAxis
from halotile._ops.conv.problem import ConvProblem

STRIP = 8  # pixels: enough sums to hide the latency of two FMA ports
_LONGEST_ROW = 32  # taps; a longer row is not written out, but goes tap by tap
_SMALL_WINDOW = 9  # taps; all the rows of such a window are written out


class Window(NamedTuple):
    """What the routine is specialised on. In one step, pixel p reads cell p·stride + t·dilation."""

    element: Element
    epilogue: Epilogue | None
    turns: int  # channels in a group
    taps: int  # in one step
    stride: int
    dilation: int
    steps: int  # that are written out
    repeats: int = 1  # neighbouring lanes that read the same input channel

    @staticmethod
    def of(p: ConvProblem, epilogue: Epilogue | None, axis: PatchAxis, repeats: int) -> "Window":
        whole = axis.runs == 1 and p.x.taps <= _LONGEST_ROW
        taps, dilation = (p.x.taps, axis.dilation) if whole else (1, 1)
        steps = p.taps // taps if p.taps <= _SMALL_WINDOW else 1
        return Window(
            p.sum_type, epilogue, p.in_channels, taps, axis.per_output, dilation, steps, repeats
        )


class Strips(NamedTuple):
    """The arguments of `convolve_strips`. Pitches are in bytes."""

    table: Pointer  # the address of each cell
    offsets: Pointer  # in the table, of each step
    down: Value  # in the table, from one output's window to the next
    across: Value
    steps: Value
    weights: Pointer
    weight_pitch: Value
    rows: Value
    columns: Value
    run: Value  # columns that `sliding` passes before it turns to the next channels
    channel: Value
    channels: Value
    to: Value  # an offset in the result, or with no epilogue the address of a buffer
    row: Value
    pixel: Value


def convolve_strips(k: Kernel, window: Window, call: Value, words: Value) -> None:
    args = received(k, Strips, words, table=int64, offsets=int64, weights=window.element)
    lanes, places = k.target.lanes(window.element), k.stack(int64, STRIP)
    # Strips of two lengths cover most widths with no pixel to spare.
    split = (args.columns - (args.columns + STRIP - 1) // STRIP * (STRIP - 1)).max(0) * STRIP
    for pixels, first, end in ((STRIP, 0, split), (STRIP - 1, split, args.columns)):
        with k.loop(first, end, pixels) as left:
            with k.loop(pixels) as n:  # a surplus pixel goes where the last one then overwrites it
                places[n] = (left + n).min(args.columns - 1) * args.pixel
            with k.loop(args.rows) as y, k.loop(0, args.channels, lanes) as start:
                c = start.min(args.channels - lanes).max(0)  # a ragged end repeats some channels
                table = args.table.plus_bytes(y * args.down + left * args.across)
                sums = _sum_strip(k, window, args, table, c, pixels)
                put_away, row = ending(k, window, args.channel, c), args.to + y * args.row
                for pixel, total in reversed(list(enumerate(sums))):
                    put_away(total, row + places[pixel])


def _sum_strip(
    k: Kernel, window: Window, args: Strips, table: Pointer, c: Value, pixels: int
) -> list[Variable]:
    lanes, n = k.target.lanes(window.element), window.turns
    # A second set of sums takes the second half of the turns, from the same loads.
    halves = 2 if n > 1 and k.target.registers >= 4 * STRIP else 1
    sets = [k.accumulators(pixels, window.element, lanes) for _ in range(halves)]
    sums, turns = [total for each in sets for total in each], n // halves
    weight = k.variable((args.weights + c).address)
    half = turns * args.steps * window.taps * args.weight_pitch
    room = k.target.registers - halves * STRIP - 1 - (not k.target.fma) - (n > 1)  # for weights
    at_once = even_part(window.taps, room // halves)

    def add_step(step: Int) -> None:
        cells = table.plus_bytes(args.offsets[step])
        for first in range(0, window.taps, at_once):
            uses: dict[int, list[tuple[Variable, Value]]] = {}
            for tap in range(first, min(first + at_once, window.taps)):
                for index, each in enumerate(sets):
                    vector = k.pointer(weight + index * half, window.element).load(0, lanes)
                    for pixel, total in enumerate(each):
                        cell = pixel * window.stride + tap * window.dilation
                        uses.setdefault(cell, []).append((total, vector))
                weight.set(k.opaque(weight + args.weight_pitch))
            for cell, products in sorted(uses.items()):
                value = inputs(k.pointer(cells[cell], window.element), c, lanes, window.repeats)
                for total, vector in products:
                    total.add_product(value, vector)
                if k.target.registers < halves * at_once + len(sums) + len(uses):
                    k.settle([total for total, _ in products])
            k.settle(sums)

    def turned(total: Value, by: int) -> Value:
        return total.shuffle([i - i % n + (i + by) % n for i in range(lanes)])

    with k.loop(turns):
        with k.loop(1 if window.steps > 1 else args.steps) as step:
            for copy in range(window.steps):
                add_step(step + copy)
        for total in sums if n > 1 else ():
            total.set(turned(total, 1))
    for first, second in zip(*sets, strict=True) if halves > 1 else ():
        second.add(turned(first, turns))
    return sets[-1]


def inputs(cell: Pointer, c: Value, lanes: int, repeats: int) -> Value:
    """For the outputs from `c` on."""
    values = cell.load(c >> (repeats.bit_length() - 1), lanes // repeats)
    if repeats == 1:
        return values
    return (
        values.spread(lanes)
        if repeats == lanes
        else values.shuffle([i // repeats for i in range(lanes)])
    )


def ending(k: Kernel, window: Window, channel: Value, c: Value) -> Callable[[Value, Value], None]:
    """The function that puts away sums of the channels from `c` on, given their pixel's place."""
    element, epilogue = window.element, window.epilogue
    start = k.opaque(c * (epilogue.result if epilogue else element).size)
    if not epilogue:
        return lambda sums, place: k.pointer(start + place, element).store(0, sums)
    end = Finisher(k, epilogue).channels(channel + c, k.target.lanes(element))
    return lambda sums, place: end(sums, start + place)
