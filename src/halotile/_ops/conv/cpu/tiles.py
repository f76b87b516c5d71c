"""The result, cut into boxes of images × rows × columns × channels: one box per task."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from halotile._core.machine import Cpu
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._cpu.pool import SECONDS_PER_THREAD
from halotile._ops.conv.cpu import endings
from halotile._ops.conv.cpu.frame import Frame, ceil_div, round_up
from halotile._ops.conv.problem import ConvProblem, Strides


class Tiling(NamedTuple):
    """The size of a box. Those at the far edges are smaller."""

    images: int
    rows: int
    columns: int
    channels: int

    @property
    def pixels(self) -> int:
        return self.images * self.rows * self.columns


class _Cut(NamedTuple):
    size: int
    part: int
    parts: int
    tasks_apart: int  # from one part to the next


class Grid(NamedTuple):
    images: _Cut
    rows: _Cut
    columns: _Cut
    groups: _Cut
    channels: _Cut

    @staticmethod
    def of(p: ConvProblem, tiling: Tiling, groups: int, channels: int) -> "Grid":
        sizes = (p.batch, p.y.outputs, p.x.outputs, groups, channels)
        parts = (*tiling[:3], 1, tiling.channels)
        # A thread takes neighbouring tasks, which should share the larger operand's part.
        order = (2, 1, 0, 4, 3) if p.outputs * p.taps > p.pixels else (4, 3, 2, 1, 0)
        cuts, apart = {}, 1
        for axis in order:
            cuts[axis] = _Cut(sizes[axis], parts[axis], ceil_div(sizes[axis], parts[axis]), apart)
            apart *= cuts[axis].parts
        return Grid(*(cuts[axis] for axis in range(5)))

    @property
    def tasks(self) -> int:
        return math.prod(cut.parts for cut in self)


class Box(NamedTuple):
    image: Value
    images: Value
    top: Value
    rows: Value
    left: Value
    columns: Value
    group: Value
    channel: Value  # in its group
    channels: Value

    @property
    def area(self) -> tuple[Value, Value, Value, Value]:
        return self.top, self.rows, self.left, self.columns

    def offset(self, strides: Strides, image: Int, row: Int) -> Value:
        """Of the first pixel in one row of the box."""
        start = (self.image + image) * strides.image + (self.top + row) * strides.row
        return start + self.left * strides.pixel


def box_of_task(k: Kernel, grid: Grid) -> Box:
    """`grid` is one of the job's numbers."""

    def piece(cut: _Cut) -> tuple[Value, Value]:
        first = k.task // cut.tasks_apart % cut.parts * cut.part
        return first, (cut.size - first).min(cut.part)

    area = (*piece(grid.images), *piece(grid.rows), *piece(grid.columns))
    return Box(*area, piece(grid.groups)[0], *piece(grid.channels))


def store_box(
    k: Kernel, box: Box, sums: Pointer, pitch: Int, channel: Value, channels: Value
) -> None:
    """End the sums of a box's pixels, which follow one another `pitch` bytes apart."""
    result = k.numbers(Frame).result
    joined = result.row.equals(box.columns * result.pixel).select(box.rows, 1)  # rows in one run
    with k.loop(box.images) as n, k.loop(0, box.rows, joined) as y:
        row = sums.plus_bytes((n * box.rows + y) * box.columns * pitch)
        offset = box.offset(result, n, y) + channel * result.channel
        endings.store(k, row, pitch, offset, result.pixel, joined * box.columns, channel, channels)


def useful(cpu: Cpu, seconds: float) -> Cpu:
    """With only the threads that the pool will give to so much work."""
    return cpu._replace(threads=max(1, min(cpu.threads, int(seconds / SECONDS_PER_THREAD))))


def even_parts(size: int, most: int, cpu: Cpu) -> list[int]:
    """A few lengths of at most `most`, each of which cuts `size` about evenly."""
    fewest, lengths = ceil_div(max(size, 1), max(most, 1)), set[int]()
    while not lengths or min(lengths) > max(1, most // 32):
        counts = (fewest, round_up(fewest, cpu.threads))
        lengths |= {ceil_div(max(size, 1), count) for count in counts}
        fewest += ceil_div(fewest, 2)
    return sorted(lengths, reverse=True)


def shapes(p: ConvProblem, most: int, cpu: Cpu) -> Iterator[tuple[int, int, int]]:
    """Images, rows and columns of up to `most` pixels: whole images, whole rows, or neither."""
    height, width = max(p.y.outputs, 1), max(p.x.outputs, 1)
    if height * width <= most // 2:
        for images in even_parts(p.batch, min(p.batch, most // (height * width)), cpu):
            yield images, height, width
    if width <= most:
        for rows in even_parts(height, min(height, most // width), cpu):
            yield 1, rows, width
    if width > most // 8 or height == 1:
        rows = 1 if p.y.taps == 1 else ceil_div(height, ceil_div(height, 8))
        for columns in even_parts(width, min(width, most // rows), cpu):
            yield 1, rows, columns
    yield 1, 1, min(width, 8)  # whatever the kernel's size, this patch is small


def restarts(p: ConvProblem, tiling: Tiling) -> float:
    """Cycles per channel that a box loses in NCHW, where each short row is a new stream."""
    runs = tiling.images * (tiling.rows if tiling.columns < p.x.outputs else 1)
    return 40 * runs if p.layout == "NCHW" else 0


def span(p: ConvProblem, tiling: Tiling, task: float, cpu: Cpu) -> float:
    """How long the busiest thread works, if a whole box takes `task`."""
    sizes = (p.batch, p.y.outputs, p.x.outputs, p.outputs)
    tasks = p.groups * math.prod(map(ceil_div, sizes, tiling))
    return task * busiest(tasks, 0.4, cpu)


def busiest(tasks: int, lag: float, cpu: Cpu) -> float:
    """Its tasks. Threads never keep exact pace, so `lag` of one more is waited for."""
    return ceil_div(tasks, cpu.threads) + (lag if cpu.threads > 1 else 0)
