"""Memory in generated code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from llvmlite import ir

from halotile._core.elements import Element, bool_, int32, int64, uint8
from halotile._cpu.values import Int, Operand, Value, llvm_suffix, llvm_type

if TYPE_CHECKING:
    from halotile._cpu.language import Kernel

_I32 = ir.IntType(32)


class Pointer:
    """The address of elements of one type. Indices count elements, and need no alignment.

    Byte-swapped elements are put right as they are loaded.
    """

    def __init__(self, k: Kernel, node: Any, element: Element) -> None:
        self.k, self.node, self.element = k, node, element

    def __add__(self, index: Int) -> Pointer:
        return self._step(index, ir.IntType(8 * self.element.size))

    def plus_bytes(self, count: Int) -> Pointer:
        return self._step(count, ir.IntType(8))

    def _step(self, count: Int, unit: Any) -> Pointer:
        if isinstance(count, int) and count == 0:
            return self
        node = self.k.builder.gep(self.node, [self.k.index(count).node], source_etype=unit)
        return Pointer(self.k, node, self.element)

    def cast(self, element: Element) -> Pointer:
        return Pointer(self.k, self.node, element)

    @property
    def address(self) -> Value:
        return Value(self.k, self.k.builder.ptrtoint(self.node, llvm_type(int64)), int64)

    def __getitem__(self, index: Int) -> Value:
        return self.load(index, 1)

    def __setitem__(self, index: Int, value: Operand) -> None:
        typed = value if isinstance(value, Value) else self.k.constant(value, self.element)
        self.store(index, typed)

    def load(self, index: Int, lanes: int, count: Int | None = None) -> Value:
        """`lanes` elements from `index` on. Given a `count`, only so many are read; 0s follow."""
        if self.element == bool_:
            return self.cast(uint8).load(index, lanes, count).differs(0)
        if self.element.swapped:
            unsigned = Element(f"uint{8 * self.element.size}", "uint", self.element.size)
            bits = self.cast(unsigned).load(index, lanes, count)
            return bits.intrinsic("bswap").reinterpret(self.element.native)
        kind, source = llvm_type(self.element, lanes), (self + index).node
        if count is None:
            node = self.k.builder.load(source, typ=kind, align=1)
        else:
            operands = [source, _I32(1), self._first(count, lanes), ir.Constant(kind, None)]
            node = self.k.call_llvm(f"llvm.masked.load.{llvm_suffix(kind)}.p0", kind, operands)
        return Value(self.k, node, self.element, lanes)

    def store(self, index: Int, value: Value, count: Int | None = None) -> None:
        """Write the lanes of `value` from `index` on: all of them, or the first `count`."""
        if value.element != self.element:
            raise TypeError(f"{value.element} stored as {self.element}: convert it first")
        if self.element == bool_:
            self.cast(uint8).store(index, value.to(uint8), count)
        elif count is None:
            self.k.builder.store(value.node, (self + index).node, align=1)
        else:
            node = value.node
            operands = [node, (self + index).node, _I32(1), self._first(count, value.lanes)]
            name = f"llvm.masked.store.{llvm_suffix(node.type)}.p0"
            self.k.call_llvm(name, ir.VoidType(), operands)

    def _first(self, count: Int, lanes: int) -> Any:
        limit = self.k.index(count).min(lanes).to(int32)
        return (self.k.constant(range(lanes), int32, lanes) < limit).node

    def stream(self, index: Int, value: Value) -> None:
        """Store past the caches, to an address aligned to the vector. End with `k.fence()`."""
        size = value.lanes * value.element.size
        store = self.k.builder.store(value.node, (self + index).node, align=size)
        store.set_metadata("nontemporal", self.k.builder.module.add_metadata([_I32(1)]))

    def prefetch(self, index: Int = 0, *, level: int = 1, write: bool = False) -> None:
        """Ask for a line in the cache of that level (0: to be used once). It never faults."""
        locality = 4 - level if level else 0
        operands = [(self + index).node, _I32(int(write)), _I32(locality), _I32(1)]
        self.k.call_llvm("llvm.prefetch.p0", ir.VoidType(), operands)

    def atomic_load(self) -> Value:
        kind, size = llvm_type(self.element), self.element.size
        node = self.k.builder.load_atomic(self.node, "seq_cst", size, typ=kind)
        return Value(self.k, node, self.element)

    def atomic(self, operation: str, value: Int) -> Value:
        """Apply "add" or "xchg" atomically, and give the value before."""
        operand = self.k.index(value).node
        node = self.k.builder.atomic_rmw(operation, self.node, operand, "seq_cst")
        return Value(self.k, node, self.element)
