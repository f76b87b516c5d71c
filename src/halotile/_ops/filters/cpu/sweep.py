"""The one kernel of `direct` and `separable`: a tile, swept from top to bottom through the cache.

    x ──load──▶ [block ──pass along z──▶] ring of rows ──passes──▶ sums ──store──▶ out

Each step loads a few new rows into a ring, which still holds their halo from the steps before, and
turns out as many rows of the result. The kernel only moves addresses: types and taps belong to the
routines that it calls, so each of those is compiled once, and not once for every combination.
"""

from typing import Any, NamedTuple

from halotile._core.elements import int64, uint8
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._ops.filters.cpu.records import Pass, Stage, Sweep
from halotile._ops.filters.cpu.rows import cell_at


class _Range(NamedTuple):
    """A tile's outputs along one axis."""

    first: Value
    size: Value


class _Tile(NamedTuple):
    z: _Range
    y: _Range
    x: _Range
    c: _Range
    cells: Value  # the address of the first channel of its image's first cell
    out: Value  # and of its own first output


def sweep(k: Kernel, _: None) -> None:
    params, tile = k.params(Sweep), _locate(k)
    loaded, head, tail = k.variable(0), k.variable(0), k.variable(0)
    with k.loop(0, tile.y.size, params.step) as y:
        rows = params.step.min(tile.y.size - y)
        with k.forever():
            needed = y + rows + params.y.halo - loaded
            k.leave(needed <= 0)
            count = (params.z_stages > 0).select(1, needed)
            _fill_ring(k, tile, loaded.get(), count, tail.get())
            loaded.add(count)
            tail.set(_turned(params, tail + count))
        with k.loop(tile.z.size) as z:
            out = tile.out + z * params.z.out_stride + y * params.y.out_stride
            plane, band = _Range(tile.z.first + z, k.constant(1)), _Range(tile.y.first + y, rows)
            ring = k.scratch.address + z * params.scratch.plane
            _drain_ring(k, tile._replace(z=plane, y=band, out=out), ring, head.get())
        head.set(_turned(params, head + rows))


def _turned(params: Any, slot: Value) -> Value:
    rows: Value = params.scratch.ring_rows
    return (slot < rows).select(slot, slot - rows)


def _table(k: Kernel) -> Pointer:
    return k.arrays(uint8, uint8, int64)[2]


def _locate(k: Kernel) -> _Tile:
    params = k.params(Sweep)
    cells, out = (k.variable(array.address) for array in k.arrays(uint8, uint8))
    rest, ranges = k.variable(k.task), []
    for axis in (params.c, params.x, params.y, params.z):
        first = k.variable(0)
        with k.when(axis.tiles > 1):
            first.set(rest % axis.tiles * axis.tile)
            rest.set(rest // axis.tiles)
        out.add(first * axis.out_stride)
        ranges.append(_Range(first.get(), axis.tile.min(axis.outputs - first)))
    with k.loop(params.batch_rank) as axis:
        size, stride, out_stride = (_table(k)[params.batch + 3 * axis + i] for i in range(3))
        cells.add(rest % size * stride)
        out.add(rest % size * out_stride)
        rest.set(rest // size)
    c, x, y, z = ranges
    return _Tile(z, y, x, c, cells + c.first * params.c.stride, out.get())


def _fill_ring(k: Kernel, tile: _Tile, first: Value, rows: Value, slot: Value) -> None:
    """Bring `rows` rows of every plane into the ring, from row `first` of the haloed tile on."""
    params, scratch = k.params(Sweep), k.scratch.address
    ring_lines = _table(k) + (params.ring_lines + slot)
    pairs = k.pointer(scratch + params.scratch.loads, int64)
    planes, along_z = tile.z.size + params.z.halo, params.z_stages > 0
    with k.loop(planes) as plane, k.loop(rows) as row:
        z = cell_at(k, params.z, tile.z.first + plane)
        y = cell_at(k, params.y, tile.y.first + first + row)
        pair = pairs + 2 * (plane * rows + row)
        pair[0] = ((z | y) < 0).select(0, tile.cells + z * params.z.stride + y * params.y.stride)
        in_block = params.scratch.block + plane * params.scratch.pitch
        pair[1] = scratch + along_z.select(in_block, plane * params.scratch.plane + ring_lines[row])
    end = tile.x.first + tile.x.size + params.x.halo
    k.call_address(params.load, k.call, pairs, planes * rows, tile.x.first, end, tile.c.size)
    with k.loop(params.layers) as layer, k.loop(params.z_stages) as index:
        base = scratch + layer * params.scratch.layer
        ahead = _ahead(k, tile, tile.y.first + first + 1)
        _run(
            *(k, tile, index, layer),
            source=(base + params.scratch.block, params.lines),
            target=(base + ring_lines[0], params.scratch.plane, tile.z.size),
            reading=(_if_useful(k, index.equals(0), ahead), params.z.stride, params.c.stride),
        )


def _drain_ring(k: Kernel, tile: _Tile, ring: Value, slot: Value) -> None:
    """Turn one plane's ring, from `slot` on, into the rows of a tile that is one step tall."""
    params, scratch, rows = k.params(Sweep), k.scratch.address, tile.y.size
    last, stores = params.z_stages + params.other_stages - 1, params.store.differs(0)
    ahead = _ahead(k, tile, tile.y.first + params.y.halo + rows)
    due = tile.out + stores.select(0, rows * params.y.out_stride)  # the rows that are written next
    with k.loop(params.layers) as count:
        layer = params.layers - 1 - count
        source = k.variable(ring + layer * params.scratch.layer)
        lines = k.variable(params.ring_lines + slot)
        with k.loop(params.z_stages, last + 1) as index:
            inner = scratch + layer * params.scratch.layer + _field(k, index, "target")
            final = ~stores & index.equals(last)
            pitch = final.select(params.y.out_stride, params.scratch.pitch)
            _run(
                *(k, tile, index, layer),
                source=(source, lines),
                target=(final.select(tile.out, inner), pitch, rows),
                reading=(_if_useful(k, index.equals(0), ahead), params.y.stride, params.c.stride),
                writing=(
                    _if_useful(k, index.equals(last), due),
                    params.y.out_stride,
                    params.c.out_stride,
                ),
            )
            source.set(inner)
            lines.set(params.lines)
    with k.when(stores):
        sums = scratch + _field(k, last, "target")
        k.call_address(params.store, k.call, sums, tile.out, rows, tile.x.size, tile.c.size)


def _ahead(k: Kernel, tile: _Tile, row: Value) -> Value:
    """Where a row of the tile's farthest planes begins, ghost cells aside."""
    params = k.params(Sweep)
    positions = (
        (params.z, tile.z.first + params.z.halo),
        (params.y, row),
        (params.x, tile.x.first),
    )
    offset: Int = sum((position - axis.before) * axis.stride for axis, position in positions)
    return tile.cells + offset


def _if_useful(k: Kernel, condition: Value, address: Value) -> Value:
    useful: Value = k.params(Sweep).prefetch > 0
    return (condition & useful).select(address, 0)


def _stage(k: Kernel, index: Value) -> Pointer:
    first: Value = k.params(Sweep).stages
    return _table(k) + (first + index * len(Stage._fields))


def _field(k: Kernel, index: Value, name: str) -> Value:
    return _stage(k, index)[Stage._fields.index(name)]


def _run(
    k: Kernel,
    tile: _Tile,
    index: Value,
    layer: Value,
    *,
    source: tuple[Value, Value],  # an address, and the table of its rows
    target: tuple[Value, Value, Value],  # an address, a pitch and a number of rows
    reading: tuple[Int, ...],
    writing: tuple[Int, ...] = (0, 0, 0),
) -> None:
    params, weights = k.params(Sweep), k.arrays(uint8, uint8, int64, uint8)[3]
    left, top = params.x.before - tile.x.first, params.y.before - tile.y.first
    words = {
        "stage": _stage(k, index).address,
        "weights": weights.address + _field(k, index, "weights"),
        "source": source[0],
        "lines": (_table(k) + source[1]).address,
        "plane": params.scratch.plane,
        **dict(zip(("target", "pitch", "rows"), target, strict=True)),
        "width": (tile.x.size + _field(k, index, "halo")) * tile.c.size,
        "channels": tile.c.size,
        "spare": k.scratch.address + params.scratch.spare,
        "layer": layer,
        "top": top,
        "bottom": top + params.y.size,
        "left": left.max(0) * tile.c.size,
        "right": (left + params.x.size).min(tile.x.size + params.x.halo) * tile.c.size,
    }
    ordered = [*(words[name] for name in Pass._fields[: len(words)]), *reading, *writing]
    record = k.stack(int64, len(ordered))
    for i, word in enumerate(ordered):
        record[i] = word
    k.call_address(_field(k, index, "routine"), record)
