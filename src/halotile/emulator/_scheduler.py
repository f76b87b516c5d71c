"""Running one batch of blocks to its end."""

from collections import Counter
from collections.abc import Callable
from typing import Protocol

import numpy as np

from halotile._core.elements import Array
from halotile.emulator import _calls, _collectives, _meeting, _propagation
from halotile.emulator._blocks import BasicBlock
from halotile.emulator._faults import Fault
from halotile.emulator._flow import Routine
from halotile.emulator._lanes import Lanes
from halotile.emulator._progress import Budget, Watch
from halotile.emulator._state import (
    Barrier,
    Batch,
    Collective,
    FunctionCall,
    Group,
    Jump,
    Leave,
    Wait,
)
from halotile.emulator._syntax import Function, Instruction

_PATIENCE = 64  # rounds of a polling loop, after which others run even though it changes memory
Place = tuple[int, ...]


class Linker(Protocol):
    def routine(self, function: Function) -> Routine: ...
    def function_at(self, address: int) -> Function | None: ...
    def work_after(self, barrier: BasicBlock, block: BasicBlock) -> Instruction | None: ...


class Scheduler:
    def __init__(self, batch: Batch, linker: Linker, budget: Budget, issued: Counter[BasicBlock]):
        self.instruction: Instruction | None = None  # the one that is running
        self._batch, self._linker, self._issued = batch, linker, issued
        self._watch = Watch(budget)
        self._ready: dict[Place, Group] = {}
        self._waiting: dict[Place, Group] = {}  # at the end of their block, for other threads
        self._resting: list[Group] = []  # in loops that poll
        self._named = _meeting.NamedBarriers(batch.memory.clock)
        self._polls = self._changes_seen = 0
        self._stalls = 0  # how often all threads have waited since memory last changed
        self._stall: tuple[int, Instruction, Fault] | None = None

    @property
    def _alive(self) -> Lanes:
        return self._batch.alive

    def run(self, kernel: Routine) -> None:
        group = Group(self._batch, self._alive, kernel.entry, dict(kernel.registers))
        self._enter(group, kernel.entry)
        ready = self._ready
        try:
            while ready or self._unblock():
                self._run_block(ready.pop(min(ready)))
        except Fault as fault:
            # A wait that traps when it has taken too long is better reported as the wait.
            if (
                fault.kind == "assert"
                and self._stall
                and self._stall[0] == self._batch.memory.changes
            ):
                _, self.instruction, stall = self._stall
                raise stall from None
            raise

    def _enter(self, group: Group, block: BasicBlock | None) -> None:
        assert block
        group.block = block
        self._put(group, self._ready)

    def _put(self, group: Group, groups: dict[Place, Group]) -> Group:
        there = groups.setdefault((*group.path, group.block.rank), group)
        if there is not group:
            there.absorb(group)
        return there

    def _run_block(self, group: Group) -> None:
        block = group.block
        if group.doubts:
            _propagation.enter_block(group)
        if not block.code:
            return self._go_round(group)
        trips, lanes = block.unrolled.next_copy(group) if block.unrolled else (1, group.lanes)
        if lanes is not group.lanes:
            group, others = group.part(lanes), group
            others.lanes -= lanes
            self._enter(others, block.targets[0])
        for _ in range(trips):
            self._run_code(group)
        taken: Group | None = group
        if block.guard:
            taken, skipped = group.split(group.lanes.where(block.guard(group)))
            if skipped:
                self._enter(skipped, block.next)
        if taken:
            self._end_block(taken)

    def _run_code(self, group: Group) -> None:
        block, batch, registers = group.block, self._batch, group.registers
        self.instruction = block.code[0].instruction
        if self._waiting:
            self._refuse_bypass(group)
        self._issued[block] += group.lanes.warps
        batch.work += block.cost
        self._watch.before_block(group)
        batch.memory.use_stack(group.frame + block.frame.size, group.lanes)
        doubts = group.doubts
        for step, dead, decoded in block.steps:
            self.instruction = decoded.instruction
            if doubts:
                _propagation.run_step(group, decoded, step)
            else:
                step(group)
            for index in dead:
                registers.pop(index, None)
            if doubts:
                _propagation.forget(group, dead)
        last = block.code[-1]
        self.instruction = last.instruction
        if doubts and block.end:
            _propagation.end_block(group, last)

    def _refuse_bypass(self, group: Group) -> None:
        for waiting in self._waiting.values():
            end = waiting.block.end
            if isinstance(end, Barrier) and not end.threads and waiting.path == group.path == ():
                store = self._linker.work_after(waiting.block, group.block)
                if store and (left := waiting.lanes.where(group.lanes.per_block > 0)):
                    self.instruction = waiting.block.code[-1].instruction
                    other = group.lanes.first(left.per_block > 0), store
                    detail = "waits at this barrier, but {other} skips it and goes on ({there})"
                    raise Fault("barrier", left.first(), detail, other)

    def _end_block(self, group: Group) -> None:
        block = group.block
        match block.end:
            case None:
                self._enter(group, block.next)
            case Jump(choice=None):
                self._enter(group, block.targets[0])
            case Jump(choice=choice) if choice:
                self._branch(group, choice(group), self._jump)
            case Leave(is_exit) if is_exit or not group.callers:
                self._batch.alive -= group.lanes
                self._batch.memory.visits.check_exit(group.lanes, self._alive)
            case Leave():
                self._enter(group, _calls.leave(group))
            case FunctionCall(callee=Function() as callee):
                self._call(group, callee)
            case FunctionCall(callee=pointer) if callable(pointer):
                self._branch(group, pointer(group), self._call_address)
            case Barrier(waits=False) as barrier:
                self._named.arrive(group, barrier)
                self._enter(group, block.next)
            case _:
                self._try_to_meet(self._put(group, self._waiting))

    def _go_round(self, group: Group) -> None:
        """Start a loop again, unless it is only waiting for threads that could run instead."""
        if self._watch.is_on:
            self._watch.at_latch(group)
        if group.block.polls and group.lanes.count < self._alive.count:
            self._polls += 1
            seen, self._changes_seen = self._changes_seen, self._batch.memory.changes
            if seen == self._changes_seen or self._polls % _PATIENCE == 0:
                return self._resting.append(group)
        self._enter(group, group.block.next)

    def _branch(self, group: Group, values: Array, go: Callable[[Group, int], None]) -> None:
        for value in np.unique(group.lanes.pick(values)).tolist():
            if lanes := group.lanes.where(values == value):
                go(group.part(lanes), value)

    def _jump(self, group: Group, choice: int) -> None:
        if choice >= len(group.block.targets):
            raise Fault("out-of-bounds", group.lanes.first(), "jumps past the end of its table")
        self._enter(group, group.block.targets[choice])

    def _call_address(self, group: Group, address: int) -> None:
        function = self._linker.function_at(address)
        if function is None:
            detail = f"calls address {address:#x}, where there is no function"
            raise Fault("out-of-bounds", group.lanes.first(), detail)
        self._call(group, function, address)

    def _call(self, group: Group, function: Function, address: int = 0) -> None:
        routine = self._linker.routine(function)
        _calls.enter(group, function, routine, address)
        self._enter(group, routine.entry)

    def _try_to_meet(self, group: Group) -> None:
        end = group.block.end
        self.instruction = group.block.code[-1].instruction
        if isinstance(end, Wait):
            if lanes := group.lanes.where(end.is_ready(group)):
                self._pass(self._free(group, lanes))
        elif isinstance(end, Collective):
            members = _meeting.members_of(group, end)
            if end.is_warpgroup:
                lanes = _meeting.complete_warpgroups(group.lanes)
            else:
                lanes = _meeting.complete_warps(group.lanes, members, self._alive)
            if lanes:
                self._perform([self._free(group, lanes)], lanes, members)
        elif isinstance(end, Barrier) and end.threads is None:
            lanes = _meeting.complete_blocks(group.lanes, self._alive)
            if lanes:
                self._batch.memory.clock.block_barrier(lanes, lanes.count == self._alive.count)
                self._pass(self._free(group, lanes))

    def _free(self, group: Group, lanes: Lanes) -> Group:
        """Take some of a waiting group's threads out of it."""
        free, others = group.split(lanes)
        assert free
        if not others:
            del self._waiting[(*group.path, group.block.rank)]
        return free

    def _pass(self, group: Group) -> None:
        barrier = group.block.end
        if isinstance(barrier, Barrier | Wait) and barrier.then:
            barrier.then(group)
        self._enter(group, group.block.next)

    def _perform(self, groups: list[Group], lanes: Lanes, members: Array) -> None:
        _collectives.perform(groups, lanes, members)
        for group in groups:
            self._enter(group, group.block.next)

    def _unblock(self) -> bool:
        """With no thread ready, find some that can run. Return False if all have exited."""
        for group in list(self._waiting.values()):
            self._try_to_meet(group)
        if not self._ready and self._waiting:
            self._meet_across_places()
            self._meet_at_named_barriers()
        if not self._ready:
            self._give_up_waits()
            resting, self._resting = self._resting, []
            for group in resting:
                self._enter(group, group.block.next)
        if self._waiting and not self._ready:
            group, fault = _meeting.deadlock(list(self._waiting.values()), self._alive)
            self.instruction = group.block.code[-1].instruction
            raise fault
        return bool(self._ready)

    def _give_up_waits(self) -> None:
        """A `try_wait` fails in the end. If the threads only come back to it, they are stuck."""
        ends = ((group, group.block.end) for group in self._waiting.values())
        waits = [(group, end) for group, end in ends if isinstance(end, Wait) and end.may_give_up]
        if not waits:
            return
        changes = self._batch.memory.changes
        self._stalls = self._stalls + 1 if self._stall and self._stall[0] == changes else 0
        fault = _meeting.endless_wait(waits)
        self._stall = changes, waits[0][0].block.code[-1].instruction, fault
        if self._stalls > _PATIENCE:
            self.instruction = self._stall[1]
            raise fault
        for group, _ in waits:
            self.instruction = group.block.code[-1].instruction
            self._pass(self._free(group, group.lanes))

    def _meet_across_places(self) -> None:
        """Lanes may meet at different copies of one warp instruction, such as `__syncwarp`."""
        alike: dict[str, list[tuple[Group, Collective]]] = {}
        for group in self._waiting.values():
            if isinstance(end := group.block.end, Collective) and end.members:
                alike.setdefault(group.block.code[-1].instruction.opcode, []).append((group, end))
        for (first, end), *others in alike.values():
            present, members = first.lanes, _meeting.members_of(first, end)
            for group, end in others:
                members = group.lanes.select(_meeting.members_of(group, end), members)
                present |= group.lanes
            if lanes := _meeting.complete_warps(present, members, self._alive):
                parts = ((g, g.lanes.where(lanes.mask)) for g in [first, *dict(others)])
                self._perform([self._free(g, part) for g, part in parts if part], lanes, members)

    def _meet_at_named_barriers(self) -> None:
        ends = ((group, group.block.end) for group in self._waiting.values())
        waiting = [(group, end) for group, end in ends if isinstance(end, Barrier) and end.threads]
        if waiting:
            free = self._named.release(waiting, self._alive)
            for group, _ in waiting:
                if lanes := group.lanes.where(free):
                    self._pass(self._free(group, lanes))
