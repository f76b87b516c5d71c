"""Calls and returns. Arguments and results pass through each thread's stack."""

from halotile._core.integers import round_up
from halotile.emulator._blocks import BasicBlock
from halotile.emulator._faults import Fault
from halotile.emulator._flow import Routine
from halotile.emulator._limits import MAX_CALL_DEPTH
from halotile.emulator._state import Caller, FunctionCall, Group
from halotile.emulator._syntax import Function, Variable


def enter(group: Group, function: Function, routine: Routine, address: int) -> None:
    block, call, memory = group.block, group.block.end, group.batch.memory
    assert isinstance(call, FunctionCall)
    if len(group.callers) >= MAX_CALL_DEPTH:
        detail = f"overflows its stack: calls are nested {MAX_CALL_DEPTH} deep"
        raise Fault("out-of-bounds", group.lanes.first(), detail)
    callee, frame = routine.entry.frame, round_up(group.frame + block.frame.size, 128)
    memory.use_stack(frame + callee.size, group.lanes)
    for layer in memory.stacks()[1:]:  # what an earlier call left there is not set
        layer[group.lanes.index, frame : frame + callee.size] = 0
    for given, taken in zip(call.arguments, function.parameters, strict=False):
        source, target = group.frame + block.frame.offsets[given], frame + callee.offsets[taken]
        _copy(group, source, target, given, taken)
    group.callers += (Caller(block, group.registers, group.frame, group.doubts),)
    group.path += (block.rank, address)
    group.frame, group.registers, group.doubts = frame, dict(routine.registers), {}


def leave(group: Group) -> BasicBlock | None:
    """Return to the caller, and give the block at which it goes on."""
    caller, call = group.callers[-1], group.callers[-1].block.end
    assert isinstance(call, FunctionCall)
    # Results lie at the start of a frame.
    for taken, (given, at) in zip(call.results, group.block.frame.offsets.items(), strict=False):
        target = caller.frame + caller.block.frame.offsets[taken]
        _copy(group, group.frame + at, target, given, taken)
    group.callers, group.path = group.callers[:-1], group.path[:-2]
    group.frame, group.registers = caller.frame, dict(caller.registers)
    group.doubts = dict(caller.doubts)
    return caller.block.next


def _copy(group: Group, source: int, target: int, *variables: Variable) -> None:
    lanes, size = group.lanes.index, min(each.size for each in variables)
    for layer in group.batch.memory.stacks():
        layer[lanes, target : target + size] = layer[lanes, source : source + size]
