"""The kernel of `bands`. A band has as many rows as a vector has lanes.

    x ──pass down, transpose──▶ columns ──pass across, transpose──▶ out

`columns` holds a vector for each element of a row, whose lanes are the band's rows. So the pass
across runs from vector to vector like the pass down, with aligned loads at any number of channels,
and a ghost column is a copy of one vector.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from halotile._core.elements import Element, float64, int32, int64, uint8
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._cpu.values import transpose
from halotile._ops.filters.cpu import sliding
from halotile._ops.filters.cpu.rounding import truncated
from halotile._ops.filters.cpu.rows import cell_at
from halotile._ops.filters.cpu.sliding import Order

# A call's weights begin with these numbers.
ONE, SCALE, TAPS = range(3)


class Axis(NamedTuple):
    """The rows or the columns."""

    size: int
    taps: int
    before: int
    ghosts: int  # the word of the table at which `Span.ghosts` begins
    weights: int  # where its taps begin. A box has one: see `_mean`.


class Scratch(NamedTuple):
    """Offsets in bytes. The addresses of a band's output rows come first, then its input rows'."""

    zeros: int  # a row of ghost cells under "constant"
    surplus: int  # where the last band writes the rows that the result does not have
    pixels: int  # the sums of one vector's worth of pixels, before they are transposed
    columns: int
    end: int


class Params(NamedTuple):
    y: Axis
    x: Axis
    channels: int
    scratch: Scratch
    rows: int  # in a task: whole bands
    row_parts: int
    length: int  # elements of a row in a task. They are all of them, if there is a pass across.
    length_parts: int
    x_size: int  # bytes of an element
    out_size: int
    x_row: int  # strides
    x_image: int
    out_row: int
    out_image: int
    reads_zeros: int
    down: int  # routines
    across: int  # or 0


class Down(NamedTuple):
    x: Element
    out: Element
    order: Order | None  # None if the rows are not filtered
    is_last: bool
    scaled: bool  # whether cells are multiplied by SCALE, so that no box of finite cells overflows


class Across(NamedTuple):
    out: Element
    order: Order
    one_channel: bool


def filter_bands(k: Kernel, _: None) -> None:
    params, lanes = k.params(Params), k.target.lanes(float64)
    x, out = k.arrays(uint8, uint8)
    top, rest = k.task % params.row_parts * params.rows, k.task // params.row_parts
    part, image = rest % params.length_parts, rest // params.length_parts
    first = part * params.length
    is_last_part = part.equals(params.length_parts - 1)
    length = is_last_part.select(params.x.size * params.channels - first, params.length)
    x += image * params.x_image + first * params.x_size
    out += image * params.out_image + first * params.out_size
    zeros, surplus = k.scratch + params.scratch.zeros, k.scratch + params.scratch.surplus
    is_inner = (top >= params.y.before) & (top + params.rows + params.y.taps <= params.y.size)
    zero_bytes = ((params.reads_zeros > 0) & ~is_inner).select(length * params.x_size, 0)
    with k.loop(0, zero_bytes, k.target.vector_bytes) as at:
        zeros.store(at, k.constant(0, uint8, k.target.vector_bytes))
    targets, sources = _rows(k, k.scratch.address)
    with k.loop(top, (top + params.rows).min(params.y.size), lanes) as row:
        with k.loop(lanes) as n:
            target = (out + (row + n) * params.out_row).address
            targets[n] = (row + n < params.y.size).select(target, surplus.address)
        with k.loop(2 * lanes + params.y.taps - 1) as n:  # with the next band's, to prefetch
            cell = cell_at(k, params.y, (row + n).min(params.y.size + params.y.taps - 2))
            sources[n] = (cell < 0).select(zeros.address, (x + cell * params.x_row).address)
        k.call_address(params.down, k.call, k.scratch, length)
        with k.when(params.across.differs(0)):
            _fill_ghost_columns(k, params)
            k.call_address(params.across, k.call, k.scratch)


def _rows(k: Kernel, scratch: Value) -> tuple[Pointer, Pointer]:
    targets = k.pointer(scratch, int64)
    return targets, targets + k.target.lanes(float64)


def _fill_ghost_columns(k: Kernel, params: Any) -> None:
    lanes, axis = k.target.lanes(float64), params.x
    columns, pixel = (k.scratch + params.scratch.columns).cast(float64), params.channels * lanes
    with k.loop(axis.taps - 1) as ghost:
        position = (ghost < axis.before).select(ghost, ghost + axis.size)
        cell = cell_at(k, axis, position)
        with k.loop(0, pixel, lanes) as at:
            vector = columns.load((cell.max(0) + axis.before) * pixel + at, lanes)
            columns.store(position * pixel + at, (cell < 0).select(0, vector))


def pass_down(k: Kernel, spec: Down, _: Value, scratch: Value, length: Value) -> None:
    params, lanes = k.params(Params), k.target.lanes(float64)
    targets, sources = _rows(k, scratch)
    columns = k.pointer(scratch + params.scratch.columns, float64)
    columns += params.x.before * params.channels * lanes
    is_whole = spec.order == "box" and spec.x.kind != "float" and spec.x.size <= 2
    sums_type = int32 if is_whole else float64  # which saves converting every cell
    for start in _vectors(k, length):

        def cell(row: Int, start: Value = start) -> Value:
            value = k.pointer(sources[row], spec.x).load(start, lanes).to(sums_type)
            return value * _weights(k)[SCALE] if spec.scaled else value

        for n in range(lanes):
            k.pointer(sources[params.y.taps - 1 + lanes + n], spec.x).prefetch(start, level=2)
        sums: Sequence[Value] = [s.to(float64) for s in _sums(k, spec.order, cell, params.y)]
        if spec.order == "box" and (spec.is_last or spec.out.kind != "float"):
            sums = _mean(k, sums, params.y, spec.out)
        if spec.is_last:
            _store(k, targets, start, sums, spec.out)
            continue
        if spec.order and not (spec.order == "box" and spec.out.kind == "float"):
            sums = [truncated(total, spec.out).to(float64) for total in sums]
        for n, vector in enumerate(transpose(sums)):
            columns.store((start + n) * lanes, vector)


def pass_across(k: Kernel, spec: Across, _: Value, scratch: Value) -> None:
    params, lanes = k.params(Params), k.target.lanes(float64)
    targets, channels = _rows(k, scratch)[0], 1 if spec.one_channel else params.channels
    columns = k.pointer(scratch + params.scratch.columns, float64)
    pixels = k.pointer(scratch + params.scratch.pixels, float64)

    def sums_from(element: Value) -> Sequence[Value]:
        first = columns + element * lanes
        sums = _sums(k, spec.order, lambda n: first.load(n * channels * lanes, lanes), params.x)
        return _mean(k, sums, params.x, spec.out) if spec.order == "box" else sums

    for start in _vectors(k, params.x.size):
        if spec.one_channel:
            _store(k, targets, start, transpose(sums_from(start)), spec.out)
            continue
        with k.loop(channels) as channel:
            for n, total in enumerate(sums_from(start * channels + channel)):
                pixels.store((n * channels + channel) * lanes, total)
        with k.loop(0, channels * lanes, lanes) as element:
            square = [pixels.load((element + n) * lanes, lanes) for n in range(lanes)]
            _store(k, targets, start * channels + element, transpose(square), spec.out)


def divides(out: Element) -> bool:
    """Narrower results cannot tell a quotient from a product with the reciprocal, rounded up."""
    return out.size == 8


def _mean(k: Kernel, sums: Sequence[Value], axis: Any, out: Element) -> list[Value]:
    number = _weights(k)[axis.weights]
    return [total / number if divides(out) else total * number for total in sums]


def _sums(k: Kernel, order: Order | None, cell: sliding.Cell, axis: Any) -> Sequence[Value]:
    lanes, weights = k.target.lanes(float64), _weights(k)
    if order is None:
        return [cell(n) for n in range(lanes)]
    if order == "box":
        return sliding.box(k, cell, lanes, axis.taps)
    return sliding.weighted(k, order, cell, lanes, axis.taps, weights + axis.weights, weights[ONE])


def _store(k: Kernel, targets: Pointer, start: Value, rows: Sequence[Value], out: Element) -> None:
    for n, row in enumerate(rows):
        target = k.pointer(targets[n], out) + start
        target.prefetch(256 // out.size, write=True)
        target.store(0, truncated(row, out))


def _vectors(k: Kernel, length: Value) -> Iterator[Value]:
    """The last one overlaps its neighbour."""
    lanes = k.target.lanes(float64)
    with k.loop(0, length, lanes) as start:
        yield start.min(length - lanes)


def _weights(k: Kernel) -> Pointer:
    return k.arrays(uint8, uint8, int64, float64)[3]
