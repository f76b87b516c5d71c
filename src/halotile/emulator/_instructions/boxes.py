"""What one bulk copy moves: a range of bytes, or a box of the array behind a tensor map."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile._core.integers import round_up
from halotile._cuda import tensor_map
from halotile._cuda.gpu import SECTOR, WARP
from halotile.emulator import _tensor_maps
from halotile.emulator._access import Part, Site
from halotile.emulator._clusters import OFFSET, RANK_SHIFT
from halotile.emulator._decoder import Decoder, Location
from halotile.emulator._faults import Fault
from halotile.emulator._instructions.memory import COST
from halotile.emulator._regions import SHARED
from halotile.emulator._state import Group, Reader
from halotile.emulator._syntax import Address, Several
from halotile.emulator._tensor_maps import CHUNK
from halotile.emulator._types import S32, U64


class Issuer(NamedTuple):
    """One thread that starts a copy."""

    group: Group
    site: Site
    lane: int

    @property
    def thread(self) -> int:
        return self.group.batch.geometry.first_thread + self.lane

    @property
    def row(self) -> int:
        return self.lane // self.group.batch.geometry.width

    def value(self, read: Reader) -> int:
        register, (row, column) = (
            read(self.group),
            divmod(self.lane, self.group.batch.geometry.width),
        )
        return int(register[row % len(register), column % register.shape[1]])

    def address(self, location: Location) -> int:
        return self.value(location.base) + location.offset

    def fault(self, kind: str, detail: str) -> Fault:
        return Fault(kind, self.thread, detail)

    def shared(self, addresses: Array, verb: str, agent: int | None, size: int = CHUNK) -> Part:
        """Cells of the shared memory of the one block that some addresses lead to."""
        memory, blocks = self.group.batch.memory, self.group.batch.geometry.cluster.size
        rank, row = int(addresses[0]) >> RANK_SHIFT, self.row
        if 0 < rank <= blocks:
            row, addresses = row - row % blocks + rank - 1, addresses & OFFSET
        region, site = memory.regions[SHARED], self.site
        if agent is not None:
            memory.visits.note(row, agent, self.thread, site.instruction)
            agent -= self.lane // WARP % memory.clock.vectors.per_cluster
        return memory.scattered(site, region, self.thread, addresses, size, verb, row, agent)

    def far(self, base: int, offsets: Array, size: int, verb: str) -> Part:
        """Cells of global memory."""
        memory = self.group.batch.memory
        region, start = memory.locate(self.site, base, self.thread, verb)
        part = memory.scattered(self.site, region, self.thread, offsets + start, size, verb)
        counters, sectors = memory.counters[self.site.instruction], (offsets + start) // SECTOR
        if verb == "loads":
            counters.global_load_sectors += len(np.unique(sectors))
            counters.global_load_bytes += len(offsets) * size
        else:
            counters.global_store_sectors += len(np.unique(sectors))
            counters.global_store_bytes += len(offsets) * size
        return part


class _Piece(NamedTuple):
    """Items of one size that lie inside the array: where in it, and where in the box."""

    size: int
    offsets: Array  # bytes
    items: Array


class _Box(NamedTuple):
    address: int  # in global memory
    chunks: Array  # the shared address of each 16 bytes
    pieces: list[_Piece]
    element: str = ""


Boxer = Callable[[Issuer, int], _Box]  # takes the shared address


def issuers(group: Group, site: Site) -> Iterator[Issuer]:
    group.batch.work += 4 * COST * group.lanes.count
    return (Issuer(group, site, lane) for lane in group.lanes.index.tolist())


def range_box(far: Location, size: Reader) -> Boxer:
    def box(issuer: Issuer, start: int) -> _Box:
        count, address = issuer.value(size), issuer.address(far)
        if count % CHUNK:
            raise issuer.fault("misaligned", "copies a size that is not a multiple of 16")
        offsets = np.arange(0, min(count, OFFSET), CHUNK)
        return _Box(address, start + offsets, [_Piece(CHUNK, offsets, offsets // CHUNK)])

    return box


def tensor_box(
    op: Decoder, rank: int, is_im2col: bool, offsets: list[Reader], loads: bool
) -> Boxer:
    """Take the operand `[map, {coordinates}]`. A load's im2col `offsets` are filled in later."""
    match op.operand():
        case Several((Address(base, offset), Several(items)), "[") if len(items) == rank:
            pointer, coordinates = op.reader(base, U64), [op.reader(each, S32) for each in items]
        case _:
            op.fail(f"needs a tensor map with {rank} coordinates")

    def box(issuer: Issuer, start: int) -> _Box:
        m = _read_map(issuer, issuer.value(pointer) + offset)
        if len(m.shape) != rank or is_im2col != (m.corners is not None):
            mode = "an im2col" if m.corners else "a tiled"
            detail = f"gives {mode} tensor map of rank {len(m.shape)} to another kind of copy"
            raise issuer.fault("out-of-bounds", detail)
        first = [issuer.value(each) for each in coordinates]
        if start % 128:
            detail = "copies a box whose shared address is not a multiple of 128"
            raise issuer.fault("misaligned", detail)
        if first[0] * m.itemsize % CHUNK:
            detail = f"copies a box whose rows start at element {first[0]}"
            raise issuer.fault("misaligned", f"{detail}: that must be a multiple of 16 bytes")
        if not loads and min(first) < 0:
            raise issuer.fault("out-of-bounds", f"stores a box at negative coordinates, {first}")
        if not is_im2col:
            return _cells(m, start, first[0], _tensor_maps.tiled_rows(m, first), loads)
        shifts = [issuer.value(each) for each in offsets] or [0] * (rank - 2)
        if (rows := _tensor_maps.im2col_rows(m, first, shifts)) is None:
            detail = f"starts an im2col copy at {first}, outside the map's bounding box"
            raise issuer.fault("out-of-bounds", detail)
        return _cells(m, start, first[0], rows, loads)

    return box


def _read_map(issuer: Issuer, address: int) -> _tensor_maps.Decoded:
    region, start = issuer.group.batch.memory.locate(issuer.site, address, issuer.thread, "loads")
    if start % tensor_map.ALIGNMENT:
        raise issuer.fault(
            "misaligned", "uses a tensor map at an address that is not a multiple of 64"
        )
    end = start + tensor_map.SIZE
    found = (
        _tensor_maps.decode(region.data[start:end].tobytes()) if region.holds(start, end) else None
    )
    if found is None:
        place = region.describe(start, tensor_map.SIZE)
        raise issuer.fault("out-of-bounds", f"takes {place} for a tensor map, which it is not")
    return found


def _cells(m: _tensor_maps.Decoded, start: int, first: int, rows: list[Array], loads: bool) -> _Box:
    count = len(rows[0]) if rows else 1
    row_offsets, is_inside = np.zeros(count, np.int64), np.ones(count, bool)
    for coordinates, size, stride in zip(rows, m.shape[1:], m.strides, strict=True):
        row_offsets += coordinates * stride
        is_inside &= (coordinates >= 0) & (coordinates < size)
    chunks = start + np.arange(count)[:, None] * m.pitch + np.arange(0, m.row_bytes, CHUNK)
    inside, end, pieces = np.flatnonzero(is_inside), m.shape[0] * m.itemsize, []
    # Where a row of the array ends within a chunk, a store writes all of that chunk.
    whole = end // CHUNK * CHUNK if loads else round_up(end, CHUNK)
    for size, low, high in (CHUNK, 0, whole), (m.itemsize, whole, end):
        columns = np.arange(0, m.row_bytes, size) + first * m.itemsize
        kept = np.flatnonzero((columns >= low) & (columns < high))
        if len(kept) and len(inside):
            offsets = row_offsets[inside, None] + columns[kept]
            items = inside[:, None] * len(columns) + kept
            pieces.append(_Piece(size, offsets.reshape(-1), items.reshape(-1)))
    return _Box(m.address, _tensor_maps.swizzled(chunks.reshape(-1), m.swizzle), pieces, m.element)
