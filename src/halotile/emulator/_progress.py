"""Telling a long loop from an endless one.

A launch that has used its allowance of work is watched. A loop is stuck if the registers that steer
it come back to values that they had, and memory, if that steers it too, does not change.
"""

import math
from collections.abc import Set
from typing import NamedTuple

from halotile.emulator._blocks import BasicBlock
from halotile.emulator._faults import Fault
from halotile.emulator._state import Group, Lap, Leave
from halotile.emulator._syntax import Name

_ALLOWANCES = 30  # after this many, a loop that seems to get somewhere is stopped too


class Budget(NamedTuple):
    steps: float = math.inf  # as the user gave it
    work: float = math.inf  # the allowance, in `Decoder.cost`


def find_steering(latch: BasicBlock, loop: Set[BasicBlock]) -> None:
    """Note on a loop's latch what can decide whether it ends."""
    code = [each for block in loop for each in block.code]
    ends = [block for block in loop if block.end]
    can_end = any(isinstance(b.end, Leave) or set(b.successors) - loop - {latch} for b in ends)
    steering = {index for block in ends for index in block.code[-1].uses} if can_end else set()
    size = -1
    while size != len(steering):
        size = len(steering)
        for each in code:
            if not steering.isdisjoint(each.defines):
                steering.update(each.uses)
                names = (x.text for x in each.instruction.operands if isinstance(x, Name))
                latch.is_timed |= any(name.startswith(("%clock", "%globaltimer")) for name in names)
                latch.hears_others |= not each.is_pure
    latch.steering = tuple(sorted(steering))


class Watch:
    def __init__(self, budget: Budget) -> None:
        self._budget, self.steps = budget, 0
        self.is_on = False
        self._quiet_since = self._changes = 0  # the work at which memory last changed

    def before_block(self, group: Group) -> None:
        batch, budget = group.batch, self._budget
        self.steps += len(group.block.code)
        if self.steps > budget.steps or batch.work > _ALLOWANCES * budget.work:
            raise self._timeout(group, ": pass a larger max_steps if its loop does end")
        self.is_on = batch.work > budget.work
        if self.is_on:
            if self._changes != batch.memory.changes or not self._quiet_since:
                self._changes, self._quiet_since = batch.memory.changes, batch.work
            rank, path = group.block.rank, group.path
            group.laps = tuple(
                lap
                for lap in group.laps
                if (lap.path == path and rank in lap.ranks) or len(lap.path) < len(path)
            )

    def at_latch(self, group: Group) -> None:
        """Brent's search for a cycle: compare with the state at the last power of two."""
        latch = group.block
        assert latch.next
        ranks, registers = range(latch.next.rank, latch.rank + 1), group.registers
        values = (group.lanes.pick(registers[i]) for i in latch.steering if i in registers)
        state = hash(b"".join(each.tobytes() for each in (group.lanes.index, *values)))
        others = tuple(lap for lap in group.laps if (lap.ranks, lap.path) != (ranks, group.path))
        lap = next((each for each in group.laps if each not in others), None)
        is_quiet = group.batch.work - self._quiet_since > self._budget.work / 8
        if (
            lap
            and lap.state == state
            and not latch.is_timed
            and (is_quiet or not latch.hears_others)
        ):
            advice = ", in a loop that makes no progress: pass max_steps if it does end"
            raise self._timeout(group, advice)
        count = lap.number + 1 if lap else 1
        kept = lap.state if lap and count & count - 1 else state
        group.laps = (*others, Lap(ranks, group.path, count, kept))

    def _timeout(self, group: Group, advice: str) -> Fault:
        detail = f"is still running after {self.steps:,} steps{advice}"
        return Fault("timeout", group.lanes.first(), detail)
