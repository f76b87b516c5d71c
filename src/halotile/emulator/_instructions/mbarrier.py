"""Barriers that live in shared memory, on which pipelines and `cuda::barrier` are built.

The layout of their 64 bits is unspecified. Here, from the top, are three bits of the phase, 20 each
of the arrivals that a phase expects and those that this one needs, and 21 of the bytes it is owed.
"""

import functools
from collections.abc import Callable

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator._access import Site
from halotile.emulator._decoder import Decoder, typed
from halotile.emulator._faults import Fault
from halotile.emulator._instructions.atomic import one_by_one
from halotile.emulator._instructions.memory import COST, SCOPES
from halotile.emulator._lanes import Lanes
from halotile.emulator._ordering import TIME_SHIFT
from halotile.emulator._regions import SHARED, Region
from halotile.emulator._state import Batch, Group, Step, Wait, uniform
from halotile.emulator._types import B64, PRED, U32, Type
from halotile.emulator._vector_clocks import joined

_PENDING, _EXPECTED, _PHASE = 21, 41, 61  # where the fields start
_COUNT, _BYTES = (1 << 20) - 1, (1 << 21) - 1
ZERO, ONE = uniform(0, np.uint32), uniform(1, np.uint32)


def _advanced(drops: bool, state: int, count: int, owed: int) -> int:
    phase, expected = state >> _PHASE, (state >> _EXPECTED) - drops * count & _COUNT
    pending, balance = (state >> _PENDING) - count & _COUNT, state + owed & _BYTES
    if pending == balance == 0:
        phase, pending = phase + 1 & 7, expected
    return phase << _PHASE | expected << _EXPECTED | pending << _PENDING | balance


def _states(batch: Batch) -> Array:
    return batch.memory.regions[SHARED].items(8)


def cells(batch: Batch, site: Site, lanes: Lanes, address: Array, offset: int) -> Array:
    """Each lane's barrier, as an index among the eight-byte items of all shared memory."""
    parts = batch.memory.parts(site, lanes, address, offset, "uses a barrier in")
    if any(part.region.space != "shared" for part in parts):
        raise Fault("out-of-bounds", lanes.first(), "uses an mbarrier outside shared memory")
    return parts[0].access.items


def column_of(batch: Batch, cell: int) -> int:
    """The agent that stands for the copies that complete on a barrier."""
    per_cluster = batch.memory.regions[SHARED].stride // 8 * batch.geometry.cluster.size
    return batch.memory.clock.vectors.barrier_column(cell % per_cluster)


def signal(
    batch: Batch,
    site: Site,
    lanes: Lanes,
    address: Array,
    offset: int,
    arrivals: Array,
    owed: Array,
) -> Array:
    """Tell barriers of arrivals and of bytes. Return the states that they had."""
    opcode, clock = site.instruction.opcode, batch.memory.clock
    places = cells(batch, site, lanes, address, offset)
    advanced = functools.partial(_advanced, ".arrive_drop" in opcode)

    def apply(region: Region, *arguments: Array) -> Array:
        return one_by_one(advanced, *arguments)

    amounts = [lanes.pick(arrivals), lanes.pick(owed)]
    found = batch.memory.update(site, lanes, address, offset, amounts, apply, reads=True)
    if (is_surplus := amounts[0] > (found >> _PENDING & _COUNT)).any():
        detail = "arrives at an mbarrier whose phase has had all the arrivals that it expects"
        raise Fault("barrier", lanes.threads[is_surplus.argmax()], detail)
    warps = lanes.index // WARP
    for cell, first in zip(
        *(x.tolist() for x in np.unique(places, return_index=True)), strict=True
    ):
        column = column_of(batch, cell)
        _require_initialised(batch, cell, lanes.threads[places == cell])
        vector = clock.publish(np.unique(warps[places == cell])).max(axis=0)
        if "complete_tx" in opcode:
            vector[column] = clock.tick()
        gathered = batch.gathered[cell] = joined(batch.gathered.get(cell), vector)
        if _states(batch)[cell] >> _PHASE != found[first] >> _PHASE:
            batch.completed[cell] = gathered
    return found


def _require_initialised(batch: Batch, cell: int, threads: Array) -> None:
    """The race check alone would miss this, once an arrival has taken the place of the store."""
    if stamp := batch.initialised.get(cell):
        clock = batch.memory.clock
        is_early = ~clock.precedes(np.full(len(threads), stamp), threads)
        if is_early.any():
            detail = "uses an mbarrier that {other} set up ({there}) with no barrier between them"
            raise Fault("race", threads[is_early.argmax()], detail, clock.origin(stamp))


def advance(op: Decoder, where: str) -> Callable[[Group, Array, Array], Array]:
    """Take the operand `[barrier]`. Return the function that tells it of arrivals and of bytes."""
    where, base, offset = op.location(where)
    site = Site(op.instruction, where, 8, strong=True)

    def tell(group: Group, arrivals: Array, owed: Array) -> Array:
        lanes = group.lanes
        return lanes.place(signal(group.batch, site, lanes, base(group), offset, arrivals, owed))

    return tell


def _arrive(op: Decoder) -> Step:
    write, tell = op.target(B64), advance(op, op.space())
    amount = op.source(U32) if op.has_more else lambda group: ONE
    if op.option("expect_tx"):
        return lambda group: write(group, tell(group, ONE, amount(group)))
    return lambda group: write(group, tell(group, amount(group), ZERO))


def _expect(op: Decoder) -> Step:
    tell, amount = advance(op, op.space()), op.source(U32)
    sign = np.positive if op.require("expect_tx", "complete_tx") == "expect_tx" else np.negative

    def step(group: Group) -> None:
        tell(group, ZERO, sign(amount(group)))

    return step


def _initialise(op: Decoder) -> Step:
    where, base, offset = op.location(op.space())
    count, site = op.source(U32), Site(op.instruction, where, 8)

    def step(group: Group) -> None:
        counts = group.lanes.pick(count(group) & _COUNT).astype(np.uint64)
        states = counts << _EXPECTED | counts << _PENDING
        batch = group.batch
        for _, access, _ in batch.memory.store(site, group.lanes, base(group), offset, states):
            stamps = access.threads | batch.memory.clock.tick(op.instruction) << TIME_SHIFT
            batch.initialised.update(zip(access.items.tolist(), stamps.tolist(), strict=True))

    return step


def _test(op: Decoder, may_block: bool) -> Step | Wait:
    """Whether the phase of an earlier state, or that of a given parity, is over."""
    write, (where, base, offset) = op.target(PRED), op.location(op.space())
    by_parity = op.option("parity")
    earlier = op.source(U32 if by_parity else B64)
    site = Site(op.instruction, where, 8, strong=True)
    if op.has_more:
        op.source(U32)  # how long the hardware may wait

    def places(group: Group) -> Array:
        return cells(group.batch, site, group.lanes, base(group), offset)

    def is_over(group: Group, states: Array) -> Array:
        phase, mark = group.lanes.place(states >> _PHASE), earlier(group)
        return np.asarray((phase ^ mark) & 1 == 1 if by_parity else phase != mark >> _PHASE)

    def step(group: Group) -> None:
        batch, lanes = group.batch, group.lanes
        result = is_over(group, batch.memory.load(site, lanes, base(group), offset))
        passed = lanes.pick(result)
        mine, warps = places(group)[passed], lanes.index[passed] // WARP
        for cell in np.unique(mine).tolist():
            if cell in batch.completed:
                batch.memory.clock.vectors.learn(
                    np.unique(warps[mine == cell]), batch.completed[cell]
                )
        write(group, result)

    def lack(group: Group) -> str:
        state = int(_states(group.batch)[places(group)[0]])
        owed = (state + _COUNT + 1 & _BYTES) - _COUNT - 1
        bytes_ = f"{owed} more bytes" if owed >= 0 else f"{-owed} bytes more than it was told of"
        arrivals = f"needs {state >> _PENDING & _COUNT} more arrivals"
        return f"an mbarrier that {arrivals} and {'has had ' * (owed < 0)}{bytes_}"

    if may_block:
        return Wait(lambda g: is_over(g, _states(g.batch)[places(g)]), step, lack, may_give_up=True)
    return step


@typed("mbarrier", ["b64"])
def mbarrier(op: Decoder, t: Type) -> Step | Wait:
    op.ignore(*SCOPES, "release", "acquire", "relaxed", "noComplete")
    op.cost = 2 * COST
    if op.option("init"):
        return _initialise(op)
    if wait := op.option("test_wait", "try_wait"):
        return _test(op, may_block=wait == "try_wait")
    if op.option("pending_count"):
        return op.compute(lambda state: (state >> _PENDING & _COUNT).astype(np.uint32), U32, t)
    if op.option("inval"):
        op.location(op.space())
        return lambda group: None
    return _arrive(op) if op.option("arrive", "arrive_drop") else _expect(op)
