"""Rows into the cache and out again: ghost cells, strides and conversions, and nothing else.

Whatever the array is like, the passes between see aligned rows of the type of the sums.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from halotile._core.elements import Element, int64, uint8
from halotile._cpu.language import Kernel, Pointer, Value
from halotile._ops.filters.boundary import OUTSIDE
from halotile._ops.filters.cpu.records import DIVISOR, FILL, FILL_PRESENT, Sweep
from halotile._ops.filters.cpu.rounding import saturated, truncated


class Load(NamedTuple):
    x: Element
    sums: Element
    skips: bool  # also write 1 for each cell that is present, and 0 for the others
    omit_nan: bool


class Store(NamedTuple):
    sums: Element
    out: Element
    skips: bool
    divide: bool
    truncate: bool


def cell_at(k: Kernel, axis: Any, position: Value) -> Value:
    """`Span.cells`, for one position."""
    table = k.arrays(uint8, uint8, int64)[2]
    cell = k.variable(position - axis.before)
    with k.when((cell < 0) | (cell >= axis.size)):
        cell.set(table[axis.ghosts + (cell < 0).select(position, position - axis.size)])
    return cell.get()


def load_by_rows(
    k: Kernel, spec: Load, _: Value, pairs: Value, rows: Value, first: Value, end: Value, n: Value
) -> None:
    """Load positions `first` to `end`, of `n` channels each, for each pair of addresses."""
    g, addresses = k.numbers(Sweep), k.pointer(pairs, int64)
    # Where one column's channels run on into the next's, all the cells inside make one run.
    inside, outside = first.max(g.x.before), end.min(g.x.before + g.x.size)
    joined = g.x.stride.equals(n * g.c.stride) & (inside < outside)
    with k.loop(rows) as row:
        source = k.pointer(addresses[2 * row], spec.x)
        target = k.pointer(addresses[2 * row + 1], spec.sums)
        ghost_row, position = source.address.equals(0), k.variable(first)
        with k.forever():
            k.leave(position >= end)
            run = (joined & position.equals(inside)).select(outside - inside, 1)
            columns = ghost_row.select(end - first, run)
            cell, place = cell_at(k, g.x, position.get()), target + (position - first) * n
            for missing in k.either(ghost_row | cell.equals(OUTSIDE)):
                if missing:
                    for i, lanes in _cover(k, spec.sums, columns * n):
                        _fill(k, spec, place + i, lanes)
                    continue
                cells, stride = source.plus_bytes(cell * g.x.stride), g.c.stride
                for i, lanes in _cover(k, spec.sums, columns * n, stride.equals(spec.x.size)):
                    here = cells + i if lanes > 1 else cells.plus_bytes(i * stride)
                    _put(k, spec, place + i, here.load(0, lanes))
            position.add(columns)


def load_by_columns(
    k: Kernel, spec: Load, _: Value, pairs: Value, rows: Value, first: Value, end: Value, n: Value
) -> None:
    """The same, for an array such as Fortran's in which a cache line holds cells of many rows."""
    g, addresses = k.numbers(Sweep), k.pointer(pairs, int64)
    with k.loop(first, end) as position, k.loop(n) as channel:
        cell = cell_at(k, g.x, position)
        offset, i = cell * g.x.stride + channel * g.c.stride, (position - first) * n + channel
        with k.loop(rows) as row:
            source = k.pointer(addresses[2 * row], spec.x)
            place = k.pointer(addresses[2 * row + 1], spec.sums) + i
            for missing in k.either(source.address.equals(0) | cell.equals(OUTSIDE)):
                if missing:
                    _fill(k, spec, place, 1)
                else:
                    _put(k, spec, place, source.plus_bytes(offset)[0])


def store(
    k: Kernel, spec: Store, _: Value, start: Value, out: Value, rows: Value, width: Value, n: Value
) -> None:
    """Finish `rows` rows of sums, of `width` columns of `n` channels, and write them to `out`."""
    g = k.numbers(Sweep)
    divisor, layer, stride = _constants(k, spec.sums)[DIVISOR], g.scratch.layer, g.c.out_stride
    run = g.x.out_stride.equals(n * stride).select(width, 1)
    with k.loop(rows) as row, k.loop(0, width, run) as column:
        sums = k.pointer(start + row * g.scratch.pitch, spec.sums) + column * n
        cells = k.pointer(out + row * g.y.out_stride + column * g.x.out_stride, spec.out)
        for i, lanes in _cover(k, spec.sums, run * n, stride.equals(spec.out.size)):
            value = sums.load(i, lanes)
            if spec.skips:  # in this order a window that lacks nothing is divided by 1
                value /= sums.plus_bytes(layer).load(i, lanes) / divisor
            elif spec.divide:
                value /= divisor
            here = cells + i if lanes > 1 else cells.plus_bytes(i * stride)
            here.store(0, (truncated if spec.truncate else saturated)(value, spec.out))


def _cover(
    k: Kernel, sums: Element, count: Value, dense: Value | None = None
) -> Iterator[tuple[Value, int]]:
    """(start, lanes) over `count` elements. The last vector overlaps its neighbour."""
    lanes = k.target.lanes(sums)
    for vectors in k.either(count >= lanes if dense is None else (count >= lanes) & dense):
        if not vectors:
            with k.loop(count) as i:
                yield i, 1
            continue
        with k.loop(0, count - lanes, lanes) as i:
            yield i, lanes
        yield count - lanes, lanes


def _constants(k: Kernel, sums: Element) -> Pointer:
    return k.arrays(uint8, uint8, int64, sums)[3]


def _put(k: Kernel, spec: Load, place: Pointer, cells: Value) -> None:
    value = cells.to(spec.sums)
    present = value.like(1)
    if spec.omit_nan:
        value, present = (value.is_nan().select(0, v) for v in (value, present))
    _write(k, spec, place, value, present)


def _fill(k: Kernel, spec: Load, place: Pointer, lanes: int) -> None:
    constants = _constants(k, spec.sums)
    _write(k, spec, place, constants[FILL].spread(lanes), constants[FILL_PRESENT].spread(lanes))


def _write(k: Kernel, spec: Load, place: Pointer, value: Value, present: Value) -> None:
    place.store(0, value)
    if spec.skips:
        place.plus_bytes(k.numbers(Sweep).scratch.layer).store(0, present)
