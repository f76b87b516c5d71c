"""How doubts pass through instructions. A group that holds none never comes here."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._blocks import Decoded
from halotile.emulator._doubts import WARNING
from halotile.emulator._faults import Fault
from halotile.emulator._lanes import Lanes
from halotile.emulator._state import NO_DOUBT, Collective, Group, Step
from halotile.emulator._syntax import Instruction, Negated, Operand, Register, Several
from halotile.emulator._types import TYPES


def run_step(group: Group, decoded: Decoded, step: Step) -> None:
    doubts, instruction = group.doubts, decoded.instruction
    if doubts.keys().isdisjoint(decoded.uses):
        for index in decoded.defines:
            doubts.pop(index, None)
        return step(group)
    guard = _of(group, instruction.guard)
    lanes = group.lanes.where(decoded.guard(group)) if decoded.guard else group.lanes
    result = NO_DOUBT
    if decoded.is_pure and decoded.defines:
        result = _of_result(group, decoded)
    else:
        group.batch.memory.doubts.matter(group.lanes.pick(guard), is_branch=True)
        if lanes:
            _enter_memory(group, lanes, decoded)
    earlier = [doubts.pop(index, NO_DOUBT) for index in decoded.defines]
    step(group)
    for index, old in zip(decoded.defines, earlier, strict=True):
        new = doubts.pop(index, result)  # a load sets its own
        if decoded.guard:
            new = np.maximum(lanes.select(new, old) if lanes else old, guard)
        assign(group, index, new)


def assign(group: Group, register: int, doubts: Array) -> None:
    if doubts is not NO_DOUBT and group.lanes.where(doubts != 0):
        group.doubts[register] = doubts


def end_block(group: Group, last: Decoded) -> None:
    """Whatever a branch, a barrier or a warp instruction takes matters, but a shuffle's value."""
    matter, lanes = group.batch.memory.doubts.matter, group.lanes
    matter(lanes.pick(_of(group, last.instruction.guard)), is_branch=True)
    if not (isinstance(last.action, Collective) and last.action.route):
        matter(lanes.pick(_gravest(group, last.sources)), is_branch=True)
        forget(group, [*last.defines, *group.block.spent])


def shuffle(groups: Sequence[Group], lanes: Lanes, columns: Array, is_absent: Array) -> None:
    """Each lane has taken a value from the lane in `columns`, which may not have taken part."""
    geometry, given = lanes.geometry, NO_DOUBT
    for group in groups:
        operands = group.block.code[-1].instruction.operands
        given = group.lanes.select(_of(group, operands[1]), given)
    taken = np.take_along_axis(geometry.spread(given), geometry.spread(columns), axis=1)
    if absent := lanes.where(is_absent):
        threads, sources = absent.threads, absent.pick(columns) % 32
        at = groups[0].block.code[-1].instruction

        def explain(lane: int) -> Fault:
            detail = f"uses a value from lane {sources[lane]}, which takes no part in the shuffle"
            return Fault("uninitialized", threads[lane], detail, at=at)

        new = groups[0].batch.memory.doubts.new(absent.count, WARNING, explain)
        taken = absent.select(absent.place(new), taken)
    for group in groups:
        last = group.block.code[-1]
        steering = np.maximum(*(_of(group, each) for each in last.instruction.operands[2:4]))
        forget(group, last.defines)
        if last.defines:
            assign(group, last.defines[0], np.maximum(taken, steering))


def forget(group: Group, registers: Iterable[int]) -> None:
    for index in registers:
        group.doubts.pop(index, None)


def _of(group: Group, operand: Operand | None) -> Array:
    operand = operand.predicate if isinstance(operand, Negated) else operand
    return group.doubts.get(operand.index, NO_DOUBT) if isinstance(operand, Register) else NO_DOUBT


def _gravest(group: Group, registers: Iterable[int]) -> Array:
    found = [group.doubts[index] for index in registers if index in group.doubts]
    return functools.reduce(np.maximum, found) if found else NO_DOUBT


def _of_result(group: Group, decoded: Decoded) -> Array:
    """A choice has the doubt of what is chosen, and a sure operand can settle `and` or `or`."""
    opcode, operands = decoded.instruction.opcode, decoded.instruction.operands
    if opcode.startswith("selp") and isinstance(choice := operands[3], Register):
        chosen = np.where(group.registers[choice.index], *(_of(group, x) for x in operands[1:3]))
        return np.asarray(np.maximum(chosen, _of(group, choice)))
    result = _gravest(group, decoded.sources)
    if opcode == "or.pred" or opcode.startswith(("and.", "mul.lo")):
        for each in operands[1:]:
            if isinstance(each, Register):
                is_set = group.registers[each.index].astype(bool)
                settles = is_set if opcode == "or.pred" else ~is_set
                result = np.where(settles & (_of(group, each) == 0), 0, result)
    return result


def _enter_memory(group: Group, lanes: Lanes, decoded: Decoded) -> None:
    """A store takes its values' doubts along. Every other operand of an access matters."""
    instruction, memory = decoded.instruction, group.batch.memory
    if not (decoded.site and instruction.opcode.startswith("st.")):
        return memory.doubts.matter(lanes.pick(_gravest(group, decoded.sources)))
    address, stored = instruction.operands[:2]
    memory.doubts.matter(lanes.pick(_of(group, getattr(address, "base", None))))
    items = stored.items if isinstance(stored, Several) else (stored,)
    doubts = np.stack([lanes.pick(_of(group, each)) for each in items], axis=1)
    if doubts.any():
        memory.stored_doubts = doubts.repeat(_element_size(instruction), axis=1)


def _element_size(instruction: Instruction) -> int:
    return next(TYPES[each].size for each in instruction.opcode.split(".")[::-1] if each in TYPES)
