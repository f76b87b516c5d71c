"""A patch: the input of one tile with its halo, copied into scratch memory.

Whatever the source's type and strides, a patch has the type of the sums, channels last, and zeros
for padding. So the kernels that read it know one layout, and no pass over a whole tensor is made.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array, Element
from halotile._core.machine import Target
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._cpu.values import transpose
from halotile._ops.conv.cpu.frame import Frame
from halotile._ops.conv.problem import Axis, ConvProblem, Strides

SLACK = 64  # bytes after a patch that its last whole vector may overwrite


class Cells(NamedTuple):
    """The cells first, first + step, … of one axis. Those outside the image are zeros."""

    first: Int
    step: Int
    length: Int

    def inside(self, size: Value) -> tuple[Value, Value]:
        """The first of these cells that lies in an image of that size, and the end of them."""
        limits = (size.k.constant(0), size)
        first, end = (((n - self.first + self.step - 1).max(0) // self.step) for n in limits)
        return first.min(self.length), end.min(self.length)


class PatchAxis(NamedTuple):
    """One axis of a patch: `runs` runs of cells.

    It is one run from the first cell to the last, or else one run per tap, with one cell per
    output. The second form bounds the patch when a stride or a dilation leaves gaps.
    """

    before: int  # of the image: padding, stride and dilation
    stride: int
    dilation: int
    runs: int
    step: int  # between the cells of a run, in the image
    per_output: int  # cells of a run
    halo: int

    @staticmethod
    def of(axis: Axis, tile: int) -> "PatchAxis":
        gapped = axis.taps * tile < axis.span(tile)
        form = (axis.taps, axis.stride, 1, 0) if gapped else (1, 1, axis.stride, axis.window - 1)
        return PatchAxis(axis.before, axis.stride, axis.dilation, *form)

    def length(self, outputs: int) -> int:
        return (outputs - 1) * self.per_output + 1 + self.halo


class Patch(NamedTuple):
    """The patch of one image of a tile. Pitches are in bytes."""

    y: PatchAxis
    x: PatchAxis
    pixel: int
    row: int
    run: int
    size: int

    @staticmethod
    def of(p: ConvProblem, rows: int, columns: int, pixel: int) -> "Patch":
        y, x = PatchAxis.of(p.y, rows), PatchAxis.of(p.x, columns)
        row = x.length(columns) * pixel
        run = y.length(rows) * row
        return Patch(y, x, pixel, row, run, y.runs * x.runs * run)

    def output_steps(self) -> tuple[int, int]:
        """From one output's window to the next, down and across."""
        return self.y.per_output * self.row, self.x.per_output * self.pixel

    @property
    def tap_step(self) -> int:
        """Along a row."""
        return self.run if self.x.runs > 1 else self.x.dilation * self.pixel

    def tap_offsets(self, p: ConvProblem, joined: int) -> Array:
        """From a window's first cell to each tap, of which so many in a row count as one."""
        down = self.x.runs * self.run if self.y.runs > 1 else self.y.dilation * self.row
        across = np.arange(0, p.x.taps, joined, dtype=np.int64) * self.tap_step
        return (np.arange(p.y.taps)[:, None] * down + across).ravel()


def readable_in_place(p: ConvProblem) -> bool:
    return p.input_type == p.sum_type and p.input_strides.channel == p.sum_type.size


def runs(
    k: Kernel, patch: Patch, top: Value, rows: Value, left: Value, columns: Value
) -> Iterator[tuple[Value, Cells, Cells]]:
    """The offset and cells of each run of the outputs' patch, which is one of the job's numbers."""

    def cells(axis: PatchAxis, run: Value, start: Value, outputs: Value) -> Cells:
        first = start * axis.stride + run * axis.dilation - axis.before
        return Cells(first, axis.step, (outputs - 1) * axis.per_output + 1 + axis.halo)

    with k.loop(patch.y.runs) as i, k.loop(patch.x.runs) as j:
        offset = (i * patch.x.runs + j) * patch.run
        yield offset, cells(patch.y, i, top, rows), cells(patch.x, j, left, columns)


def stage_tile(
    k: Kernel, patch: Patch, origin: Pointer, to: Pointer, area: Sequence[Value], channels: Value
) -> None:
    for offset, y, x in runs(k, patch, *area):
        stage(k, origin, to.plus_bytes(offset), y, x, channels, patch.pixel, patch.row)


def stage(
    k: Kernel, origin: Pointer, to: Pointer, y: Cells, x: Cells, channels: Int, pixel: Int, row: Int
) -> None:
    """Load cells of the image whose first pixel, at the first channel wanted, is at `origin`."""
    k.call_address(k.numbers(Frame).load_patch, k.call, origin, to, *y, *x, channels, pixel, row)


class _Loader(NamedTuple):
    source: Element
    sums: Element
    contiguous: str  # "channels", "pixels" or "neither"


def loader(source: Element, sums: Element, strides: Strides, step: int, target: Target) -> int:
    """The address of the routine for a source whose columns are read `step` apart."""
    along = "pixels" if strides.pixel * step == source.size else "neither"
    spec = _Loader(source, sums, "channels" if strides.channel == source.size else along)
    return compiled(load_patch, spec, target)


def load_patch(
    k: Kernel,
    spec: _Loader,
    call: Value,
    origin: Value,
    to: Value,
    top: Value,
    row_step: Value,
    rows: Value,
    left: Value,
    column_step: Value,
    columns: Value,
    channels: Value,
    pixel: Value,
    row: Value,
) -> None:
    """It stores whole vectors in rising order: each may spill into cells that are written later."""
    frame, lanes = k.numbers(Frame), k.target.lanes(spec.sums)
    copy = {"channels": _copy_runs, "pixels": _copy_transposed, "neither": _copy_cells}

    def clear(line: Pointer, first: Int, end: Value) -> None:
        with k.loop(first * pixel, end * pixel, k.target.vector_bytes) as at:
            line.plus_bytes(at).store(0, k.constant(0, spec.sums, lanes))

    first, end = Cells(left, column_step, columns).inside(frame.width)
    with k.loop(rows) as i:
        y, line = top + i * row_step, k.pointer(to + i * row, spec.sums)
        inside = (y >= 0) & (y < frame.height)
        clear(line, 0, inside.select(first, columns))
        with k.when(inside):
            offset = y * frame.source.row + (left + first * column_step) * frame.source.pixel
            source = _Row(k.pointer(origin + offset, spec.source), column_step * frame.source.pixel)
            target = _Row(line.plus_bytes(first * pixel), pixel)
            copy[spec.contiguous](k, source, target, end - first, channels)
            clear(line, end, columns)


class _Row(NamedTuple):
    start: Pointer
    pitch: Value

    def pixel(self, index: Int) -> Pointer:
        return self.start.plus_bytes(index * self.pitch)


def _each_pixel(k: Kernel, source: _Row, to: _Row, pixels: Value) -> Iterator[tuple[Pointer, ...]]:
    with k.loop(pixels) as i:
        yield source.pixel(i), to.pixel(i)


def _copy_runs(k: Kernel, source: _Row, to: _Row, pixels: Value, channels: Value) -> None:
    lanes, size = k.target.lanes(to.start.element), to.start.element.size
    tight = source.pitch.equals(channels * source.start.element.size) & to.pitch.equals(
        channels * size
    )
    for cell, place in _each_pixel(k, source, to, tight.select(1, pixels)):
        for c, count in k.strips(tight.select(pixels * channels, channels), lanes):
            place.store(c, cell.load(c, lanes, count).to(place.element))


def _copy_cells(k: Kernel, source: _Row, to: _Row, pixels: Value, channels: Value) -> None:
    stride = k.numbers(Frame).source.channel
    element = to.start.element
    lanes = k.target.lanes(element)
    for cell, place in _each_pixel(k, source, to, pixels):
        place.store((channels - 1) & -lanes, k.constant(0, element, lanes))  # no stale lanes
        with k.loop(channels) as c:
            place[c] = cell.plus_bytes(c * stride)[0].to(element)


def _copy_transposed(k: Kernel, source: _Row, to: _Row, pixels: Value, channels: Value) -> None:
    stride = k.numbers(Frame).source.channel
    element = to.start.element
    lanes = k.target.lanes(element)
    with k.loop(0, channels, lanes) as c:
        for i, count in k.strips(pixels, lanes):
            plane, left, planes = source.start.plus_bytes(c * stride), k.opaque(channels - c), []
            for n in range(lanes):
                planes.append(plane.load(i, lanes, count).to(element))
                plane = plane.plus_bytes((left > n + 1).select(stride, 0))  # the last one repeats
            for n, vector in enumerate(transpose(planes)):
                with k.when(k.index(lanes if count is None else count) > n):
                    to.pixel(i + n).store(c, vector)
