"""One axis, cut into tiles: the outputs that each makes, and the cells of chunks that it reads.

    chunks    |0 1 2 3|4 5 6 7|8 9|        3 taps, boundary "wrap"
    tile 0  9 |0 1 2 3|4                   three runs: of the last chunk, its own and the next
    tile 1           3|4 5 6 7|8

Ghost cells are left to the kernel wherever the tile's own boundary rule gives the right ones.
"""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import ceil_div
from halotile._ops.conv.problem import Axis
from halotile._ops.filters.boundary import OUTSIDE, Span


class Run(NamedTuple):
    """Neighbouring cells of one chunk."""

    chunk: int
    start: int
    stop: int | None  # None, like `size`, if that is unknown
    size: int | None  # of the whole chunk

    @property
    def share(self) -> float:
        return (self.stop - self.start) / self.size if self.stop is not None and self.size else 1


class Reach(NamedTuple):
    """What one tile reads along one axis, and the ghost cells that its kernel adds."""

    runs: tuple[Run, ...]  # never none, so that a chunk can tell the sizes that are unknown
    cells: int | None  # None, like `outputs`, if that is unknown
    outputs: int | None
    before: int = 0
    after: int = 0


class Cut(NamedTuple):
    tiles: Sequence[Reach]
    chunks: tuple[float, ...]  # of the result; a tile may make several


def untouched(chunks: tuple[float, ...]) -> Cut:
    """Along an axis such as the batch, a tile is a chunk."""
    sizes = [None if math.isnan(size) else int(size) for size in chunks]
    runs = (Run(chunk, 0, size, size) for chunk, size in enumerate(sizes))
    return Cut([Reach((run,), cells=run.size, outputs=run.size) for run in runs], chunks)


def gathered(chunks: tuple[int, ...], outputs: int) -> Cut:
    """One tile reads the whole axis, as a layer does its channels."""
    edges = _edges(chunks)
    return Cut([Reach(tuple(_runs(edges, 0, edges[-1])), edges[-1], outputs)], (outputs,))


def swept(chunks: tuple[int, ...], axis: Axis, span: Span | None = None) -> Cut:
    """Along an axis over which a window slides. `span` has the boundary rule, if there is one."""
    edges, wanted = _edges(chunks), _result_chunks(chunks, axis)
    # A tile thinner than its halo would be nearly all halo, and have a host of neighbours.
    least = max(1, axis.window // 2 // axis.stride)
    tiles = []
    for first, last in itertools.pairwise(_merged(_edges(wanted), least)):
        start, length = first * axis.stride - axis.before, max(0, axis.span(last - first))
        low = min(max(start, 0), axis.size)
        high = min(max(start + length, low), axis.size)
        before = min(max(-start, 0), length)
        after = length - before - (high - low)
        stretches = [(low, high)]
        if span and (before or after):
            head = span.cells(first, first + before)
            tail = span.cells(first + length - after, first + length)
            own = span._replace(size=high - low, before=before, after=after).ghosts()
            if not np.array_equal(np.where(own == OUTSIDE, own, own + low), np.r_[head, tail]):
                stretches = [*_stretches(head), (low, high), *_stretches(tail)]
                before = after = 0
        runs = tuple(run for stretch in stretches for run in _runs(edges, *stretch))
        tiles.append(Reach(runs, length - before - after, last - first, before, after))
    return Cut(tiles, wanted)


def _edges(chunks: Sequence[int]) -> list[int]:
    return list(itertools.accumulate(map(int, chunks), initial=0))


def _result_chunks(chunks: tuple[int, ...], axis: Axis) -> tuple[int, ...]:
    """Those of the input if the size stays. Else an output goes where its window's middle lies."""
    if axis.outputs == axis.size and axis.stride == 1:
        return chunks
    offset = axis.before - (axis.window - 1) // 2
    inner = (
        ceil_div(edge + offset, axis.stride) for edge in _edges(chunks) if 0 < edge < axis.size
    )
    edges = [0, *sorted({edge for edge in inner if 0 < edge < axis.outputs}), axis.outputs]
    return tuple(high - low for low, high in itertools.pairwise(edges))


def _merged(edges: list[int], least: int) -> list[int]:
    """The first and last of `edges`, and those between that leave every part `least` long."""
    kept = [0]
    for edge in edges:
        if kept[-1] + least <= edge <= edges[-1] - least:
            kept.append(edge)
    return [*kept, edges[-1]]


def _stretches(cells: Array) -> list[tuple[int, int]]:
    """The start and stop of each sequence of cells that count upwards."""
    parts = np.split(cells, np.flatnonzero(np.diff(cells) != 1) + 1)
    return [(int(part[0]), int(part[-1]) + 1) for part in parts if len(part)]


def _runs(edges: list[int], start: int, stop: int) -> Iterator[Run]:
    if start == stop:
        yield Run(0, 0, 0, edges[1])
    while start < stop:
        chunk = bisect.bisect_right(edges, start) - 1
        low, high = edges[chunk], edges[chunk + 1]
        yield Run(chunk, start - low, min(stop, high) - low, high - low)
        start = high
