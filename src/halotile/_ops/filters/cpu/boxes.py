"""Sums of windows, in far fewer additions than a window has cells and with no subtraction.

A running sum subtracts the cell that leaves the window, so a NaN or a rounding error stays in it to
the end of the row. Here each output is a sum of partial sums, all of cells in its own window.
The cells are scaled by a power of two as they are read, so that no sum of finite cells overflows.
"""

from halotile._core.elements import Element, int64
from halotile._cpu.language import Kernel, Value
from halotile._ops.filters.cpu.passes import ONE_ROW_STRIPS, Rows
from halotile._ops.filters.cpu.records import TAPS

RADIX = 6  # a level costs a store and a load besides its taps, so smaller ones save nothing
LEAST_TAPS = 2 * RADIX  # a narrower box is quicker tap by tap
MOST_LEVELS = 8  # RADIX ** 7 is more than the widest box


def scale_of(taps: int, sums: Element) -> float:
    return 2.0 ** -(taps - 1).bit_length() if sums.kind == "float" else 1


def group_of(taps: int) -> int:
    """How many rows share their partial sums. Each output reads 1 + taps / group rows."""
    return min(taps, 4 * round(taps**0.5))


def levels_of(taps: int) -> tuple[int, int]:
    """How many rows of partial sums `along_rows` builds, and the vectors it reads per output."""
    if taps < LEAST_TAPS:
        return 0, taps
    levels, reads = levels_of(taps // RADIX)
    return levels + 1, reads + RADIX + taps % RADIX


def down_columns(k: Kernel, sums: Element, address: Value) -> None:
    """Van Herk's way: the windows of a group all hold the last row of the first window.

    So each is a sum from that row upwards, plus a sum from the next row downwards.
    """
    io = Rows(k, sums, address)
    taps, scale = io.stage.rows, io.weights[TAPS]
    with k.loop(0, io.now.rows, io.stage.group) as first:
        rows = io.stage.group.min(io.now.rows - first)
        for start, vectors in io.strips((4, 1)):
            upper, lower = io.zeros(vectors), io.zeros(vectors)
            io.write(io.target(first) + start, lower)
            with k.loop(first + 1, first + rows) as row:
                io.add(lower, io.source(row + taps - 1) + start, scale)
                io.write(io.target(row) + start, lower)
            with k.loop(taps) as count:
                row = first + taps - 1 - count
                io.add(upper, io.source(row) + start, scale)
                with k.when(row < first + rows):
                    halves = zip(upper, io.read(io.target(row) + start, vectors), strict=True)
                    io.finish(row, start, [k.variable(a + b) for a, b in halves])


def along_rows(k: Kernel, sums: Element, address: Value) -> None:
    """Level n + 1 sums RADIX neighbours of level n. A window takes its width's digits from each."""
    io = Rows(k, sums, address)
    levels, one = io.stage.group, k.constant(1, sums)
    starts, steps, digits = (k.stack(int64, MOST_LEVELS) for _ in range(3))
    with k.loop(io.now.rows) as row:
        source, spare = k.variable(io.source(row).address), k.variable(io.now.spare)
        step, left = k.variable(io.now.channels), k.variable(io.stage.columns)
        with k.loop(levels + 1) as level:
            digit = level.equals(levels).select(left, left % RADIX)
            starts[level], steps[level], digits[level] = source, step, digit
            k.leave(level.equals(levels))
            # The next level begins after the cells that the digits so far have taken.
            cells = k.pointer(source, sums) + digit * step
            left.set(left // RADIX)
            width = io.now.width + (left - 1) * step * RADIX
            for start, vectors in io.strips(ONE_ROW_STRIPS, width):
                partial = io.zeros(vectors)
                for tap in range(RADIX):
                    scale = level.equals(0).select(io.weights[TAPS], one)
                    io.add(partial, cells + (start + step * tap), scale)
                io.write(k.pointer(spare, sums) + start, partial)
            source.set(spare)
            spare.add((width + io.lanes - 1) // io.lanes * io.lanes * sums.size)
            step.set(step * RADIX)
        for start, vectors in io.strips(ONE_ROW_STRIPS):
            total = io.zeros(vectors)
            with k.loop(levels + 1) as level, k.loop(digits[level]) as digit:
                cells = k.pointer(starts[level], sums) + (start + steps[level] * digit)
                io.add(total, cells, level.equals(0).select(io.weights[TAPS], one))
            io.finish(row, start, total)
