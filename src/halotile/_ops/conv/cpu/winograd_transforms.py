"""Winograd's three transforms as routines. Each does one tile, a vector of channels at a time.

A tile goes through a small buffer between its two axes, since no target has 36 registers.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from halotile._core.elements import Element, int64
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._ops.conv.cpu import folds, packing
from halotile._ops.conv.cpu.epilogue import Epilogue, Finisher
from halotile._ops.conv.cpu.toom_cook import Scheme
from halotile._ops.conv.problem import ConvProblem


class Transform(NamedTuple):
    element: Element
    y: Scheme
    x: Scheme
    epilogue: Epilogue | None = None

    @staticmethod
    def of(p: ConvProblem, m: int) -> "Transform":
        return Transform(p.sum_type, folds.scheme_for(p.y, m), folds.scheme_for(p.x, m))

    def plane_folds(self, p: ConvProblem) -> int:
        return folds.along(p.y, self.y) * folds.along(p.x, self.x)

    def all_folds(self, p: ConvProblem) -> int:
        return p.z.taps * self.plane_folds(p)

    @property
    def rows(self) -> int:
        """Of a tile's outputs."""
        return self.y.outputs

    @property
    def columns(self) -> int:
        return self.x.outputs

    @property
    def cells(self) -> tuple[int, int]:
        """Down and across a tile."""
        return self.y.cells, self.x.cells

    @property
    def points(self) -> int:
        return math.prod(self.cells)


def _vectors(k: Kernel, channels: Value, lanes: int) -> Iterator[Value]:
    """A ragged end repeats some channels, so there must be a whole vector of them."""
    with k.loop(0, channels, lanes) as start:
        yield start.min(channels - lanes)


def _each_line(k: Kernel, count: int, length: int) -> Iterator[Int]:
    """A tile of one row or column is written out, so that it stays in registers."""
    if 1 in (count, length):
        yield from range(count)
    else:
        with k.loop(count) as index:
            yield index


def _load(first: Pointer, step: Int, count: int) -> list[Value]:
    lanes = first.k.target.lanes(first.element)
    return [first.plus_bytes(n * step).load(0, lanes) for n in range(count)]


def _store(first: Pointer, step: Int, vectors: list[Value]) -> None:
    for n, vector in enumerate(vectors):
        first.plus_bytes(n * step).store(0, vector)


def transform_input(
    k: Kernel,
    spec: Transform,
    source: Value,
    row: Value,
    pixel: Value,
    channels: Value,
    planes: Value,
    plane: Value,
) -> None:
    """Bᵀ·cells·B: one value in the plane of each point."""
    lanes, (high, wide) = k.target.lanes(spec.element), spec.cells
    half, vector = k.stack(spec.element, spec.points * lanes), k.target.vector_bytes
    for c in _vectors(k, channels, lanes):
        for j in _each_line(k, wide, high):
            column = k.pointer(source + j * pixel, spec.element) + c
            for r in range(high):  # the next tile's; the CPU cannot follow so many streams itself
                column.plus_bytes(spec.x.advance * pixel + r * row).prefetch()
            cells = _load(column, row, high)
            _store(half + j * lanes, wide * vector, spec.y.of_cells(cells))
        for i in _each_line(k, high, wide):
            values = spec.x.of_cells(_load(half + i * wide * lanes, vector, wide))
            _store(k.pointer(planes + i * wide * plane, spec.element) + c, plane, values)


def transform_output(
    k: Kernel,
    spec: Transform,
    call: Value,
    planes: Value,
    plane: Value,
    channels: Value,
    to: Value,
    row: Value,
    pixel: Value,
    channel: Value,
    flag: Value,
) -> None:
    """Aᵀ·products·A. `to` is an offset in the result, or with no epilogue the address of a buffer.

    It sets the word at `flag` if any sum is not finite.
    """
    lanes, (high, wide) = k.target.lanes(spec.element), spec.cells
    half, vector = k.stack(spec.element, spec.rows * wide * lanes), k.target.vector_bytes
    probes = k.accumulators(spec.columns, spec.element, lanes)  # 0 · x is NaN unless x is finite
    for c in _vectors(k, channels, lanes):
        for j in _each_line(k, wide, high):
            cells = _load(k.pointer(planes + j * plane, spec.element) + c, wide * plane, high)
            _store(half + j * lanes, wide * vector, spec.y.to_outputs(cells))
        for i in _each_line(k, spec.rows, spec.columns):
            sums = spec.x.to_outputs(_load(half + i * wide * lanes, vector, wide))
            for probe, total in zip(probes, sums, strict=True):
                probe.add_product(total, 0)
            if spec.epilogue:
                finisher = Finisher(k, spec.epilogue)
                end = finisher.channels(channel + c, lanes)
                for column, total in enumerate(sums):
                    offset = to + i * row + column * pixel + c * spec.epilogue.result.size
                    finisher.prefetch(offset + spec.columns * pixel)
                    end(total, offset)
            else:
                _store(k.pointer(to + i * row, spec.element) + c, pixel, sums)
    with k.when(sum(probes[1:], probes[0].get()).is_nan().any()):
        k.pointer(flag, int64)[0] = 1


class FoldedAxis(NamedTuple):
    taps: int
    stride: int
    folds: int


class WeightParams(NamedTuple):
    packing: packing.Params
    planes: int  # taps along z
    y: FoldedAxis
    x: FoldedAxis


def transform_weights(k: Kernel, spec: Transform) -> None:
    """G·taps·Gᵀ for each fold of the taps, packed as [group][point][panel][fold][input][width]."""
    piece, lanes = packing.piece_of_task(k, spec.element), k.target.lanes(spec.element)
    params, (high, wide), width = k.params(WeightParams), spec.cells, piece.width
    depth = params.planes * params.y.folds * params.x.folds * piece.in_channels
    plane = piece.padded * depth
    panel = piece.group * spec.points * plane + piece.channel * depth
    with k.loop(params.planes) as z, k.loop(params.y.folds) as fy, k.loop(params.x.folds) as fx:
        fold = (z * params.y.folds + fy) * params.x.folds + fx
        block = piece.packed + (panel + (fold * piece.in_channels + piece.first) * width)
        rows, columns = _taps_of_fold(params.y, spec.y, fy), _taps_of_fold(params.x, spec.x, fx)

        def weight(first: Pointer, y: Value, x: Value) -> Value:
            exists = (y < params.y.taps) & (x < params.x.taps)
            tap = exists.select((z * params.y.taps + y) * params.x.taps + x, 0)
            found: Value = exists.select(first.load(tap * width, lanes), 0)
            return found

        for i in range(high):  # few planes at a time, since each is a stream of stores
            for c, lane in piece.vectors(k):
                first = piece.staged + (c * piece.taps * width + lane)
                row = [spec.y.of_taps([weight(first, y, x) for y in rows])[i] for x in columns]
                for j, value in enumerate(spec.x.of_taps(row)):
                    block.store((i * wide + j) * plane + c * width + lane, value)


def _taps_of_fold(axis: Any, scheme: Scheme, fold: Value) -> list[Value]:
    """Some may lie beyond the kernel."""
    first, step = folds.first_tap(fold, axis.stride), axis.stride // scheme.stride
    return [first + n * step for n in range(scheme.taps)]
