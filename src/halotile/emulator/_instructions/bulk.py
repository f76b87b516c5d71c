"""`cp.async.bulk`: copies that one thread hands to the copy engine (TMA), plain or by a tensor map.

The bytes move at once, but in shared memory they are stamped with the agent that completes the
copy: an mbarrier for what is written, the thread's bulk groups for what is read. Any use by a
thread that has not heard from that agent is a race.
"""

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
from halotile.emulator._decoder import Decoder, Location, typed
from halotile.emulator._faults import Fault
from halotile.emulator._instructions import mbarrier, rounding
from halotile.emulator._instructions.atomic import FOLDS, updater
from halotile.emulator._instructions.cluster import in_block
from halotile.emulator._instructions.memory import COST, STORABLE, skip_hints, vector_length
from halotile.emulator._lanes import Lanes
from halotile.emulator._regions import SHARED
from halotile.emulator._state import Group, Reader, Step, uniform
from halotile.emulator._syntax import Address, Several
from halotile.emulator._tensor_maps import CHUNK
from halotile.emulator._types import S32, SCALARS, TYPES, U32, U64, Type, unsigned
from halotile.emulator._vector_clocks import BULK

_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64", "int32": "s32"}


class _Issuer(NamedTuple):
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


_Boxer = Callable[[_Issuer, int], _Box]  # takes the shared address


def _issuers(group: Group, site: Site) -> Iterator[_Issuer]:
    group.batch.work += 4 * COST * group.lanes.count
    return (_Issuer(group, site, lane) for lane in group.lanes.index.tolist())


def _range(far: Location, size: Reader) -> _Boxer:
    def box(issuer: _Issuer, start: int) -> _Box:
        count, address = issuer.value(size), issuer.address(far)
        if count % CHUNK:
            raise issuer.fault("misaligned", "copies a size that is not a multiple of 16")
        offsets = np.arange(0, min(count, OFFSET), CHUNK)
        return _Box(address, start + offsets, [_Piece(CHUNK, offsets, offsets // CHUNK)])

    return box


def _tensor(op: Decoder, rank: int, is_im2col: bool, offsets: list[Reader], loads: bool) -> _Boxer:
    """Take the operand `[map, {coordinates}]`. A load's im2col `offsets` are filled in later."""
    match op.operand():
        case Several((Address(base, offset), Several(items)), "[") if len(items) == rank:
            pointer, coordinates = op.reader(base, U64), [op.reader(each, S32) for each in items]
        case _:
            op.fail(f"needs a tensor map with {rank} coordinates")

    def box(issuer: _Issuer, start: int) -> _Box:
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


def _read_map(issuer: _Issuer, address: int) -> _tensor_maps.Decoded:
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


def _queue(issuer: _Issuer) -> int:
    return int(issuer.group.batch.memory.clock.vectors.column(BULK, np.array(issuer.lane // WARP)))


def _deliver(issuer: _Issuer, addresses: Array, data: Array, barrier: int) -> None:
    """Write items to shared memory, and tell a barrier of their bytes."""
    batch, instruction = issuer.group.batch, issuer.site.instruction
    mask = np.zeros(batch.geometry.shape, bool)
    mask.flat[issuer.lane] = True
    site, address = Site(instruction, "shared", 8, strong=True), uniform(barrier, np.int64)
    lanes = Lanes(batch.geometry, mask)
    cell = int(mbarrier.cells(batch, site, lanes, address, 0)[0])
    if len(addresses):
        part = issuer.shared(addresses, "stores", mbarrier.column_of(batch, cell), data.itemsize)
        stride = part.region.stride
        if part.access.items[0] * data.itemsize // stride != cell * 8 // stride:
            raise issuer.fault("barrier", "copies to one block, and tells another block's mbarrier")
        batch.memory.write(part, data)
    owed = uniform(-data.nbytes, np.int64)
    mbarrier.signal(batch, site, lanes, address, 0, mbarrier.ZERO, owed)


def _load(op: Decoder, target: Location, boxer: _Boxer, barrier: Location, is_near: bool) -> Step:
    mask = op.source(TYPES["u16"]) if op.option("multicast::cluster") else None
    site = Site(op.instruction, "global", CHUNK)

    def step(group: Group) -> None:
        memory, blocks = group.batch.memory, group.batch.geometry.cluster.size
        for issuer in _issuers(group, site):
            box, signalled = boxer(issuer, issuer.address(target) % 2**32), issuer.address(barrier)
            data = np.zeros(len(box.chunks), f"V{CHUNK}")
            memory.counters[site.instruction].global_load_requests += not is_near
            for size, offsets, items in box.pieces if len(data) else ():
                if is_near:
                    part = issuer.shared(box.address + offsets, "loads", None)
                else:
                    part = issuer.far(box.address, offsets, size, "loads")
                data.view(f"V{size}")[items] = memory.read(site, part).view(f"V{size}")
            if box.element == "tfloat32":
                data = rounding.narrow(data.view(np.float32), rounding.FORMATS["tf32"]).view(
                    data.dtype
                )
            if mask is None:
                _deliver(issuer, box.chunks, data, signalled)
                continue
            if (ranks := issuer.value(mask)) >> blocks:
                detail = f"multicasts to the blocks {ranks:#b} of a cluster of {blocks}"
                raise issuer.fault("out-of-bounds", detail)
            for rank in (np.array(each) for each in range(blocks) if ranks >> each & 1):
                there = in_block(np.append(box.chunks, signalled), rank).view(np.int64)
                _deliver(issuer, there[:-1], data, int(there[-1]))

    return step


def _store(op: Decoder, source: Location, boxer: _Boxer, reduces: bool) -> Step:
    fold = op.require(*FOLDS) if reduces else ""
    named, _ = op.option(*SCALARS), op.option("noftz")
    site = Site(op.instruction, "global", CHUNK, strong=reduces)

    def step(group: Group) -> None:
        memory = group.batch.memory
        for issuer in _issuers(group, site):
            box = boxer(issuer, issuer.address(source) % 2**32)
            memory.counters[site.instruction].global_store_requests += 1
            for size, offsets, items in box.pieces if len(box.chunks) else ():
                data = memory.read(site, issuer.shared(box.chunks[items], "loads", _queue(issuer)))
                part = issuer.far(box.address, offsets, size, "stores")
                if fold:
                    t = TYPES[named or _TYPES.get(box.element) or op.unknown()]
                    old = part.region.items(size)[part.access.items].view(t.dtype)
                    updater(op, fold, t, is_used=False)(
                        old, np.arange(len(old)), data.view(t.dtype)
                    )
                    data = old
                memory.write(part, data)

    return step


@typed("st.async", STORABLE)
def store_and_signal(op: Decoder, t: Type) -> Step:
    """A few bytes for another block's shared memory, which tell its mbarrier of their arrival."""
    op.ignore("weak", "cluster")
    op.require("shared::cluster")
    op.require("mbarrier::complete_tx::bytes")
    target = op.location("shared")
    sources = [op.reader(each, unsigned(t)) for each in op.items(vector_length(op, t))]
    barrier, site = op.location("shared"), Site(op.instruction, "shared", len(sources) * t.size)

    def step(group: Group) -> None:
        for issuer in _issuers(group, site):
            data = np.array([issuer.value(each) for each in sources], unsigned(t).dtype)
            address = np.array([issuer.address(target)])
            _deliver(issuer, address, data.view(f"V{site.size}"), issuer.address(barrier))

    return step


def _groups(op: Decoder) -> Step | None:
    if op.option("commit_group"):
        return lambda g: (clock := g.batch.memory.clock).vectors.commit(BULK, g.lanes, clock.tick())
    if op.option("wait_group"):
        pending, _ = op.constant(1 << 16), op.option("read")
        return lambda group: group.batch.memory.clock.vectors.wait(BULK, group.lanes, pending)
    return None


def bulk(op: Decoder, reduces: bool) -> Step:
    if step := _groups(op):
        return step
    rank = int(op.require("1d", "2d", "3d", "4d", "5d")[0]) if op.option("tensor") else 0
    is_im2col = op.option("tile", "im2col", "im2col_no_offs").startswith("im2col")
    offsets: list[Reader] = []
    if op.option("bulk_group"):
        op.require("global")
        op.require("shared::cta")
        if rank:
            boxer, source = _tensor(op, rank, is_im2col, offsets, False), op.location("shared")
        else:
            far, source = op.location("global"), op.location("shared")
            boxer = _range(far, op.source(U32))
        step = _store(op, source, boxer, reduces)
    elif reduces:
        op.unknown()
    else:
        op.require("mbarrier::complete_tx::bytes")
        op.require("shared::cluster", "shared::cta")
        is_near = op.require("global", "shared::cta") != "global"
        target = op.location("shared")
        if rank:
            boxer = _tensor(op, rank, is_im2col, offsets, True)
        else:
            boxer = _range(op.location("shared" if is_near else "global"), op.source(U32))
        barrier = op.location("shared")
        if is_im2col:
            offsets += [op.reader(each, TYPES["u16"]) for each in op.items(rank - 2)]
        step = _load(op, target, boxer, barrier, is_near)
    skip_hints(op)
    return step
