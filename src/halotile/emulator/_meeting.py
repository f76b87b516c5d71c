"""Which of the threads that wait at barriers and warp instructions may go on.

Threads that have exited are waited for nowhere, as on a GPU.
"""

from collections.abc import Sequence

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator._faults import Fault
from halotile.emulator._lanes import FULL_MASK, WARPGROUP, Lanes, ballot
from halotile.emulator._ordering import Clock
from halotile.emulator._state import Barrier, Collective, Group, Wait, uniform
from halotile.emulator._vector_clocks import joined

_WHOLE_WARP = uniform(FULL_MASK, np.uint32)


def members_of(group: Group, collective: Collective) -> Array:
    """The mask that each lane gives to a warp instruction."""
    if collective.members is None:
        return _WHOLE_WARP
    members = collective.members(group)
    if members.size > 1 or members.item() != FULL_MASK:
        is_absent = members >> group.batch.geometry.lane_ids & 1 == 0
        if strangers := group.lanes.where(is_absent):
            mask = int(strangers.pick(members)[0])
            detail = f"is not in the mask {mask:#010x} that it gives to this warp instruction"
            raise Fault("barrier", strangers.first(), detail)
    return members


def complete_warps(lanes: Lanes, members: Array, alive: Lanes) -> Lanes | None:
    """Those of `lanes` whose members are all among them."""
    if lanes.count == alive.count:
        return lanes
    return lanes.where(members & alive.bits & ~lanes.bits == 0)


def complete_warpgroups(lanes: Lanes) -> Lanes | None:
    """Those of `lanes` whose four warps are all among them."""
    rows, whole = len(lanes.mask), lanes.geometry.width // WARPGROUP * WARPGROUP
    is_complete = np.zeros(lanes.mask.shape, bool)
    teams = lanes.mask[:, :whole].reshape(rows, -1, WARPGROUP).all(axis=2)
    is_complete[:, :whole] = teams.repeat(WARPGROUP, axis=1)
    return lanes.where(is_complete)


def require_whole_warps(lanes: Lanes) -> None:
    if lanes.count != WARP * lanes.warps:
        detail = "runs a matrix instruction, which needs all 32 threads of a warp, with fewer"
        raise Fault("barrier", lanes.first(lanes.bits != FULL_MASK), detail)


def complete_blocks(lanes: Lanes, alive: Lanes) -> Lanes | None:
    """Those of `lanes` whose blocks have no other running thread."""
    return lanes if lanes.count == alive.count else lanes.where(lanes.per_block == alive.per_block)


class NamedBarriers:
    """Barriers that count arrivals, with which some of a block's warps meet."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._gathered: dict[int, Array] = {}  # for each barrier, each block's vector clock
        self._arrived: dict[int, Array] = {}  # for each barrier, the threads of each block

    def arrive(self, group: Group, barrier: Barrier) -> None:
        geometry, numbers = group.batch.geometry, barrier.number(group)
        for number in np.unique(group.lanes.pick(numbers)).tolist():
            warps = ballot(geometry.spread(group.lanes.mask & (numbers == number))) != 0
            threads = WARP * warps.reshape(geometry.blocks, -1).sum(axis=1, keepdims=True)
            self._arrived[number] = self._arrived.get(number, 0) + threads
            self._gather(number, np.flatnonzero(warps))

    def _gather(self, number: int, warps: Array) -> Array:
        published, geometry = self._clock.publish(warps), self._clock.geometry
        new = np.zeros((geometry.blocks, published.shape[1]), published.dtype)
        np.maximum.at(new, warps // (geometry.width // WARP), published)
        self._gathered[number] = joined(self._gathered.get(number), new)
        return self._gathered[number]

    def release(self, waiting: Sequence[tuple[Group, Barrier]], alive: Lanes) -> Array:
        """The mask of the waiting threads whose barriers are full."""
        geometry = alive.geometry
        numbers, counts = np.full(geometry.shape, -1), np.zeros(geometry.shape, int)
        for group, barrier in waiting:
            assert barrier.threads
            numbers = np.where(group.lanes.mask, barrier.number(group), numbers)
            counts = np.where(group.lanes.mask, barrier.threads(group), counts)
        free = np.zeros(geometry.shape, bool)
        for number in np.unique(numbers[numbers >= 0]).tolist():
            here = numbers == number
            warps = (ballot(here) != 0).reshape(geometry.blocks, -1).sum(axis=1, keepdims=True)
            arrived = self._arrived.get(number, 0)
            expected = np.where(here, counts, 0).max(axis=1, keepdims=True)
            is_full = WARP * warps + arrived >= expected
            is_full |= here.sum(axis=1, keepdims=True) == alive.per_block
            is_full &= warps > 0
            used = np.where(is_full, np.clip(expected - WARP * warps, 0, arrived), 0)
            self._arrived[number] = arrived - used
            free |= here & is_full
            if len(leaving := np.flatnonzero(ballot(here & is_full))):
                rows = leaving // (geometry.width // WARP)
                self._clock.vectors.learn(leaving, self._gather(number, leaving)[rows])
        return free


def endless_wait(waits: Sequence[tuple[Group, Wait]]) -> Fault:
    """The fault of the first of some waits that nothing will end."""
    (group, wait), *others = waits
    detail = f"waits for ever at {wait.subject(group)}"
    if not others:
        return Fault("barrier", group.lanes.first(), detail)
    other, its_wait = others[0]
    detail += f", while {{other}} waits ({{there}}) at {its_wait.subject(other)}"
    witness = other.lanes.first(), other.block.code[-1].instruction
    return Fault("barrier", group.lanes.first(), detail, witness)


def deadlock(waiting: Sequence[Group], alive: Lanes) -> tuple[Group, Fault]:
    """Why nothing can run, and the group to blame."""
    group = min(waiting, key=lambda each: (isinstance(each.block.end, Barrier), each.block.rank))
    end, thread, width = group.block.end, group.lanes.first(), alive.geometry.width
    first = alive.geometry.first_thread
    if isinstance(end, Wait):
        span = width * alive.geometry.cluster.size
        start = thread - (thread - first) % span
        wanted, doing = list(range(start, start + span)), f"waits at {end.subject(group)}"
    elif isinstance(end, Collective) and end.is_warpgroup:
        start = thread - (thread - first) % width % WARPGROUP
        wanted = list(range(start, start + WARPGROUP))
        doing = "waits for all 128 threads of its warpgroup"
    elif isinstance(end, Collective):
        mask = int(group.lanes.pick(members_of(group, end))[0])
        start = thread - thread % WARP
        wanted = [start + lane for lane in range(WARP) if mask >> lane & 1]
        doing = f"waits for the lanes in its mask {mask:#010x}"
    else:
        start = thread - (thread - first) % width
        wanted = list(range(start, start + width))
        doing = "waits at this barrier"
    for other in waiting:
        absent = other.lanes.threads[np.isin(other.lanes.threads, wanted)]
        if other is not group and len(absent):
            detail = f"{doing}, but {{other}} never comes: it waits elsewhere ({{there}})"
            witness = int(absent[0]), other.block.code[-1].instruction
            return group, Fault("barrier", thread, detail, witness)
    return group, Fault("barrier", thread, f"{doing}, but too few threads come")
