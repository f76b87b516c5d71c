"""The kernel language: Python functions that write vector code.

A Python `for` over a range unrolls, and `with k.loop(...)` is a loop at run time:

    def scale(k: Kernel, element: Element) -> None:
        x, out = k.arrays(element, element)
        params = k.params(Geometry)                    # Geometry(size: int, factor: float)
        lanes = k.target.lanes(element)
        row = k.task * params.size
        for i, count in k.strips(params.size, lanes):   # whole vectors, then the ragged one
            out.store(row + i, x.load(row + i, lanes, count) * params.factor.to(element), count)

    job = Job(compiled(scale, float32, target), Geometry(1000, 2.0), tasks=8, seconds=1e-6)
    job(x, out)
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from halotile._core.arrays import CACHE_LINE
from halotile._core.elements import Element, int32, int64, uint8
from halotile._core.machine import Isa, Target
from halotile._cpu.pointers import Pointer
from halotile._cpu.records import Fields, unchanging
from halotile._cpu.values import Int, Operand, Value, Variable, llvm_type

__all__ = ["Int", "Kernel", "Operand", "Pointer", "Value", "Variable"]

# A kernel receives (call, task, scratch). A call is a block of 64-bit words: the addresses of the
# job's params and of each array, and then the pool's own.
PARAMS, FIRST_ARRAY = 0, 1
MAX_ARRAYS = 8

_POINTER = ir.PointerType()
_WORD = ir.IntType(64)


class Kernel:
    """One function of generated code, while it is being written."""

    def __init__(self, name: str, parameters: int, target: Target, isa: Isa) -> None:
        self.target, self.isa = target, isa
        self.module = ir.Module(name)
        self.module.triple = isa.triple
        signature = ir.FunctionType(ir.VoidType(), [_WORD] * parameters)
        function = ir.Function(self.module, signature, name)
        function.attributes.add("nounwind")
        set.add(function.attributes, '"no-builtins"')  # a loop stays a loop, and never a memcpy
        self._entry = ir.IRBuilder(function.append_basic_block("entry"))
        self.builder = ir.IRBuilder(function.append_basic_block("start"))
        self._entry.position_before(self._entry.branch(self.builder.block))
        self._exits: list[Any] = []
        self.parameters = [Value(self, argument, int64) for argument in function.args]

    def finish(self) -> str:
        """The function as LLVM assembly."""
        self.builder.ret_void()
        return str(self.module)

    # What a kernel is given.

    @property
    def call(self) -> Pointer:
        """A routine that reads the job's arrays or numbers takes this as its first parameter."""
        return self.pointer(self.parameters[0], int64)

    @property
    def task(self) -> Value:
        """Which of the job's tasks to run."""
        return self.parameters[1]

    @property
    def scratch(self) -> Pointer:
        """This thread's own bytes, aligned to a cache line. They hold nothing between tasks."""
        return self.pointer(self.parameters[2], uint8)

    def arrays(self, *elements: Element) -> list[Pointer]:
        """The first element of each NumPy array that the job is called with."""
        addresses = (unchanging(self.call[FIRST_ARRAY + i]) for i in range(len(elements)))
        return [self.pointer(*each) for each in zip(addresses, elements, strict=True)]

    def params(self, record: type) -> Any:
        """The job's params, by the field names of their NamedTuple, as int64 or float64."""
        return self.record(unchanging(self.call[PARAMS]), record)

    def record(self, address: Value, record: type) -> Any:
        """Like `params`, for words elsewhere that do not change while this function runs."""
        return Fields(self.pointer(address, int64), record)

    # Values and memory.

    def constant(
        self, value: float | Iterable[float], element: Element = int64, lanes: int = 1
    ) -> Value:
        """One number in every lane, or one for each."""
        exact = float if element.kind == "float" and element.size > 2 else int
        each = [exact(v) for v in value] if isinstance(value, Iterable) else [exact(value)] * lanes
        node = ir.Constant(llvm_type(element, lanes), each if lanes > 1 else each[0])
        return Value(self, node, element, lanes)

    def index(self, value: Int) -> Value:
        return value.to(int64) if isinstance(value, Value) else self.constant(value)

    def variable(self, start: Value | int) -> Variable:
        return Variable(start if isinstance(start, Value) else self.constant(start))

    def accumulators(self, count: int, element: Element, lanes: int) -> list[Variable]:
        """Vectors that start at zero."""
        return [self.variable(self.constant(0, element, lanes)) for _ in range(count)]

    def pointer(self, address: Value, element: Element) -> Pointer:
        return Pointer(self, self.builder.inttoptr(address.node, _POINTER), element)

    def stack(self, element: Element, count: int) -> Pointer:
        """A small uninitialised array. Keep to a few KB, and use `scratch` for more."""
        slot = self.stack_slot(ir.ArrayType(ir.IntType(8 * element.size), count))
        slot.align = CACHE_LINE
        return Pointer(self, slot, element)

    def stack_slot(self, kind: Any) -> Any:
        slot = self._entry.alloca(kind)
        slot.type = _POINTER
        return slot

    def opaque(self, value: Value) -> Value:
        """The same integer, but LLVM cannot see where it came from and rearrange its uses."""
        kind = llvm_type(value.element)
        node = self.builder.asm(ir.FunctionType(kind, [kind]), "", "=r,0", [value.node], True)
        return Value(self, node, value.element)

    def settle(self, vectors: Sequence[Value]) -> None:
        """Have these computed before any later load: LLVM's scheduler hoists loads until it spills.

        It emits no instruction, and does nothing for vectors wider than the CPU's own.
        """
        nodes = [vector.node for vector in vectors]
        widest = 64 if self.isa.has("avx512f") else 32 if self.isa.has("avx2") else 16
        if self.target.vector_bytes <= widest and (self.isa.is_x86 or self.isa.has("neon")):
            signature = ir.FunctionType(ir.VoidType(), [node.type for node in nodes])
            constraints = ("v," if self.isa.is_x86 else "w,") * len(nodes) + "~{memory}"
            self.builder.asm(signature, "", constraints, nodes, True)

    # Control flow.

    @contextlib.contextmanager
    def loop(self, first: Int, stop: Int | None = None, step: Int = 1) -> Iterator[Value]:
        """Like `for i in range(...)`, with a positive step."""
        counter = self.variable(self.index(0 if stop is None else first))
        limit = self.index(first if stop is None else stop) + 0  # read once, if it is a variable
        with self.forever():
            self.leave(counter >= limit)
            yield counter.get()
            counter.add(step)

    @contextlib.contextmanager
    def forever(self) -> Iterator[None]:
        """A loop that only `leave` ends."""
        top, after = (self.builder.append_basic_block(name) for name in ("loop", "after"))
        self.builder.branch(top)
        self.builder.position_at_end(top)
        self._exits.append(after)
        yield
        self._exits.pop()
        self.builder.branch(top)
        self.builder.position_at_end(after)

    def leave(self, condition: Value) -> None:
        """Break out of the innermost loop if the condition holds."""
        rest = self.builder.append_basic_block("stay")
        self.builder.cbranch(condition.node, self._exits[-1], rest)
        self.builder.position_at_end(rest)

    def unrolled(self, count: Int, times: int) -> Iterator[tuple[Value, int]]:
        """A loop whose body is written `times` times, and once more for the remainder.

        It gives the index, and which copy of the body this is.
        """
        whole = count - count % times
        with self.loop(0, whole, times) as first:
            for copy in range(times):
                yield first + copy, copy
        if times > 1:
            with self.loop(whole, count) as index:
                yield index, 0

    def strips(self, size: Int, width: int) -> Iterator[tuple[Value, Value | None]]:
        """Cover `size` with strips: (start, None) in a loop, then (start, count) for the rest."""
        rest = self.index(size) % width
        with self.loop(0, size - rest, width) as start:
            yield start, None
        with self.when(rest > 0):
            yield size - rest, rest

    @contextlib.contextmanager
    def when(self, condition: Value, likely: bool | None = None) -> Iterator[None]:
        with self.builder.if_then(condition.node, likely):
            yield

    def either(self, condition: Value) -> Iterator[bool]:
        """Write the body twice: `for holds in k.either(condition)`. One of the two runs."""
        with self.builder.if_else(condition.node) as branches:
            for holds, branch in zip((True, False), branches, strict=True):
                with branch:
                    yield holds

    def cases(self, value: Value, options: Sequence[int]) -> Iterator[int]:
        """Write the body once per option. The one equal to `value` runs, or else the last."""
        first, *others = options
        if not others:
            yield first
            return
        for equal in self.either(value.equals(first)):
            yield from [first] if equal else self.cases(value, others)

    # Calls.

    def call_address(self, address: Value, *arguments: Int | Pointer) -> None:
        """Call a routine, or any C function whose parameters are integers and pointers."""
        words = [(a.address if isinstance(a, Pointer) else self.index(a)).node for a in arguments]
        signature = ir.FunctionType(ir.VoidType(), [_WORD] * len(words))
        self.builder.call(self.builder.inttoptr(address.node, ir.PointerType(signature)), words)

    def ask(self, address: Value) -> Value:
        """The result of a C function `int f(void)`."""
        signature = ir.PointerType(ir.FunctionType(llvm_type(int32), []))
        node = self.builder.call(self.builder.inttoptr(address.node, signature), [])
        return Value(self, node, int32).to(int64)

    def call_llvm(self, name: str, result: Any, operands: Sequence[Any]) -> Any:
        function = self.module.globals.get(name) or ir.Function(
            self.module, ir.FunctionType(result, [operand.type for operand in operands]), name
        )
        return self.builder.call(function, operands)

    def pause(self) -> None:
        """Tell the core that this thread is only waiting."""
        if self.isa.is_x86:
            self.call_llvm("llvm.x86.sse2.pause", ir.VoidType(), [])
        elif self.isa.is_arm:
            self.call_llvm("llvm.aarch64.isb", ir.VoidType(), [ir.IntType(32)(15)])

    def fence(self) -> None:
        """Make streamed stores visible to other threads."""
        if self.isa.is_x86:
            self.call_llvm("llvm.x86.sse.sfence", ir.VoidType(), [])
        else:
            self.builder.fence("seq_cst")
