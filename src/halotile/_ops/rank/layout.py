"""How an array of any rank is seen as a stack of slabs, on every device.

A kernel moves along z. A slab is all that lies at one z: lines along y, each of which holds
columns × channels. A 2-D image has no y, so its slabs are single rows.
"""

import math
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import ceil_div
from halotile._ops.filters.boundary import Span
from halotile._ops.rank.problem import RankProblem

_MANY_CHANNELS = 32  # so many make a line of their own
_SHORT_LINE = 12  # elements: a line with fewer leaves most lanes idle

Three = tuple[int, int, int]  # along z, y and x


class Layout(NamedTuple):
    """The axes of the array that have each role. Only unfiltered neighbours share one."""

    batch: tuple[int, ...]
    z: tuple[int, ...]
    y: tuple[int, ...]
    x: tuple[int, ...]
    c: tuple[int, ...]
    spans: tuple[Span, Span, Span]
    channels: int
    images: int  # in the batch

    @property
    def roles(self) -> tuple[tuple[int, ...], ...]:
        return self.z, self.y, self.x

    @property
    def order(self) -> tuple[int, ...]:
        return *self.batch, *self.z, *self.y, *self.x, *self.c

    @property
    def sizes(self) -> Three:
        """An empty axis counts as one cell."""
        z, y, x = (max(span.size, 1) for span in self.spans)
        return z, y, x

    @property
    def halos(self) -> Three:
        z, y, x = (span.taps - 1 for span in self.spans)
        return z, y, x

    def counts(self, extents: Three) -> Three:
        """How many tiles of these extents lie along each axis."""
        z, y, x = map(ceil_div, self.sizes, extents)
        return z, y, x

    def tiles(self, extents: Three) -> int:
        return self.images * math.prod(self.counts(extents))

    def patch(self, extents: Three) -> Three:
        """The slabs, the lines and the elements in a line of a tile with its halo."""
        z, y, x = (n + halo for n, halo in zip(extents, self.halos, strict=True))
        return z, y, x * self.channels

    def along_axes(self, extents: Three, shape: tuple[int, ...]) -> tuple[int, ...]:
        """A tile's outputs along each axis of the array."""
        tile = [1] * len(shape)
        for axes, extent in zip((*self.roles, self.c), (*extents, self.channels), strict=True):
            for axis in reversed(axes):
                tile[axis] = max(1, min(extent, shape[axis]))
                extent = ceil_div(extent, tile[axis])
        return tuple(tile)


def layout_of(problem: RankProblem) -> Layout:
    shape, every = problem.shape, range(len(problem.shape))
    spans = {axis: span for axis, span in problem.span_of.items() if span.taps > 1}
    *outer, last = list(spans) or [every[-1]]
    columns, c = tuple(every[last : last + 1]), tuple(every[last + 1 :])
    channels, longest = math.prod(shape[last + 1 :]), max(every, key=lambda a: (shape[a], a))
    line, others = shape[last] * channels, [axis for axis in spans if axis != longest]
    if line < _SHORT_LINE and shape[longest] > 8 * line and len(others) < 3:
        outer, columns, c = others, (longest,), ()
    elif channels >= _MANY_CHANNELS:
        outer, columns, c = ([*outer, last], c, ()) if len(spans) < 3 else (outer, columns, ())
    batch = [axis for axis in every if axis not in (*outer, *columns, *c)]
    if batch and not outer:  # unfiltered rows let one tile take many short ones
        outer = [max(batch, key=lambda a: (shape[a], a))]
        batch.remove(outer[0])

    def size(axes: tuple[int, ...]) -> int:
        return math.prod(shape[axis] for axis in axes)

    def span(axes: tuple[int, ...]) -> Span:
        if not axes or axes[0] not in spans:
            return Span(size(axes), 1, 0, 0, "nearest")
        is_plain = problem.is_extreme and problem.footprint is None
        return _shortened(spans[axes[0]]) if is_plain else spans[axes[0]]

    z, y, rest = tuple(outer[:1]), tuple(outer[1:]), tuple(batch)
    along = span(z), span(y), span(columns)
    return Layout(rest, z, y, columns, c, along, max(size(c), 1), size(rest))


def _shortened(span: Span) -> Span:
    """A box that reaches further than the axis is long meets no new value, under any boundary."""
    before, after = (min(reach, max(span.size, 1)) for reach in (span.before, span.after))
    return span._replace(taps=before + 1 + after, before=before, after=after)


def window_of(problem: RankProblem, layout: Layout) -> Array:
    """The footprint, with its axes as z, y and x."""
    taps = [span.taps for span in layout.spans]
    if problem.footprint is None:
        return np.broadcast_to(True, taps)
    places = [layout.order.index(axis) for axis in problem.axes]
    return problem.window.transpose(np.argsort(places)).reshape(taps)


def cells_of(problem: RankProblem, layout: Layout) -> tuple[Three, ...]:
    return tuple((z, y, x) for z, y, x in np.argwhere(window_of(problem, layout)).tolist())
