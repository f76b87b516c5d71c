"""The assembler's own unrolling, which regroups the lanes of a loop whose length differs by lane.

It runs a small, counted loop four trips at a time, then two, and then one. A lane with too few
trips left waits for the smaller copy, so a warp makes more requests than its longest lane does.
The rules here were read from the machine code of ptxas 13 for sm_90.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._blocks import BasicBlock, Decoded
from halotile.emulator._lanes import Lanes
from halotile.emulator._state import Group
from halotile.emulator._syntax import Number, Operand, Register
from halotile.emulator._types import TYPES

_COPIES = 4, 2
_MOST_SIZE = 60  # instructions, of which a move counts for none
_EXTRA_SIZE = {"mov": -1, "ld": 2, "st": 4}
_CALLING = ("div", "rem", "rcp", "sqrt")  # they become branches or long runs of code
# For each comparison that keeps a loop going: the sign of its step, and how far past the bound
# the counter then stops.
_COMPARISONS = {"lt": (1, 0), "le": (1, 1), "gt": (-1, 0), "ge": (-1, -1), "ne": (0, 0)}


class CountedLoop(NamedTuple):
    counter: Register
    step: int
    bound: Operand
    overshoot: int
    dtype: np.dtype[Any]  # of the comparison

    def next_copy(self, group: Group) -> tuple[int, Lanes]:
        """How many trips come next with no test between them, and who takes them."""
        distance = self._read(group, self.bound) + self.overshoot - self._read(group, self.counter)
        if distance.size > 1:
            trips = -(-distance // self.step)
            for copies in _COPIES:
                if lanes := group.lanes.where(trips >= copies):
                    return copies, lanes
        return 1, group.lanes

    def _read(self, group: Group, operand: Operand) -> Array:
        if isinstance(operand, Register):
            bits = group.registers[operand.index]
        else:
            assert isinstance(operand, Number)
            bits = np.array([[int(operand.value) % 2**32]], np.uint32)
        return bits.view(self.dtype).astype(np.int64)


def mark_unrolled_loops(blocks: Sequence[BasicBlock]) -> None:
    for block in blocks:
        latch = block.targets[0] if len(block.targets) == 1 else None
        if latch and not latch.code and latch.next is block and _is_small(block.code[:-1]):
            block.unrolled = _counted(block.code)


def _is_small(code: list[Decoded]) -> bool:
    names = [each.instruction.opcode.partition(".")[0] for each in code]
    accesses = [each for each in code if not each.is_pure]
    return (
        bool(accesses)
        and all(each.site and not each.site.strong for each in accesses)
        and not any(each.instruction.is_kept_rolled for each in code)
        and set(names).isdisjoint(_CALLING)
        and sum(1 + _EXTRA_SIZE.get(name, 0) for name in names) <= _MOST_SIZE
    )


def _counted(code: list[Decoded]) -> CountedLoop | None:
    """If it ends by `counter += step; if (counter < bound) repeat`, or with another comparison."""

    def writers(operand: Operand | None) -> list[int]:
        index = operand.index if isinstance(operand, Register) else None
        return [at for at, each in enumerate(code) if index in each.defines]

    if len(tests := writers(code[-1].instruction.guard)) != 1:
        return None
    test = code[tests[0]].instruction
    match test.opcode.split("."), test.operands, test.guard:
        case ["setp", name, "s32" | "u32" as kind], [
            Register(),
            Register() as counter,
            bound,
        ], None:
            adds = writers(counter)
        case _:
            return None
    is_fixed = isinstance(bound, Register | Number) and not writers(bound)
    if name not in _COMPARISONS or not is_fixed or len(adds) != 1 or adds[0] > tests[0]:
        return None
    add, (sign, overshoot) = code[adds[0]].instruction, _COMPARISONS[name]
    match add.opcode, add.operands, add.guard:
        case "add.s32", [_, source, Number(int(value), 0)], None if source == counter:
            step = (value + 2**31) % 2**32 - 2**31
            if step and step * sign >= 0:
                return CountedLoop(counter, step, bound, overshoot, TYPES[kind].dtype)
    return None
