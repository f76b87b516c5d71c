"""`cp.async`: copies from global to shared memory that land as late as the rules allow.

The bytes move at once, but are marked as in flight until their own thread has waited for them. Any
use before then is a race, so no kernel can tell that they came early.
"""

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._access import Site
from halotile.emulator._decoder import Decoder, instruction
from halotile.emulator._faults import Fault
from halotile.emulator._instructions.bulk import bulk
from halotile.emulator._instructions.mbarrier import ONE, ZERO, advance
from halotile.emulator._instructions.memory import COST, hint, skip_hints
from halotile.emulator._lanes import Lanes
from halotile.emulator._state import Batch, Copy, Group, Reader, Step, uniform
from halotile.emulator._syntax import Negated, Register
from halotile.emulator._types import PRED, U32


@instruction("cp")
def asynchronous(op: Decoder) -> Step:
    reduces = bool(op.option("reduce"))
    op.require("async")
    op.cost = COST
    if op.option("bulk"):
        return hint(op) if op.option("prefetch") else bulk(op, reduces)
    if op.option("commit_group"):
        return _commit
    if op.option("wait_all"):
        return lambda group: land(group.batch, group.lanes, group.batch.committed + 1)
    if op.option("wait_group"):
        pending = op.constant(1 << 16)
        return lambda group: land(group.batch, group.lanes, group.batch.committed - pending)
    if op.option("mbarrier"):
        return _arrive_when_done(op)
    op.require("ca", "cg")
    return _copy(op)


def _arrive_when_done(op: Decoder) -> Step:
    """The copies land at once. Other threads must still wait at the barrier to see them."""
    op.require("arrive")
    op.require("b64")
    counts, tell = op.option("noinc"), advance(op, op.space())

    def step(group: Group) -> None:
        land(group.batch, group.lanes, group.batch.committed + 1)
        if counts:
            tell(group, ONE, ZERO)

    return step


def _commit(group: Group) -> None:
    batch, lanes = group.batch, group.lanes
    batch.committed = batch.committed + (1 if lanes is batch.geometry.everyone else lanes.mask)


def land(batch: Batch, lanes: Lanes, before: Array) -> None:
    """Finish the copies that these lanes issued in groups before a given one."""
    copies, batch.copies = batch.copies, []
    for part, number, flying in copies:
        done = flying.where(number < before)
        if done and lanes is not flying:
            done = done.where(lanes.mask)
        if done:
            access = part.access
            if done is not part.lanes:
                chosen = np.searchsorted(access.threads, done.threads)
                access = access._replace(threads=done.threads, items=access.items[chosen])
            assert part.region.shadow
            part.region.shadow.land(access)
        if done is not flying:
            batch.copies.append(Copy(part, number, flying - done if done else flying))


def _source_size(op: Decoder, size: int) -> Reader:
    """How many bytes each lane reads. The rest of its copy is zero."""
    is_policy = len(op.instruction.operands) == 4 and "cache_hint" in op.instruction.opcode
    if not op.has_more or is_policy:
        whole = uniform(size, np.uint32)
        return lambda group: whole
    operand = op.peek()
    if isinstance(operand, Negated) or (isinstance(operand, Register) and operand.bits == 1):
        ignores = op.source(PRED)
        return lambda group: ~ignores(group) * np.uint32(size)
    return op.source(U32)


def _copy(op: Decoder) -> Step:
    op.require("shared", "shared::cta")
    op.require("global")
    target, source, size = op.location("shared"), op.location("global"), op.constant(16)
    if size not in (4, 8, 16):
        op.fail("copies 4, 8 or 16 bytes")
    source_size = _source_size(op, size)
    skip_hints(op)
    reading, writing = Site(op.instruction, "global", size), Site(op.instruction, "shared", size)
    op.cost = 3 * COST

    def step(group: Group) -> None:
        batch, lanes, lengths = group.batch, group.lanes, source_size(group)
        if strays := lanes.where(lengths > size):
            raise Fault(
                "out-of-bounds", strays.first(), f"reads more than the {size} bytes it copies"
            )
        address = source.base(group)
        if (whole := lanes.where(lengths == size)) is lanes:
            values = batch.memory.load(reading, lanes, address, source.offset)
        else:
            full = np.zeros(batch.geometry.size, f"V{size}")
            if whole:
                loaded = batch.memory.load(reading, whole, address, source.offset)
                full[whole.index] = loaded.view(full.dtype)
            if partial := lanes.where((lengths > 0) & (lengths < size)):
                rows = full.view(np.uint8).reshape(-1, size)
                start = address.view(np.int64) + source.offset
                _load_ragged(batch, reading, partial, start, lengths, rows)
            values = full if lanes.is_all else full.take(lanes.index)
        (part,) = batch.memory.store(
            writing, lanes, target.base(group), target.offset, values, in_flight=True
        )
        batch.copies.append(Copy(part, batch.committed, lanes))

    return step


def _load_ragged(
    batch: Batch, site: Site, lanes: Lanes, address: Array, lengths: Array, rows: Array
) -> None:
    """Fill the start of each lane's row, touching no byte past its length."""
    if strays := lanes.where(address % site.size != 0):
        detail = f"copies from an address that is not a multiple of {site.size}"
        raise Fault("misaligned", strays.first(), detail)
    for size in (8, 4, 2, 1):
        if chosen := lanes.where(lengths & size != 0):
            start = lengths // (2 * size) * (2 * size)
            piece = Site(site.instruction, site.space, size)
            loaded = batch.memory.load(piece, chosen, address + start, 0)
            rows.view(loaded.dtype)[chosen.index, chosen.pick(start) // size] = loaded
