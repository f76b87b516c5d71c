"""The search for a tile's size: the candidates, and how long the threads would take with each."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from halotile._core.integers import ceil_div, even_part, round_up
from halotile._core.machine import Cpu
from halotile._cpu.pool import useful_threads
from halotile._ops.conv.cpu.multiply import Panels
from halotile._ops.conv.cpu.tiles import ConvTiling
from halotile._ops.conv.problem import ConvProblem

T = TypeVar("T")

_TASK_CYCLES = 500  # to claim a task, find its tile and call its routines
_LAG = 0.4  # of a task


def quickest(
    tilings: Iterable[T], cycles: Callable[[T], float], scratch: Callable[[T], int], room: int
) -> T:
    """Of those whose scratch memory fits in `room`. If none does, the one that needs least."""

    def rank(tiling: T) -> tuple[bool, float]:
        size = scratch(tiling)
        return (True, size) if size > room else (False, cycles(tiling))

    return min(tilings, key=rank)


def with_useful_threads(cpu: Cpu, seconds: float) -> Cpu:
    return cpu._replace(threads=useful_threads(seconds, cpu.threads))


def even_parts(size: int, most: int, cpu: Cpu) -> list[int]:
    """A few lengths of at most `most`, each of which cuts `size` about evenly."""
    size, most = max(size, 1), max(min(size, most), 1)
    fewest, lengths = ceil_div(size, most), set[int]()
    while not lengths or min(lengths) > max(1, most // 32):
        lengths |= {ceil_div(size, count) for count in (fewest, round_up(fewest, cpu.threads))}
        fewest += ceil_div(fewest, 2)
    return sorted(lengths, reverse=True)


def covered(size: int, most: int) -> int:
    """What register tiles of `most` and of `most - 1` compute to cover `size`."""
    return max(size, ceil_div(size, most) * (most - 1))


def channel_ranges(panels: Panels, cpu: Cpu) -> list[int]:
    """Numbers of output channels, in whole panels."""
    counts = even_parts(panels.number, panels.number, cpu)
    return [min(count * panels.width, panels.out_channels) for count in counts]


def shapes(p: ConvProblem, most: int, cpu: Cpu) -> Iterator[tuple[int, int, int]]:
    """Images, rows and columns of up to `most` pixels: whole images, whole rows, or neither."""
    height, width = max(p.y.outputs, 1), max(p.x.outputs, 1)
    if height * width <= most // 2:
        for images in even_parts(p.planes, most // (height * width), cpu):
            yield images, height, width
    if width <= most:
        for rows in even_parts(height, most // width, cpu):
            yield 1, rows, width
    if width > most // 8 or height == 1:
        rows = 1 if p.y.taps == 1 else even_part(height, 8)
        for columns in even_parts(width, most // rows, cpu):
            yield 1, rows, columns
    yield 1, 1, min(width, 8)  # whatever the kernel's size, this patch is small


def restart_cycles(p: ConvProblem, tiling: ConvTiling) -> float:
    """What a tile loses per channel in NCHW, where each short row is a new stream."""
    runs = tiling.images * (tiling.rows if tiling.columns < p.x.outputs else 1)
    return 40 * runs if p.layout == "NCHW" else 0


def busiest_cycles(p: ConvProblem, tiling: ConvTiling, tile_cycles: float, cpu: Cpu) -> float:
    """How long the busiest thread works."""
    sizes = (p.planes, p.y.outputs, p.x.outputs, p.out_channels)
    tasks = p.groups * math.prod(map(ceil_div, sizes, tiling))
    return (tile_cycles + _TASK_CYCLES) * busiest_tasks(tasks, _LAG, cpu)


def busiest_tasks(tasks: int, lag: float, cpu: Cpu) -> float:
    """The busiest thread's share. Threads never keep exact pace, so `lag` of a task is added."""
    return ceil_div(tasks, cpu.threads) + (lag if cpu.threads > 1 else 0)
