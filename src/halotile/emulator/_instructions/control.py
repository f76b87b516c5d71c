"""Branches, calls and barriers."""

import numpy as np

from halotile.emulator._decoder import Decoder, instruction
from halotile.emulator._faults import Fault
from halotile.emulator._instructions.cluster import cluster_barrier
from halotile.emulator._instructions.runtime import FUNCTIONS, built_in
from halotile.emulator._names import source_name
from halotile.emulator._state import (
    Barrier,
    Collective,
    FunctionCall,
    Group,
    Jump,
    Leave,
    Step,
    Wait,
)
from halotile.emulator._syntax import Function, Name, Operand, Register, Several, Variable
from halotile.emulator._types import B32, PRED, U32, U64


def _label(op: Decoder, operand: Operand) -> int:
    if not (isinstance(operand, Name) and isinstance(operand.meaning, int)):
        op.fail("needs a label that its function defines")
    return operand.meaning


@instruction("bra")
def branch(op: Decoder) -> Jump:
    op.option("uni")
    return Jump([_label(op, op.operand())])


@instruction("brx")
def branch_by_table(op: Decoder) -> Jump:
    op.require("idx")
    op.option("uni")
    choice, table = op.source(U32), op.operand()
    if not (isinstance(table, Name) and isinstance(table.meaning, list)):
        op.fail("needs a list of .branchtargets")
    op.cost = 10
    return Jump([_label(op, each) for each in table.meaning], choice)


@instruction("ret", "exit")
def leave(op: Decoder) -> Leave:
    op.option("uni")
    return Leave(op.name == "exit")


@instruction("trap", "brkpt")
def trap(op: Decoder) -> Step:
    def step(group: Group) -> None:
        raise Fault("assert", group.lanes.first(), "traps")

    return step


def _passed(op: Decoder) -> list[Variable]:
    """The list of arguments or results, if one is next."""
    items = op.items(bracket="(") if op.has_more and isinstance(op.peek(), Several) else ()
    meanings = [each.meaning if isinstance(each, Name) else None for each in items]
    found = [each for each in meanings if isinstance(each, Variable) and each in op.frame.offsets]
    if len(found) < len(items):
        op.unknown("calls whose arguments are not .param variables")
    return found


@instruction("call")
def call(op: Decoder) -> FunctionCall | Step:
    op.option("uni")
    results, target, arguments = _passed(op), op.operand(), _passed(op)
    op.cost = 20
    if isinstance(target, Register):
        op.operand()  # its prototype
        return FunctionCall(op.reader(target, U64), arguments, results)
    if not (isinstance(target, Name) and isinstance(target.meaning, Function)):
        op.fail("needs a function that has been declared")
    function = op.layout.unit.functions[target.text]
    if function.is_kernel or len(arguments) != len(function.parameters):
        op.fail(f"does not fit the parameters of {function.name}")
    if function.body is not None:
        return FunctionCall(function, arguments, results)
    if function.name not in FUNCTIONS:
        op.unknown(f"the function {source_name(function.name)}, which this module does not define")
    return built_in(op, function.name, arguments, results)


@instruction("bar", "barrier")
def barrier(op: Decoder) -> Barrier | Collective | Step | Wait:
    op.cost = 8
    if op.option("cluster"):
        return cluster_barrier(op)
    if op.option("warp"):
        op.require("sync")
        return Collective(op.source(B32))
    op.option("cta")
    op.option("aligned")
    mode = op.require("sync", "arrive", "red")
    if mode == "red":
        return _reducing_barrier(op)
    number = op.source(U32)
    return Barrier(number, op.source(U32) if op.has_more else None, waits=mode == "sync")


def _reducing_barrier(op: Decoder) -> Barrier:
    """`__syncthreads_count`, `__syncthreads_and` and `__syncthreads_or`."""
    mode = op.require("popc", "and", "or")
    write, number = op.target(op.type(["u32" if mode == "popc" else "pred"])), op.source(U32)
    threads = op.source(U32) if len(op.instruction.operands) == 4 else None
    flag = op.source(PRED)

    def then(group: Group) -> None:
        ayes = (group.lanes.mask & flag(group)).sum(axis=1, keepdims=True, dtype=np.uint32)
        if mode == "popc":
            write(group, ayes)
        else:
            write(group, ayes > 0 if mode == "or" else ayes == group.lanes.per_block)

    return Barrier(number, threads, waits=True, then=then)
