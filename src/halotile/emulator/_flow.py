"""A function as basic blocks: the order in which they run, and which registers each needs.

Threads that have diverged wait, and those at the earliest block run first. Blocks are ranked so
that each follows all that lead to it and a loop's exits follow the whole loop. Threads therefore
meet again where a GPU's would, however the compiler laid out the text.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

import halotile.emulator._instructions  # noqa: F401  (fills the table)
from halotile._core.elements import Array
from halotile.emulator._assembler import contractions, merge_accesses
from halotile.emulator._blocks import BasicBlock, Decoded
from halotile.emulator._decoder import CARRY, Decoder
from halotile.emulator._instructions.wgmma import guard_accumulators
from halotile.emulator._layout import Layout, Packed, frame_of
from halotile.emulator._progress import find_steering
from halotile.emulator._state import (
    Group,
    Jump,
    Leave,
    Reader,
    Step,
)
from halotile.emulator._syntax import Address, Function, Instruction, Name, Several
from halotile.emulator._types import PRED, TYPES
from halotile.emulator._unrolling import mark_unrolled_loops

_POLLING = ("atom", "ld.volatile", "ld.relaxed", "ld.acquire", "nanosleep", "mbarrier.test_wait")


class Routine(NamedTuple):
    entry: BasicBlock
    registers: dict[int, Array]  # zero for each that may be read before it is written


def build(function: Function, layout: Layout) -> Routine:
    frame = frame_of(function)
    body = function.body or []
    last = body[-1] if body else Instruction("", [], None, None, 0)
    ending = Instruction("ret", [], None, last.position, last.line)
    fused = contractions(function)
    code = [
        _decode(fused.get(each, each), layout, frame, function.is_kernel)._replace(instruction=each)
        for each in [*body, ending]
    ]
    code = guard_accumulators(code)
    _mark_copies(code)
    entry = _link(code, frame)
    blocks = _rank(entry, layout)
    merge_accesses(blocks, layout)
    mark_unrolled_loops(blocks)
    unset = _trace_registers(blocks)
    registers = [each for each in (CARRY, *function.registers) if unset >> each.index & 1]
    types = {each.index: PRED if each.bits == 1 else TYPES[f"b{each.bits}"] for each in registers}
    return Routine(entry, {index: np.zeros((1, 1), kind.dtype) for index, kind in types.items()})


def _decode(instruction: Instruction, layout: Layout, frame: Packed, in_kernel: bool) -> Decoded:
    decoder = Decoder(instruction, layout, frame, in_kernel)
    guard = decoder.reader(instruction.guard, PRED) if instruction.guard else None
    try:
        action = decoder.decode()
    except NotImplementedError as error:
        action = _refusal(str(error))
    uses = decoder.uses + decoder.defines if guard else decoder.uses  # other lanes keep theirs
    is_pure = callable(action) and not any(isinstance(x, Address) for x in instruction.operands)
    registers = decoder.uses, uses, decoder.defines
    return Decoded(instruction, action, guard, *registers, decoder.cost, is_pure, decoder.site)


def _mark_copies(code: list[Decoded]) -> None:
    """Note the elements of loads that are only stored again: they may be a struct's padding."""
    used = {i for each in code if not each.instruction.opcode.startswith("st.") for i in each.uses}
    loads = [(each, each.site) for each in code if each.site and each.defines]
    widest = defaultdict[tuple[int, ...], int](int)  # by the registers of the address
    for each, site in loads:
        target = each.instruction.operands[0]
        items = target.items if isinstance(target, Several) else (target,)
        site.may_pad = tuple(getattr(item, "index", None) not in used for item in items)
        widest[*each.sources] = max(widest[*each.sources], site.size // len(items))
    for each, site in loads:
        site.member_size = widest[*each.sources]


def _refusal(what: str) -> Step:
    """An unknown instruction does no harm until a thread reaches it."""

    def refuse(group: Group) -> None:
        raise NotImplementedError(what)

    return refuse


def _guarded(step: Step, guard: Reader, defines: list[int]) -> Step:
    def run(group: Group) -> None:
        lanes = group.lanes
        active = lanes.where(guard(group))
        if active is lanes:
            step(group)
        elif active:
            registers = group.registers
            before = [registers[index] for index in defines]
            group.lanes = active
            step(group)
            group.lanes = lanes
            for index, old in zip(defines, before, strict=True):
                registers[index] = active.select(registers[index], old)

    return run


def _link(code: list[Decoded], frame: Packed) -> BasicBlock:
    starts = {0}
    for index, each in enumerate(code[:-1]):
        if not callable(each.action):
            starts.add(index + 1)
        if isinstance(each.action, Jump):
            starts.update(each.action.targets)
    blocks = {start: BasicBlock(frame) for start in sorted(starts)}
    for (start, block), stop in zip(blocks.items(), [*list(blocks)[1:], len(code)], strict=True):
        block.code = code[start:stop]
        block.cost += sum(each.cost for each in block.code)
        last = block.code[-1]
        if not callable(last.action):
            block.end, block.guard = last.action, last.guard
        if isinstance(block.end, Jump):
            block.targets = [blocks[target] for target in block.end.targets]
        if block.guard or not isinstance(block.end, Jump | Leave):
            block.next = blocks[stop]
    return blocks[0]


def _reverse_postorder(entry: BasicBlock) -> list[BasicBlock]:
    order, seen, stack = [], {entry}, [(entry, iter(entry.successors))]
    while stack:
        _, successors = stack[-1]
        if following := next((each for each in successors if each not in seen), None):
            seen.add(following)
            stack.append((following, iter(following.successors)))
        else:
            order.append(stack.pop()[0])
    return order[::-1]


def _rank(entry: BasicBlock, layout: Layout) -> list[BasicBlock]:
    """Rank the blocks, and give each loop one last block, where threads gather to go round."""
    order = _reverse_postorder(entry)
    place = {block: index for index, block in enumerate(order)}
    sources: dict[BasicBlock, list[BasicBlock]] = {block: [] for block in order}
    for block in order:
        for successor in block.successors:
            sources[successor].append(block)
    nests: dict[BasicBlock, tuple[float, ...]] = dict.fromkeys(order, ())
    keys = {}
    for head in order:
        tails = [block for block in sources[head] if place[block] >= place[head]]
        if not tails:
            continue
        loop, pending = {head}, list(tails)
        while pending:
            if (block := pending.pop()) not in loop and place[block] > place[head]:
                loop.add(block)
                pending += sources[block]
        for block in loop:
            nests[block] += (place[head],)
        polls = any(_polls(each.instruction, layout) for block in loop for each in block.code)
        latch = BasicBlock(head.frame, next=head, polls=polls)
        find_steering(latch, loop)
        keys[latch] = (*nests[head], math.inf)
        for tail in tails:
            tail.targets = [latch if each is head else each for each in tail.targets]
            tail.next = latch if tail.next is head else tail.next
    keys |= {block: (*nests[block], place[block]) for block in order}
    ranked = sorted(keys, key=keys.__getitem__)
    for rank, block in enumerate(ranked):
        block.rank = rank
    return ranked


def _polls(instruction: Instruction, layout: Layout) -> bool:
    if instruction.opcode.startswith("call") and any(
        isinstance(each, Name) and isinstance(each.meaning, Function)
        for each in instruction.operands
    ):
        callees = (each.body or () for each in layout.functions[1:])
        return any(each.opcode.startswith(_POLLING) for body in callees for each in body)
    return instruction.opcode.startswith(_POLLING)


def _trace_registers(blocks: list[BasicBlock]) -> int:
    """Make each block's steps. Sets of registers are bit masks; return that live at the entry."""
    reads, writes = dict.fromkeys(blocks, 0), dict.fromkeys(blocks, 0)
    for block in blocks:
        for each in reversed(block.code):
            written = _mask(each.defines)
            reads[block] = reads[block] & ~written | _mask(each.uses)
            writes[block] |= written
    needs, after = dict(reads), dict.fromkeys(blocks, 0)
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            for successor in block.successors:
                after[block] |= needs[successor]
            live = reads[block] | after[block] & ~writes[block]
            changed |= live != needs[block]
            needs[block] = live

    for block in blocks:
        live = after[block]
        for each in reversed(block.code):
            dead = tuple(index for index in {*each.uses, *each.defines} if not live >> index & 1)
            live = live & ~_mask(each.defines) | _mask(each.uses)
            if callable(action := each.action):
                step = _guarded(action, each.guard, each.defines) if each.guard else action
                block.steps.append((step, dead, each))
            else:
                block.spent = dead
        block.steps.reverse()
    return needs[blocks[0]]


def _mask(indices: list[int]) -> int:
    return sum(1 << index for index in set(indices))
