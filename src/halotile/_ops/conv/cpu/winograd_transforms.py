"""Winograd's three transforms as routines. Each does one tile, a vector of channels at a time.

A tile goes through a small buffer between its two axes, since no target has 36 registers.
"""

from collections.abc import Iterator
from typing import NamedTuple

from halotile._core.elements import Element, int64
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._ops.conv.cpu import packing, toom_cook
from halotile._ops.conv.cpu.endings import Ending, Finisher


class Transform(NamedTuple):
    element: Element
    m: int  # outputs along each axis of a tile, which has m + 2 cells
    ending: Ending | None = None


def _vectors(k: Kernel, channels: Value, lanes: int) -> Iterator[Value]:
    """A ragged end repeats some channels, so there must be a whole vector of them."""
    with k.loop(0, channels, lanes) as start:
        yield start.min(channels - lanes)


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
    """Bᵀ·cells·B: one value in each of (m + 2)² planes."""
    lanes, n, matrix = k.target.lanes(spec.element), spec.m + 2, toom_cook.input_matrix(spec.m)
    half, vector = k.stack(spec.element, n * n * lanes), k.target.vector_bytes
    for c in _vectors(k, channels, lanes):
        with k.loop(n) as j:
            column = k.pointer(source + j * pixel, spec.element) + c
            for r in range(n):  # the next tile's; the CPU cannot follow so many streams itself
                column.plus_bytes(spec.m * pixel + r * row).prefetch()
            cells = _load(column, row, n)
            _store(half + j * lanes, n * vector, toom_cook.to_points(matrix, cells))
        with k.loop(n) as i:
            values = toom_cook.to_points(matrix, _load(half + i * n * lanes, vector, n))
            _store(k.pointer(planes + i * n * plane, spec.element) + c, plane, values)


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
    """Aᵀ·products·A. `to` is an offset in the result, or with no ending the address of a buffer.

    It sets the word at `flag` if any sum is not finite.
    """
    lanes, n, matrix = k.target.lanes(spec.element), spec.m + 2, toom_cook.output_matrix(spec.m)
    half, vector = k.stack(spec.element, spec.m * n * lanes), k.target.vector_bytes
    probes = k.accumulators(spec.m, spec.element, lanes)  # 0 · x is NaN unless x is finite
    for c in _vectors(k, channels, lanes):
        with k.loop(n) as j:
            cells = _load(k.pointer(planes + j * plane, spec.element) + c, n * plane, n)
            _store(half + j * lanes, n * vector, toom_cook.from_points(matrix, cells))
        with k.loop(spec.m) as i:
            sums = toom_cook.from_points(matrix, _load(half + i * n * lanes, vector, n))
            for probe, total in zip(probes, sums, strict=True):
                probe.add_product(total, 0)
            if spec.ending:
                finisher = Finisher(k, spec.ending)
                end = finisher.channels(channel + c, lanes)
                for column, total in enumerate(sums):
                    offset = to + i * row + column * pixel + c * spec.ending.result.size
                    finisher.prefetch(offset + spec.m * pixel)
                    end(total, offset)
            else:
                _store(k.pointer(to + i * row, spec.element) + c, pixel, sums)
    with k.when(sum(probes[1:], probes[0].get()).is_nan().any()):
        k.pointer(flag, int64)[0] = 1


def transform_weights(k: Kernel, spec: Transform) -> None:
    """G·taps·Gᵀ, packed as [group][plane][panel][input][width]."""
    piece, lanes = packing.piece_of_task(k, spec.element), k.target.lanes(spec.element)
    n, width = spec.m + 2, piece.width
    matrix, plane = toom_cook.weight_matrix(spec.m), piece.padded * piece.inputs
    panel = piece.group * n * n * plane + piece.channel * piece.inputs
    block = piece.packed + (panel + piece.first * width)
    for i in range(n):  # few planes at a time, since each is a stream of stores
        for c, lane in piece.vectors(k):
            taps = [piece.staged.load((c * 9 + tap) * width + lane, lanes) for tap in range(9)]
            row = [toom_cook.to_points(matrix, taps[j::3])[i] for j in range(3)]
            for j, value in enumerate(toom_cook.to_points(matrix, row)):
                block.store((i * n + j) * plane + c * width + lane, value)
