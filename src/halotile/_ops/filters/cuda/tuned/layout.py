"""An array of any rank as a tuned kernel sees it: planes of rows of interleaved channels."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from halotile._core.elements import Element
from halotile._core.integers import ceil_div, round_up
from halotile._core.plan import Unsuitable
from halotile._cuda.views import View
from halotile._ops.filters.boundary import Span
from halotile._ops.filters.problem import Problem

MOST_CHANNELS = 4  # more than so many are an axis of their own
VECTOR_BYTES = 16
_BATCH_AXES = 2  # as filter.cuh has
_MOST_STEP = 3 << 29  # with a row's length, it is under 2³¹
_LONGEST = 1 << 29  # cells along an axis, so that twice an index with its halo fits in 32 bits


class Line(NamedTuple):
    """A filtered axis of the array, or a run of neighbours that are not, taken as one."""

    members: tuple[int, ...]
    span: Span  # of one tap, if it is not filtered
    factor: int | None = None  # its place among the problem's filtered axes

    def stride_in(self, view: View) -> int | None:
        """In elements. None if its members cannot be stepped through as one."""
        axes = [(view.shape[a], view.element_strides[a]) for a in self.members if view.shape[a] > 1]
        if any(outer != size * inner for (_, outer), (size, inner) in itertools.pairwise(axes)):
            return None
        return axes[-1][1] if axes else 0


def _unfiltered(members: tuple[int, ...] = (), size: int = 1) -> Line:
    return Line(members, Span(size, 1, 0, 0, "nearest"))


class Layout(NamedTuple):
    pixel: Line  # the channels
    x: Line
    y: Line
    z: Line
    batch: tuple[Line, ...]  # the inner first
    cell_bytes: int
    converts: bool  # the input passes through registers on its way to shared memory
    aligned: bool  # rows are whole vectors, and start on one

    @property
    def channels(self) -> int:
        return self.pixel.span.size

    @property
    def vector(self) -> int:
        """The cells that one instruction can move."""
        return VECTOR_BYTES // self.cell_bytes

    @property
    def taps(self) -> tuple[int, int, int]:
        return self.x.span.taps, self.y.span.taps, self.z.span.taps

    @property
    def outputs(self) -> tuple[int, int, int]:
        """In cells along x, y and z."""
        return self.x.span.outputs * self.channels, self.y.span.outputs, self.z.span.outputs

    @property
    def items(self) -> int:
        return math.prod(line.span.size for line in self.batch)

    @property
    def skew(self) -> int:
        """The pixels by which a tile starts before its first window, so as to start a vector."""
        pixels = self.vector // math.gcd(self.vector, self.channels)
        return -self.x.span.before % pixels if self.aligned else 0

    def reach(self, taps: int) -> int:
        """The cells, in whole vectors, that a tile's row has beyond its outputs."""
        return round_up((self.skew + taps - 1) * self.channels, self.vector)

    def odd_pitch(self, cells: int) -> int:
        return (ceil_div(cells, self.vector) | 1) * self.vector

    def tiles(self, tile: Sequence[int]) -> tuple[int, ...]:
        return tuple(map(ceil_div, self.outputs, tile))

    def filled(self, width: int, height: int) -> float:
        """The share of the cells of such tiles that are outputs."""
        x, y, _ = self.outputs
        return x * y / (round_up(x, width) * round_up(y, height))

    def can_address(self, view: View) -> bool:
        """Whether a kernel can work on `view` where it lies."""
        pixel, x, y, *others = (line.stride_in(view) for line in self.lines)
        if view.on_host or y is None or None in others or not self.can_step(y, view.itemsize):
            return False
        pairs = (self.pixel, pixel, 1), (self.x, x, self.channels)
        return all(
            found == wanted or all(view.shape[a] == 1 for a in line.members)
            for line, found, wanted in pairs
        )

    def can_step(self, stride: int, itemsize: int) -> bool:
        """Whether 32 bits hold the bytes from row to row, and in 3-D the cells across a plane."""
        rows = self.y.span.padded if self.z.factor is not None else 1
        return abs(stride) * max(itemsize, rows) < _MOST_STEP

    def is_aligned(self, view: View) -> bool:
        strides = (line.stride_in(view) or 0 for line in self.lines[2:])
        starts_vector = view.alignment % (self.vector * view.itemsize) == 0
        return starts_vector and all(stride % self.vector == 0 for stride in strides)

    @property
    def lines(self) -> tuple[Line, ...]:
        return self.pixel, self.x, self.y, self.z, *self.batch

    def along_array(self, tile: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
        """A tile's extent along each axis of an array of this shape."""
        extents = [1] * len(shape)
        sizes = self.channels, ceil_div(tile[0], self.channels), *tile[1:]
        for line, extent in zip(self.lines, sizes, strict=False):
            for member in reversed(line.members):
                extents[member] = min(extent, max(shape[member], 1))
                extent = ceil_div(extent, extents[member])
        return tuple(extents)


def cell_bytes(problem: Problem) -> int:
    """Of a sum, or a cell in shared memory. To omit NaN, it also holds the weight in use."""
    return problem.sums.size * (1 + problem.omit_nan)


def between_passes(problem: Problem) -> Element:
    return Element("Cell", "float", cell_bytes(problem)) if problem.omit_nan else problem.sums


def wide_axes(problem: Problem) -> list[int]:
    """The places among `problem.axes` of those with several taps, or else of the last."""
    return [i for i, taps in enumerate(problem.taps) if taps > 1] or [len(problem.axes) - 1]


def layout_of(problem: Problem, interleaves: bool = True) -> Layout:
    """For arrays in C order that start on a vector. Unless it `interleaves`, x is not filtered."""
    if 0 in problem.shape:
        raise Unsuitable("x is empty")
    lines = list(_lines(problem))
    is_pixel = lines[0].factor is None and lines[0].span.size <= MOST_CHANNELS
    pixel = lines.pop(0) if is_pixel and interleaves else _unfiltered()
    x = lines.pop(0) if interleaves or lines[0].factor is None else _unfiltered()
    tiled = [line for line in lines if line.factor is not None] or lines[:1]
    batch = [line for line in lines if line not in tiled]
    if len(tiled) > 2 or len(batch) > _BATCH_AXES:
        raise Unsuitable(
            f"it takes three filtered axes only with at most {MOST_CHANNELS} channels after them, "
            f"and at most {_BATCH_AXES} other runs of axes that are not filtered"
        )
    y, z = (*tiled, _unfiltered(), _unfiltered())[:2]
    batch += [_unfiltered()] * (_BATCH_AXES - len(batch))
    channels = pixel.span.size
    longest = max(x.span.padded * channels, y.span.padded, z.span.padded)
    sizes = list(map(max, problem.shape, problem.out_shape))
    row_stride = math.prod(sizes[y.members[-1] + 1 :]) if y.members else 0
    vector = VECTOR_BYTES // cell_bytes(problem)
    is_whole = all(n * channels % vector == 0 for n in (x.span.size, x.span.outputs))
    fits = vector * max(problem.x.size, problem.out.size) <= VECTOR_BYTES
    converts = problem.x.native != between_passes(problem)
    layout = Layout(pixel, x, y, z, tuple(batch), cell_bytes(problem), converts, is_whole and fits)
    if longest >= _LONGEST or not layout.can_step(
        row_stride, max(problem.x.size, problem.out.size)
    ):
        raise Unsuitable(
            "its axes, its rows and its planes must be short enough for 32-bit indices"
        )
    return layout


def _lines(problem: Problem) -> Iterable[Line]:
    """The innermost first."""
    factors = {problem.axes[i]: i for i in wide_axes(problem)}
    for factor, run in itertools.groupby(reversed(range(len(problem.shape))), factors.get):
        members = tuple(run)[::-1]
        if factor is not None:
            yield Line(members, problem.spans[factor], factor)
        elif (size := math.prod(problem.shape[member] for member in members)) > 1:
            yield _unfiltered(members, size)
