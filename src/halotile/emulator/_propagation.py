"""How doubts pass through instructions. A group that holds none never comes here."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from halotile._core.elements import Array
from halotile._cuda.gpu import WARP
from halotile.emulator import _doubtful_bits
from halotile.emulator._blocks import BasicBlock, Decoded
from halotile.emulator._doubts import WARNING
from halotile.emulator._faults import Fault
from halotile.emulator._lanes import Lanes
from halotile.emulator._state import NO_DOUBT, SURE_BITS, Collective, Group, Jump, Step, uniform
from halotile.emulator._syntax import Address, Negated, Operand, Register, Several, registers_of


def run_step(group: Group, decoded: Decoded, step: Step) -> None:
    doubts = group.doubts
    if doubts.keys().isdisjoint(decoded.uses):
        forget(group, decoded.defines)
        return step(group)
    guard = _of(group, decoded.instruction.guard)
    lanes = group.lanes.where(decoded.guard(group)) if decoded.guard else group.lanes
    result, masks = NO_DOUBT, None
    if decoded.is_pure and decoded.defines:
        result = _of_result(group, decoded)
        masks = None if decoded.guard else _doubtful_bits.of_results(group, decoded)
    else:
        group.batch.memory.doubts.matter(group.lanes.pick(guard), is_branch=True)
        if lanes:
            _enter_memory(group, lanes, decoded)
    earlier = [doubts.get(index, NO_DOUBT) for index in decoded.defines]
    forget(group, decoded.defines)
    step(group)
    for at, (index, old) in enumerate(zip(decoded.defines, earlier, strict=True)):
        if decoded.guard:
            new = doubts.get(index, result)  # a load sets its own
            assign(group, index, np.maximum(lanes.select(new, old) if lanes else old, guard))
        elif decoded.is_pure:
            assign(group, index, result, masks[at] if masks else None)


def assign(group: Group, register: int, doubts: Array, mask: Array | None = None) -> None:
    """Give a register its doubts: of the bits in `mask`, or of all."""
    forget(group, [register])
    if mask is not None:
        bits = 8 * group.registers[register].itemsize
        mask = mask & (1 << bits) - 1 if bits < 64 else mask
        doubts = np.where(mask != 0, doubts, 0)
    if group.lanes.where(doubts != 0):
        group.doubts[register] = doubts
        if mask is not None:
            group.doubts[SURE_BITS + register] = ~mask


def forget(group: Group, registers: Iterable[int]) -> None:
    for index in registers:
        if group.doubts.pop(index, None) is not None:
            group.doubts.pop(SURE_BITS + index, None)


def after_load(group: Group, items: Sequence[Operand], doubts: Array) -> None:
    """`doubts` has a row for each lane, with the doubt of each byte that it loaded."""
    lanes, elements = group.lanes, doubts.reshape(len(doubts), len(items), -1).swapaxes(0, 1)
    for item, element in zip(items, elements, strict=True):
        if isinstance(item, Register):
            is_whole = item.bits == 8 * element.shape[1] <= 64
            mask = lanes.place(_doubtful_bits.from_bytes(element != 0)) if is_whole else None
            assign(group, item.index, lanes.place(element.max(axis=1)), mask)


def enter_block(group: Group) -> None:
    """Where the sides of a doubtful branch meet, whatever either side may write is doubtful."""
    for branch, written in group.block.joins.items():
        if (doubts := group.doubts.pop(branch, None)) is not None:
            for index in written & group.registers.keys():
                assign(group, index, np.maximum(group.doubts.get(index, NO_DOUBT), doubts))


def end_block(group: Group, last: Decoded) -> None:
    """Whatever a branch, a barrier or a warp instruction takes matters, unless it passes it on."""
    matter, lanes, end = group.batch.memory.doubts.matter, group.lanes, last.action
    guard, block = _of(group, last.instruction.guard), group.block
    if guard is not NO_DOUBT and isinstance(end, Jump) and not end.choice and _only_computes(block):
        group.doubts[~block.rank] = guard
    elif isinstance(end, Collective) and (end.route or end.controls is not None):
        addresses = (x for x in last.instruction.operands if isinstance(x, Address))
        registers = [x.index for each in addresses for x in registers_of(each)]
        matter(lanes.pick(np.maximum(guard, _gravest(group, registers))))
        return
    else:
        matter(lanes.pick(_gravest(group, last.sources)), is_branch=True)
    forget(group, [*last.defines, *block.spent])


def _only_computes(branch: BasicBlock) -> bool:
    """Whether a branch's sides have no effects before they meet. If so, note them on that block."""
    pending, written, seen = set(branch.successors), set[int](), set[BasicBlock]()
    while len(pending) > 1:
        block = min(pending, key=lambda each: each.rank)
        if block.rank <= branch.rank or not all(map(_is_harmless, block.code)):
            return False
        written.update(index for each in block.code for index in each.defines)
        seen.add(block)
        pending = (pending | set(block.successors)) - seen
    for join in pending:
        join.joins[~branch.rank] = written
    return bool(pending)


def _is_harmless(decoded: Decoded) -> bool:
    if decoded.site:
        return bool(decoded.defines) or decoded.site.space == "local"
    return (decoded.is_pure and bool(decoded.defines)) or isinstance(decoded.action, Jump)


def after_shuffle(groups: Sequence[Group], lanes: Lanes, columns: Array, is_absent: Array) -> None:
    """Each lane has taken a value from the lane in `columns`, which may not have taken part."""
    geometry, given = lanes.geometry, NO_DOUBT
    for group in groups:
        operands = group.block.code[-1].instruction.operands
        given = group.lanes.select(_of(group, operands[1]), given)
    taken = np.take_along_axis(geometry.spread(given), geometry.spread(columns), axis=1)
    if absent := lanes.where(is_absent):
        threads, sources = absent.threads, absent.pick(columns) % WARP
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


def after_matrices(group: Group, values: Sequence[Array], loaded: list[Array | None]) -> None:
    """Every element that is in doubt gets the gravest doubt that went in."""
    last = group.block.code[-1]
    given = [group.lanes.pick(_gravest(group, last.sources)), *loaded]
    doubt = max(int(each.max()) for each in given if each is not None)
    masks = _doubtful_bits.of_matrices(group, values, loaded, doubt) if doubt else []
    forget(group, last.defines)
    for index, mask in zip(last.defines, masks, strict=False):
        assign(group, index, uniform(doubt, np.int64), mask)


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
    if opcode.startswith(("or.pred", "and.pred", "mul.lo")):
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
    memory.doubts.matter(lanes.pick(_gravest(group, (x.index for x in registers_of(address)))))
    items = stored.items if isinstance(stored, Several) else (stored,)
    doubts = np.zeros((lanes.count, len(items), decoded.site.size // len(items)), np.int64)
    shifts = 8 * np.arange(doubts.shape[2]) % 64
    for at, item in enumerate(items):
        if isinstance(item, Register) and item.index in group.doubts:
            mask = lanes.pick(_doubtful_bits.mask_of(group, item.index))[:, None]
            doubts[:, at] = (mask >> shifts & 255 != 0) * lanes.pick(_of(group, item))[:, None]
    if doubts.any():
        memory.stored_doubts = doubts.reshape(lanes.count, -1)
