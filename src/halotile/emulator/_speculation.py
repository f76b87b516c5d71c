"""Loads that the compiler may have added, and that must raise no alarm by themselves.

For `i < n ? tile[3] : 0` a compiler loads `tile[3]` in every thread and then selects, because a
fixed place in a variable is always safe to read. Such a load is checked where its value is used,
and only for the threads that use it. No load moves across a barrier, so one whose value is live
at a barrier was in the source, and is checked where it stands.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from halotile.emulator._blocks import BasicBlock, Decoded
from halotile.emulator._decoder import Load
from halotile.emulator._memory import Site
from halotile.emulator._state import Group, Step
from halotile.emulator._syntax import Instruction, Register

_DEPTH = 4  # compilers speculate only a few instructions
# After one of these, memory may rightly have changed between a load and a distant use.
_FENCES = re.compile(r"^(membar|fence|mbarrier|cp)\b|\.(release|acq_rel|exch|cas)\b")


class _Use(NamedTuple):
    instruction: Instruction
    predicate: int | None = None  # the use counts only where this register has the value `when`
    when: bool = True


class _Uses:
    def __init__(self, blocks: Sequence[BasicBlock], live_at_barriers: int) -> None:
        self.readers = defaultdict[int, list[tuple[BasicBlock, Decoded]]](list)
        self._writes = Counter[int]()
        self._live_at_barriers = live_at_barriers
        self._entry, self._has_fences = blocks[0], False
        for block in blocks:
            for each in block.code:
                self._has_fences |= bool(_FENCES.search(each.instruction.opcode))
                self._writes.update(each.defines)
                for index in set(each.uses):
                    self.readers[index].append((block, each))

    def conditional(self, register: int, home: BasicBlock, depth: int = 0) -> list[_Use] | None:
        """Where a value is used, or None if every thread that computes it may be using it."""
        if self._live_at_barriers >> register & 1 or depth > _DEPTH:
            return None
        if self._writes[register] > 1 and (depth or not self._comes_first(home, register)):
            return None
        found, seen = [], set()
        for block, each in self.readers[register]:
            if choice := _choice(each.instruction, register):
                found.append(choice)
            elif block is not home and not self._has_fences:
                found += [_Use(each.instruction)] * (block not in seen)
                seen.add(block)
            elif block is home and each.is_pure and len(each.defines) == 1:
                later = self.conditional(each.defines[0], home, depth + 1)
                # Arithmetic whose result merely leaves the block is ordinary work.
                if later is None or any(use.predicate is None for use in later):
                    return None
                found += later
            else:
                return None
        return found

    def _comes_first(self, home: BasicBlock, register: int) -> bool:
        """Whether every thread that reads a register has been through a block."""
        avoiding = self._entry.reach(avoiding=home) if home is not self._entry else set()
        return not any(block in avoiding for block, _ in self.readers[register])


def _choice(instruction: Instruction, register: int) -> _Use | None:
    """The use of a register by an instruction that may discard it."""
    indices = [each.index if isinstance(each, Register) else None for each in instruction.operands]
    if indices[1:].count(register) != 1:
        return None
    place = indices.index(register, 1)
    if instruction.opcode.startswith("selp") and place < 3:
        return _Use(instruction, indices[3], place == 1)
    if instruction.opcode in ("and.pred", "or.pred"):
        return _Use(instruction, indices[3 - place], instruction.opcode == "and.pred")
    return None


def _check(load: Load, element: int, use: _Use) -> Step:
    whole, (_, base, offset) = load.site, load.location
    size = whole.size // len(load.registers)
    site = Site(whole.instruction, whole.space, size, may_pad=(whole.may_pad[element],))

    def step(group: Group) -> None:
        lanes = group.lanes
        users = (
            lanes
            if use.predicate is None
            else lanes.where(group.registers[use.predicate] == use.when)
        )
        if users:
            group.batch.memory.check_load(site, users, base(group), offset + element * size)

    return step


def defer_checks(
    blocks: Sequence[BasicBlock], live_at_barriers: int
) -> dict[Instruction, list[tuple[Step, Instruction]]]:
    """The checks to make before each instruction, with the loads that they stand for."""
    uses = _Uses(blocks, live_at_barriers)
    checks = defaultdict(list)
    for block, each, load in ((b, d, d.load) for b in blocks for d in b.code if d.load):
        readers = [uses.readers[index] if index else [] for index in load.registers]
        load.site.needed = tuple(map(bool, readers))
        load.site.may_pad = tuple(
            all(reader.instruction.opcode.startswith("st.") for _, reader in some)
            for some in readers
        )
        if not load.is_fixed or load.site.strong or each.guard:
            continue
        plans = [uses.conditional(index, block) if index else [] for index in load.registers]
        if any(plan is not None for plan in plans):
            load.site.is_checked = False
            for element, plan in enumerate(plans):
                for use in [_Use(each.instruction)] if plan is None else plan:
                    checks[use.instruction].append((_check(load, element, use), each.instruction))
    return checks
