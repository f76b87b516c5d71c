"""What every kernel shares: finding its tile, and loading a slab of it as keys, ghosts and all."""

from typing import Any, NamedTuple

from halotile._core.elements import bool_, int64, uint8
from halotile._cpu.language import Int, Kernel, Pointer, Value
from halotile._ops.rank.keys import Keys

_PREFETCH_LINES = 2  # how many lines of x ahead


class Axis(NamedTuple):
    """Strides count bytes. A line that has several channels is dense."""

    size: int
    tile: int
    tiles: int
    halo: int
    before: int
    ghosts: int  # the word of the table at which `Span.ghosts` begins
    stride: int
    out_stride: int


class Geometry(NamedTuple):
    """The first of every kernel's numbers."""

    z: Axis
    y: Axis
    x: Axis
    channels: int
    pitch: int  # keys from one line of a slab to the next
    slab: int  # keys from one slab to the next
    batch_rank: int
    batch: int  # the word of the table at which each other axis has (size, stride, out_stride)
    fill: int  # the key of the cells outside the array
    fill_is_nan: int


class Range(NamedTuple):
    """A tile's outputs along one axis."""

    first: Value
    size: Value


class Tile(NamedTuple):
    z: Range
    y: Range
    x: Range
    cells: Value  # the address of its image's first cell
    out: Value  # and of its own first output


def table_of(k: Kernel) -> Pointer:
    """A job's arrays are x, the result, a table of words, and a byte that is set by a NaN."""
    return k.arrays(uint8, uint8, int64)[2]


def locate(k: Kernel) -> Tile:
    g, table = k.params(Geometry), table_of(k)
    cells, out = (k.variable(array.address) for array in k.arrays(uint8, uint8))
    rest, ranges = k.variable(k.task), []
    for axis in (g.x, g.y, g.z):
        first = rest % axis.tiles * axis.tile
        rest.set(rest // axis.tiles)
        out.add(first * axis.out_stride)
        ranges.append(Range(first, axis.tile.min(axis.size - first)))
    with k.loop(g.batch_rank) as index:
        size, stride, out_stride = (table[g.batch + 3 * index + i] for i in range(3))
        cells.add(rest % size * stride)
        out.add(rest % size * out_stride)
        rest.set(rest // size)
    x, y, z = ranges
    return Tile(z, y, x, cells.get(), out.get())


def lesser(a: Value, b: Value) -> Value:
    return a.intrinsic("smin" if a.element.kind == "int" else "umin", b)


def greater(a: Value, b: Value) -> Value:
    return a.intrinsic("smax" if a.element.kind == "int" else "umax", b)


def decoded(keys: Keys, key: Value) -> Value:
    """The bits of the cell with this key. For a float that is not NaN, it also encodes."""
    if keys.x.kind != "float":
        return key
    return key ^ ((key >> (8 * keys.x.size - 1)) & keys.highest)


def load_slab(k: Kernel, keys: Keys, tile: Tile, position: Value, slab: Pointer) -> Value:
    """Load the slab at a position of the haloed tile, and tell whether it holds a NaN."""
    g, loader = k.params(Geometry), _Loader(k, keys)
    z = _cell_at(k, g.z, tile.z.first + position)
    first, end = tile.x.first, tile.x.first + tile.x.size + g.x.halo
    inside = g.x.before.max(first).min(end)
    outside = (g.x.before + g.x.size).max(inside).min(end)
    with k.loop(tile.y.size + g.y.halo) as line:
        y = _cell_at(k, g.y, tile.y.first + line)
        source = k.pointer(tile.cells + z * g.z.stride + y * g.y.stride, keys.element)
        target = slab + (line * g.pitch - first * g.channels)
        for is_ghost in k.either((z | y) < 0):
            if is_ghost:
                loader.fill(target + first * g.channels, (end - first) * g.channels)
                continue
            cells = source.plus_bytes((inside - g.x.before) * g.x.stride)
            loader.copy(cells, target + inside * g.channels, (outside - inside) * g.channels)
            loader.ghosts(source, target, first, inside, 0)
            loader.ghosts(source, target, outside, end, g.x.size)
    return loader.report()


def stores_in_place(k: Kernel, width: Value, least: int, size: int) -> Value:
    """Whether a line of results is dense, and long enough for vectors. Others are `scatter`ed."""
    g = k.params(Geometry)
    is_dense: Value = g.x.out_stride.equals(g.channels * size)
    return is_dense & (width >= least)


def scatter(k: Kernel, line: Pointer, out: Value, width: Value) -> None:
    """Copy a line of results from the scratch."""
    g, element = k.params(Geometry), line.element
    step = g.channels.equals(1).select(g.x.out_stride, element.size)
    lanes = 16 // element.size
    for is_dense in k.either(step.equals(element.size) & (width >= lanes)):
        with k.loop(0, width, lanes if is_dense else 1) as i:
            start = i.min(width - lanes) if is_dense else i
            k.pointer(out + start * step, element).store(
                0, line.load(start, lanes if is_dense else 1)
            )


def _cell_at(k: Kernel, axis: Any, position: Value) -> Value:
    """`Span.cells`, for one position."""
    cell = k.variable(position - axis.before)
    with k.when((cell < 0) | (cell >= axis.size)):
        cell.set(table_of(k)[axis.ghosts + (cell < 0).select(position, position - axis.size)])
    return cell.get()


class _Loader:
    """Turns cells into keys, and keeps the largest magnitude so as to notice a NaN."""

    def __init__(self, k: Kernel, keys: Keys) -> None:
        self._k, self._keys, self._g = k, keys, k.params(Geometry)
        self._lanes = k.target.lanes(keys.element)
        self._largest = {n: k.accumulators(1, keys.element, n)[0] for n in (1, self._lanes)}

    def copy(self, source: Pointer, target: Pointer, count: Value) -> None:
        k, g, lanes = self._k, self._g, self._lanes
        ahead = source.plus_bytes(_PREFETCH_LINES * (g.y.size > 1).select(g.y.stride, g.z.stride))
        step = g.channels.equals(1).select(g.x.stride, source.element.size)
        for one_by_one in k.either((count < lanes) | step.differs(source.element.size)):
            if one_by_one:
                with k.loop(count) as i:
                    target[i] = self._key(source.plus_bytes(i * step)[0])
                continue
            # The two ends overlap the vectors between them, whose stores are aligned.
            misplaced = (target.address & (k.target.vector_bytes - 1)) // target.element.size
            target.store(0, self._key(source.load(0, lanes)))
            with k.loop(lanes - misplaced, count - lanes, lanes) as i:
                ahead.prefetch(i)
                target.store(i, self._key(source.load(i, lanes)))
            target.store(count - lanes, self._key(source.load(count - lanes, lanes)))

    def fill(self, target: Pointer, count: Value) -> None:
        """A whole line. The last vector may run on into what is not yet loaded."""
        key = self._fill_key().spread(self._lanes)
        with self._k.loop(0, count, self._lanes) as i:
            target.store(i, key)

    def ghosts(self, source: Pointer, line: Pointer, first: Value, end: Value, skip: Int) -> None:
        k, g = self._k, self._g
        cells, channels = table_of(k) + (g.x.ghosts - skip), g.channels
        with k.when(first < end):
            for is_outside in k.either(cells[first] < 0):  # if one is, all are
                with k.loop(channels) as channel, k.loop(first, end) as position:
                    cell = source.plus_bytes(cells[position] * g.x.stride)
                    key = self._fill_key() if is_outside else self._key(cell[channel])
                    line[position * channels + channel] = key

    def report(self) -> Value:
        k, keys = self._k, self._keys
        if keys.x.kind != "float":
            return k.constant(0, bool_)
        in_scalars, in_vectors = (each > keys.infinity for each in self._largest.values())
        found = in_scalars | in_vectors.any()
        with k.when(found, likely=False):
            k.arrays(uint8, uint8, int64, uint8)[3][0] = 1
        return found

    def _fill_key(self) -> Value:
        largest = self._largest[1]
        largest.set((self._g.fill_is_nan > 0).select(self._keys.highest, largest))
        key: Value = self._g.fill.to(self._keys.element)
        return key

    def _key(self, bits: Value) -> Value:
        keys = self._keys
        if keys.x.kind != "float":
            return lesser(bits, bits.like(1)) if keys.x == bool_ else bits
        magnitude, largest = bits & keys.highest, self._largest[bits.lanes]
        largest.set(greater(largest, magnitude))
        return (magnitude > keys.infinity).select(keys.nan, decoded(keys, bits))
