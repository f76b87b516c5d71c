"""The register tile of 3×3 depthwise layers: a few rows of one vector of channels.

It slides along the rows with all nine weights in registers. Each column of cells is loaded once,
and is added to the sums of every window that it lies in.
"""

import itertools

from halotile._core.elements import int64
from halotile._core.machine import Target
from halotile._cpu.language import Kernel, Pointer, Value, Variable
from halotile._cpu.records import received
from halotile._ops.conv.cpu.strips import Strips, Window, ending, inputs
from halotile._ops.conv.problem import ConvProblem

BAND = 4  # rows
_TAPS = 3


def suits(p: ConvProblem, target: Target) -> bool:
    is_plain = all((axis.taps, axis.dilation) == (_TAPS, 1) for axis in (p.y, p.x))
    is_flat = p.in_channels == p.z.taps == 1
    return is_plain and is_flat and p.y.stride == p.x.stride <= 2 and target.registers >= 32


def convolve_bands(k: Kernel, window: Window, call: Value, words: Value) -> None:
    args = received(k, Strips, words, table=int64, offsets=int64, weights=window.element)
    lanes = k.target.lanes(window.element)
    # Bands of two heights cover most tiles with no row to spare.
    split = (args.rows - (args.rows + BAND - 1) // BAND * (BAND - 1)).max(0) * BAND
    for rows, first, end in ((BAND, 0, split), (BAND - 1, split, args.rows)):
        with (
            k.loop(first, end, rows) as top,
            k.loop(0, args.columns, args.run) as left,
            k.loop(0, args.channels, lanes) as start,
        ):
            c = start.min(args.channels - lanes).max(0)  # a ragged end repeats some channels
            _slide(k, window, args, top, rows, left, c)


def _slide(
    k: Kernel, window: Window, args: Strips, top: Value, rows: int, left: Value, c: Value
) -> None:
    element, stride, lanes = window.element, window.stride, k.target.lanes(window.element)
    weights = [
        args.weights.plus_bytes(tap * args.weight_pitch).load(c, lanes) for tap in range(_TAPS**2)
    ]
    column = k.variable(args.table.plus_bytes(top * args.down + left * args.across).address)
    table_row = args.offsets[1]

    def add_column(windows: dict[int, list[Variable]]) -> None:
        """`windows` has the sums that take this column, by its tap along their rows."""
        entry: Pointer = k.pointer(column, int64)
        for i in range((rows - 1) * stride + _TAPS):
            value = inputs(k.pointer(entry[0], element), c, lanes, window.repeats)
            entry = k.pointer(k.opaque(entry.address + table_row), int64)
            for row in (row for row in range(rows) if 0 <= i - row * stride < _TAPS):
                for across, sums in windows.items():
                    tap = (i - row * stride) * _TAPS + across
                    if tap:
                        sums[row].add_product(value, weights[tap])
                    else:
                        sums[row].set(value * weights[tap])
        column.add(int64.size)

    # The sums of this output's column, and of those after it that share cells with it.
    sets = [k.accumulators(rows, element, lanes) for _ in range((_TAPS - 1) // stride + 1)]

    def add_columns(first: int, end: int) -> None:
        for tap in range(first, end):
            add_column({tap - n * stride: s for n, s in enumerate(sets) if tap >= n * stride})

    put_away = ending(k, window, args.channel, c)
    # A surplus row goes where the last one then overwrites it.
    places = [args.to + (top + row).min(args.rows - 1) * args.row for row in range(rows)]
    add_columns(0, _TAPS - stride)
    with k.loop(left, args.columns.min(left + args.run)) as x:
        add_columns(_TAPS - stride, _TAPS)
        for total, place in reversed(list(zip(sets[0], places, strict=True))):
            put_away(total, place + x * args.pixel)
        for sums, later in itertools.pairwise(sets):
            for total, value in zip(sums, later, strict=True):
                total.set(value)
