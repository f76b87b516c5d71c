"""Barriers that live in shared memory, on which `cuda::barrier` and `cuda::pipeline` are built.

The layout of their 64 bits is unspecified. Here, from the top, are four bits of the phase and
20 each of the arrivals that a phase expects, those that this one needs, and the bytes it is owed.
"""

import functools
from collections.abc import Callable

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._decoder import Decoder, typed
from halotile.emulator._instructions.atomic import one_by_one
from halotile.emulator._instructions.memory import COST, SCOPES
from halotile.emulator._memory import Site
from halotile.emulator._state import Group, Step, uniform
from halotile.emulator._types import B64, PRED, U32, Type

_BITS = 20
_FIELD = (1 << _BITS) - 1
ZERO, ONE = uniform(0, np.uint32), uniform(1, np.uint32)


def _advanced(drops: bool, state: int, count: int, owed: int) -> int:
    phase, expected, pending, balance = (state >> n * _BITS & _FIELD for n in (3, 2, 1, 0))
    expected, pending = expected - drops * count & _FIELD, pending - count & _FIELD
    balance = balance + owed & _FIELD
    if pending == balance == 0:
        phase, pending = phase + 1 & 15, expected
    return ((phase << _BITS | expected) << _BITS | pending) << _BITS | balance


def advance(op: Decoder, where: str) -> Callable[[Group, Array, Array], Array]:
    """Take the operand `[barrier]`. Return the function that tells it of arrivals and of bytes."""
    where, base, offset = op.location(where)
    site = Site(op.instruction, where, 8, strong=True)
    drops = ".arrive_drop" in op.instruction.opcode
    apply = functools.partial(one_by_one, functools.partial(_advanced, drops))

    def tell(group: Group, arrivals: Array, owed: Array) -> Array:
        lanes, memory = group.lanes, group.batch.memory
        memory.clock.release()
        amounts = [lanes.pick(arrivals), lanes.pick(owed)]
        found = memory.update(site, lanes, base(group), offset, amounts, apply, reads=True)
        return lanes.place(found)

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
        counts = group.lanes.pick(count(group) & _FIELD).astype(np.uint64)
        states = (counts << _BITS | counts) << _BITS
        group.batch.memory.store(site, group.lanes, base(group), offset, states)

    return step


def _test(op: Decoder) -> Step:
    """Whether the phase of an earlier state, or that of a given parity, is over."""
    write, (where, base, offset) = op.target(PRED), op.location(op.space())
    by_parity = op.option("parity")
    earlier = op.source(U32 if by_parity else B64)
    site = Site(op.instruction, where, 8, strong=True)
    if op.has_more:
        op.source(U32)  # how long the hardware may wait

    def step(group: Group) -> None:
        lanes, memory = group.lanes, group.batch.memory
        phase = lanes.place(memory.load(site, lanes, base(group), offset)) >> 3 * _BITS
        mark = earlier(group)
        is_over = (phase ^ mark) & 1 == 1 if by_parity else phase != mark >> 3 * _BITS
        write(group, is_over)
        if passed := lanes.where(is_over):
            memory.clock.acquire(passed)

    return step


@typed("mbarrier", ["b64"])
def mbarrier(op: Decoder, t: Type) -> Step:
    op.ignore(*SCOPES, "release", "acquire", "relaxed", "noComplete")
    op.cost = 2 * COST
    if op.option("init"):
        return _initialise(op)
    if op.option("test_wait", "try_wait"):
        return _test(op)
    if op.option("pending_count"):
        return op.compute(lambda state: (state >> _BITS & _FIELD).astype(np.uint32), U32, t)
    if op.option("inval"):
        op.location(op.space())
        return lambda group: None
    return _arrive(op) if op.option("arrive", "arrive_drop") else _expect(op)
