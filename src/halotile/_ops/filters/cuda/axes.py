"""An array of any rank, as the x, y and z of a stencil kernel and the axes outside its tiles."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from halotile._core.integers import ceil_div
from halotile._ops.filters.boundary import Span

OUTER_AXES = 4  # as stencil.cuh has: before, between and after three filtered axes


class Axis(NamedTuple):
    """A filtered axis of the array, or a run of neighbours that are not, taken as one."""

    members: tuple[int, ...]
    span: Span  # of one tap, if it is not filtered
    in_stride: int  # elements, in C order
    out_stride: int


UNUSED = Axis((), Span(1, 1, 0, 0, "constant"), 0, 0)


class Axes(NamedTuple):
    tiled: tuple[Axis, ...]  # x first
    outer: tuple[Axis, ...]

    @property
    def mask(self) -> tuple[int, ...]:
        return tuple(axis.span.taps for axis in self.tiled)

    @property
    def outputs(self) -> tuple[int, ...]:
        return tuple(axis.span.outputs for axis in self.tiled)

    @property
    def repeats(self) -> int:
        return math.prod(axis.span.size for axis in self.outer)

    def along_array(self, tile: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
        """A tile's extent along each axis of an array of this shape."""
        extents = [1] * len(shape)
        for axis, extent in zip(self.tiled, tile, strict=True):
            for member in reversed(axis.members):
                is_outermost = member == axis.members[0]
                extents[member] = extent if is_outermost else min(extent, max(shape[member], 1))
                extent = ceil_div(extent, extents[member])
        return tuple(extents)


def axes_of(shape: Sequence[int], spans: Mapping[int, Span], count: int | None) -> Axes:
    """The tiles take every axis in `spans`, and the innermost others until they have `count`.

    With None they take one other, which is where an image's channels or a signal's rows go.
    """
    outputs = [spans[a].outputs if a in spans else size for a, size in enumerate(shape)]
    everything = []
    runs = itertools.groupby(range(len(shape)), key=lambda a: a if a in spans else None)
    for filtered, run in runs:
        members = tuple(run)
        size = math.prod(shape[member] for member in members)
        if filtered is not None or size != 1:
            span = UNUSED.span._replace(size=size) if filtered is None else spans[filtered]
            strides = (math.prod(sizes[members[-1] + 1 :]) for sizes in (shape, outputs))
            everything.append(Axis(members, span, *strides))
    others = [axis for axis in reversed(everything) if axis.members[0] not in spans]
    if count is None:
        count = min(len(spans) + bool(others), 3)
    outer = others[count - len(spans) :]
    tiled = [axis for axis in reversed(everything) if axis not in outer]
    return Axes((*tiled, *[UNUSED] * (count - len(tiled))), tuple(outer))
