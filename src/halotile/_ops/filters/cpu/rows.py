"""Rows into the cache and out again: ghost cells, strides and conversions, and nothing else.

Whatever the array is like, the passes between see aligned rows of the type of the sums.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from halotile._core.elements import Element, float32, int64, uint8, uint16
from halotile._cpu.language import Kernel, Pointer, Value
from halotile._ops.filters.boundary import OUTSIDE
from halotile._ops.filters.cpu.records import FILL, FILL_PRESENT, RECIPROCAL, TOTAL, Sweep
from halotile._ops.filters.cpu.rounding import mean, saturated, truncated

_FILLED, _MIRRORED, _NARROW, _WIDE = range(4)  # the kinds of ghost cells at one end of a row


class Load(NamedTuple):
    x: Element
    sums: Element
    skips: bool  # also write 1 for each cell that is present, and 0 for the others
    omit_nan: bool


class Store(NamedTuple):
    sums: Element
    out: Element
    skips: bool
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
    params, addresses = k.params(Sweep), k.pointer(pairs, int64)
    inside = params.x.before.max(first).min(end)
    outside = (params.x.before + params.x.size).max(inside).min(end)
    # Where one column's channels run on into the next's, all the cells inside make one run.
    run = params.x.stride.equals(n * params.c.stride).select((outside - inside).max(1), 1)
    ghosts = k.arrays(uint8, uint8, int64)[2] + params.x.ghosts
    with k.loop(rows) as row:
        source = k.pointer(addresses[2 * row], spec.x)
        target = k.pointer(addresses[2 * row + 1], spec.sums) + -first * n
        for ghost_row in k.either(source.address.equals(0)):
            if ghost_row:
                _fill_run(k, spec, target + first * n, (end - first) * n)
                continue
            with k.loop(inside, outside, run) as position:
                cells = source.plus_bytes((position - params.x.before) * params.x.stride)
                _copy_run(k, spec, cells, target + position * n, run * n)
            with k.loop(2) as side:
                start, stop = (side > 0).select(outside, first), (side > 0).select(end, inside)
                with k.when(start < stop):
                    indices = ghosts + (start - side * params.x.size)
                    _load_ghosts(k, spec, source, indices, target + start * n, stop - start, n)


def _load_ghosts(
    k: Kernel, spec: Load, source: Pointer, cells: Pointer, target: Pointer, count: Value, n: Value
) -> None:
    params, width = k.params(Sweep), k.target.lanes(spec.sums)
    first, second, last = (cells[i] for i in (0, (count - 1).min(1), count - 1))
    mirrored = (first - second).equals(1) & (first - last).equals(count - 1)
    backwards = mirrored & n.equals(1) & params.x.stride.equals(spec.x.size)
    kind = backwards.select(_MIRRORED, (n < width).select(_NARROW, _WIDE))
    for case in k.cases(first.equals(OUTSIDE).select(_FILLED, kind), range(4)):
        if case == _FILLED:  # if one is outside, all are
            _fill_run(k, spec, target, count * n)
        elif case == _MIRRORED:
            for i, lanes in _cover(k, spec.sums, count):
                run = source.load(first - i - (lanes - 1), lanes)
                _put(k, spec, target + i, run.shuffle(range(lanes)[::-1]) if lanes > 1 else run)
        elif case == _NARROW:
            with k.loop(n) as channel, k.loop(count) as i:
                cell = source.plus_bytes(channel * params.c.stride).plus_bytes(
                    cells[i] * params.x.stride
                )
                _put(k, spec, target + channel + i * n, cell[0])
        else:
            with k.loop(count) as i:
                _copy_run(k, spec, source.plus_bytes(cells[i] * params.x.stride), target + i * n, n)


def _copy_run(k: Kernel, spec: Load, cells: Pointer, target: Pointer, count: Value) -> None:
    stride = k.params(Sweep).c.stride
    for i, lanes in _cover(k, spec.sums, count, stride.equals(spec.x.size)):
        here = cells + i if lanes > 1 else cells.plus_bytes(i * stride)
        _put(k, spec, target + i, here.load(0, lanes))


def _fill_run(k: Kernel, spec: Load, target: Pointer, count: Value) -> None:
    for i, lanes in _cover(k, spec.sums, count):
        _fill(k, spec, target + i, lanes)


def load_by_columns(
    k: Kernel, spec: Load, _: Value, pairs: Value, rows: Value, first: Value, end: Value, n: Value
) -> None:
    """The same, for an array such as Fortran's in which a cache line holds cells of many rows."""
    params, addresses = k.params(Sweep), k.pointer(pairs, int64)
    with k.loop(first, end) as position, k.loop(n) as channel:
        cell = cell_at(k, params.x, position)
        offset = cell * params.x.stride + channel * params.c.stride
        i = (position - first) * n + channel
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
    params = k.params(Sweep)
    constants = _constants(k, spec.sums)
    total, layer, stride = constants[TOTAL], params.scratch.layer, params.c.out_stride
    run = params.x.out_stride.equals(n * stride).select(width, 1)
    with k.loop(rows) as row, k.loop(0, width, run) as column:
        sums = k.pointer(start + row * params.scratch.pitch, spec.sums) + column * n
        cells = k.pointer(out + row * params.y.out_stride + column * params.x.out_stride, spec.out)
        for i, lanes in _cover(k, spec.sums, run * n, stride.equals(spec.out.size)):
            value = sums.load(i, lanes)
            if spec.skips:  # in this order a window that lacks nothing is divided by 1
                value /= sums.plus_bytes(layer).load(i, lanes) / total
            here = cells + i if lanes > 1 else cells.plus_bytes(i * stride)
            here.store(0, _result(spec, value, total, constants[RECIPROCAL]))


def _result(spec: Store, value: Value, total: Value, reciprocal: Value) -> Value:
    if spec.sums != uint16:
        return (truncated if spec.truncate else saturated)(value, spec.out)
    if spec.out == uint8:  # whole sums of `total` bytes, not yet divided
        return mean(value, total, reciprocal).to(uint8)
    return saturated(value.to(float32) / total.to(float32), spec.out)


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
        place.plus_bytes(k.params(Sweep).scratch.layer).store(0, present)
