"""`cp.async.bulk`: copies that one thread hands to the copy engine (TMA), plain or by a tensor map.

The bytes move at once, but in shared memory they are stamped with the agent that completes the
copy: an mbarrier for what is written, the thread's bulk groups for what is read. Any use by a
thread that has not heard from that agent is a race.
"""

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator._access import Site
from halotile.emulator._decoder import Decoder, Location, typed
from halotile.emulator._instructions import mbarrier, rounding
from halotile.emulator._instructions.atomic import FOLDS, updater
from halotile.emulator._instructions.boxes import Boxer, Issuer, issuers, range_box, tensor_box
from halotile.emulator._instructions.cluster import in_block
from halotile.emulator._instructions.memory import STORABLE, skip_hints, vector_length
from halotile.emulator._lanes import Lanes
from halotile.emulator._state import Group, Reader, Step, uniform
from halotile.emulator._tensor_maps import CHUNK
from halotile.emulator._types import SCALARS, TYPES, U32, Type, unsigned
from halotile.emulator._vector_clocks import BULK

_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64", "int32": "s32"}


def _queue(issuer: Issuer) -> int:
    return int(issuer.group.batch.memory.clock.vectors.column(BULK, np.array(issuer.lane // WARP)))


def _deliver(issuer: Issuer, addresses: Array, data: Array, barrier: int) -> None:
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


def _load(op: Decoder, target: Location, boxer: Boxer, barrier: Location, is_near: bool) -> Step:
    mask = op.source(TYPES["u16"]) if op.option("multicast::cluster") else None
    site = Site(op.instruction, "global", CHUNK)

    def step(group: Group) -> None:
        memory, blocks = group.batch.memory, group.batch.geometry.cluster.size
        for issuer in issuers(group, site):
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


def _store(op: Decoder, source: Location, boxer: Boxer, reduces: bool) -> Step:
    fold = op.require(*FOLDS) if reduces else ""
    named, _ = op.option(*SCALARS), op.option("noftz")
    site = Site(op.instruction, "global", CHUNK, strong=reduces)

    def step(group: Group) -> None:
        memory = group.batch.memory
        for issuer in issuers(group, site):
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
        for issuer in issuers(group, site):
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
            boxer, source = tensor_box(op, rank, is_im2col, offsets, False), op.location("shared")
        else:
            far, source = op.location("global"), op.location("shared")
            boxer = range_box(far, op.source(U32))
        step = _store(op, source, boxer, reduces)
    elif reduces:
        op.unknown()
    else:
        op.require("mbarrier::complete_tx::bytes")
        op.require("shared::cluster", "shared::cta")
        is_near = op.require("global", "shared::cta") != "global"
        target = op.location("shared")
        if rank:
            boxer = tensor_box(op, rank, is_im2col, offsets, True)
        else:
            boxer = range_box(op.location("shared" if is_near else "global"), op.source(U32))
        barrier = op.location("shared")
        if is_im2col:
            offsets += [op.reader(each, TYPES["u16"]) for each in op.items(rank - 2)]
        step = _load(op, target, boxer, barrier, is_near)
    skip_hints(op)
    return step
