"""The routine that fills a patch, from a source of any type and with any strides."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import Element
from halotile._core.machine import Target
from halotile._cpu.compiler import compiled
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._cpu.values import transpose
from halotile._ops.conv.cpu.frame import Contiguous, Frame, contiguous_axis
from halotile._ops.conv.cpu.patches import Cells
from halotile._ops.conv.problem import Strides


class _Loader(NamedTuple):
    source: Element
    sums: Element
    contiguous: Contiguous
    step: int = 1  # 2 if every other one of contiguous pixels is wanted


def loader(source: Element, sums: Element, strides: Strides, step: int, target: Target) -> int:
    """The address of the routine for a source whose columns are read `step` apart."""
    spec = _Loader(source, sums, contiguous_axis(strides, source, step))
    if spec.contiguous == "neither" and strides.pixel * step == 2 * source.size:
        spec = _Loader(source, sums, "pixels", step=2)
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
    frame, lanes = k.params(Frame), k.target.lanes(spec.sums)
    transposed = functools.partial(_copy_transposed, step=spec.step)
    copy: dict[str, Callable[..., None]]
    copy = {"channels": _copy_runs, "pixels": transposed, "neither": _copy_cells}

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
    tight = source.pitch.equals(channels * source.start.element.size)
    tight &= to.pitch.equals(channels * size)  # then the whole row is one run
    for cell, place in _each_pixel(k, source, to, tight.select(1, pixels)):
        for c, count in k.strips(tight.select(pixels * channels, channels), lanes):
            place.store(c, cell.load(c, lanes, count).to(place.element))


def _copy_cells(k: Kernel, source: _Row, to: _Row, pixels: Value, channels: Value) -> None:
    stride = k.params(Frame).source.channel
    element = to.start.element
    lanes = k.target.lanes(element)
    for cell, place in _each_pixel(k, source, to, pixels):
        place.store((channels - 1) & -lanes, k.constant(0, element, lanes))  # no stale lanes
        with k.loop(channels) as c:
            place[c] = cell.plus_bytes(c * stride)[0].to(element)


def _copy_transposed(
    k: Kernel, source: _Row, to: _Row, pixels: Value, channels: Value, step: int
) -> None:
    stride = k.params(Frame).source.channel
    element = to.start.element
    lanes = k.target.lanes(element)
    with k.loop(0, channels, lanes) as c:
        # The next channels are fetched meanwhile. Their runs are too short for the CPU to follow.
        ahead = (c + lanes < channels).select(lanes * stride, 0)
        for i, count in k.strips(pixels, lanes):
            plane = source.start.plus_bytes(c * stride) + i * step
            left, planes = k.opaque(channels - c), []
            for n in range(lanes):
                planes.append(_every(step, plane, lanes, count).to(element))
                for line in range(0, step * lanes * plane.element.size, CACHE_LINE):
                    plane.plus_bytes(ahead + line).prefetch(level=2)
                plane = plane.plus_bytes((left > n + 1).select(stride, 0))  # the last one repeats
            for n, vector in enumerate(transpose(planes)):
                with k.when(k.index(lanes if count is None else count) > n):
                    to.pixel(i + n).store(c, vector)


def _every(step: int, first: Pointer, lanes: int, count: Value | None) -> Value:
    """Elements that are 1 or 2 apart. Nothing beyond the last one is read."""
    if step == 1:
        return first.load(0, lanes, count)
    low = first.load(0, lanes, None if count is None else 2 * count - 1)
    high = first.load(lanes - 1, lanes, None if count is None else 2 * count - lanes)
    return low.shuffle([2 * n + (2 * n >= lanes) for n in range(lanes)], high)
