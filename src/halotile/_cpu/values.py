"""Numbers and vectors in generated code. Python's operators on them emit instructions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from llvmlite import ir

from halotile._core.elements import Element, bool_, float32, float64, int32, int64, uint64

if TYPE_CHECKING:
    from halotile._cpu.language import Kernel

Operand: TypeAlias = "Value | int | float"
Int: TypeAlias = "Value | int"  # known at run time, or already while the kernel is written


def llvm_type(element: Element, lanes: int = 1) -> Any:
    """16-bit floats are held as their bits: convert them before any arithmetic."""
    floats = {float32: ir.FloatType(), float64: ir.DoubleType(), bool_: ir.IntType(1)}
    scalar = floats.get(element, ir.IntType(8 * element.size))
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


def llvm_suffix(kind: Any) -> str:
    """How the name of an intrinsic spells a type."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)


class Value:
    """A scalar or a vector. A Python number or a scalar beside a vector is spread over its lanes.

    Float arithmetic is IEEE's, in the order written: nothing is fused or reordered unless `fma`
    says so. Integer `//` and `%` truncate, as in C. Comparisons give bool values.
    """

    def __init__(self, k: Kernel, node: Any, element: Element, lanes: int = 1) -> None:
        self.k, self._node, self.element, self.lanes = k, node, element, lanes

    @property
    def node(self) -> Any:
        return self._node

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time: use `with k.when(...)`")

    def like(self, other: Operand) -> Value:
        """`other`, with this value's type and lanes."""
        if not isinstance(other, Value):
            return self.k.constant(other, self.element, self.lanes)
        if other.element != self.element:
            raise TypeError(f"{other.element} where {self.element} is needed: convert it first")
        return other.spread(self.lanes)

    def _pair(self, other: Operand) -> tuple[Value, Value]:
        mine = self.spread(other.lanes) if isinstance(other, Value) and self.lanes == 1 else self
        return mine, mine.like(other)

    def _with(self, node: Any) -> Value:
        return Value(self.k, node, self.element, self.lanes)

    def _binary(self, other: Operand, real: str, signed: str, unsigned: str = "") -> Value:
        a, b = self._pair(other)
        name = {"float": real, "int": signed}.get(a.element.kind, unsigned or signed)
        if not name or (a.element.kind == "float" and a.element.size == 2):
            raise TypeError(f"{a.element} has no such operation")
        # Indices never overflow, and saying so lets LLVM fold them into addresses.
        index = (a.element, a.lanes) == (int64, 1) and name in ("add", "sub", "mul")
        emit = getattr(self.k.builder, name)
        return a._with(emit(a.node, b.node, flags=["nsw"]) if index else emit(a.node, b.node))

    def __add__(self, other: Operand) -> Value:
        return self._binary(other, "fadd", "add")

    def __sub__(self, other: Operand) -> Value:
        return self._binary(other, "fsub", "sub")

    def __mul__(self, other: Operand) -> Value:
        return self._binary(other, "fmul", "mul")

    def __truediv__(self, other: Operand) -> Value:
        return self._binary(other, "fdiv", "")

    def __floordiv__(self, other: Int) -> Value:
        return self._binary(other, "", "sdiv", "udiv")

    def __mod__(self, other: Int) -> Value:
        return self._binary(other, "", "srem", "urem")

    def __divmod__(self, other: Int) -> tuple[Value, Value]:
        return self // other, self % other

    def __and__(self, other: Int) -> Value:
        return self._binary(other, "", "and_")

    def __or__(self, other: Int) -> Value:
        return self._binary(other, "", "or_")

    def __xor__(self, other: Int) -> Value:
        return self._binary(other, "", "xor")

    def __lshift__(self, other: Int) -> Value:
        return self._binary(other, "", "shl")

    def __rshift__(self, other: Int) -> Value:
        return self._binary(other, "", "ashr", "lshr")

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        floating = self.element.kind == "float"
        return self._with(self.k.builder.fneg(self.node)) if floating else 0 - self

    def __invert__(self) -> Value:
        return self ^ (1 if self.element == bool_ else -1)

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.element.kind == "float" else self.max(-self)

    def _compare(self, symbol: str, other: Operand) -> Value:
        a, b = self._pair(other)
        builder = self.k.builder
        real = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        emit = {"float": real, "int": builder.icmp_signed}.get(a.element.kind)
        node = (emit or builder.icmp_unsigned)(symbol, a.node, b.node)
        return Value(self.k, node, bool_, a.lanes)

    def __lt__(self, other: Operand) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare(">=", other)

    def equals(self, other: Operand) -> Value:
        return self._compare("==", other)

    def differs(self, other: Operand) -> Value:
        return self._compare("!=", other)

    def is_nan(self) -> Value:
        return self.differs(self)

    def select(self, then: Operand, otherwise: Operand) -> Value:
        """`then` where this condition holds and `otherwise` elsewhere. Both are computed."""
        typed = next((v for v in (then, otherwise) if isinstance(v, Value)), self.k.constant(0))
        lanes = max(v.lanes for v in (self, then, otherwise) if isinstance(v, Value))
        typed = typed.spread(lanes)
        a, b = typed.like(then), typed.like(otherwise)
        return a._with(self.k.builder.select(self.node, a.node, b.node))

    def min(self, limit: Operand) -> Value:
        """At most `limit`. A NaN in this value stays, and one in `limit` is ignored."""
        a, b = self._pair(limit)
        return (b < a).select(b, a)

    def max(self, limit: Operand) -> Value:
        """At least `limit`. A NaN in this value stays, and one in `limit` is ignored."""
        a, b = self._pair(limit)
        return (b > a).select(b, a)

    def fma(self, factor: Operand, addend: Operand) -> Value:
        """self · factor + addend, fused where the CPU can."""
        a, b = self._pair(factor)
        a, c = a._pair(addend)
        return a.intrinsic("fmuladd", b, c) if a.element.kind == "float" else a * b + c

    def intrinsic(self, name: str, *others: Operand) -> Value:
        """An LLVM intrinsic whose operands and result have this type, such as "sqrt"."""
        nodes = [self.node, *(self.like(other).node for other in others)]
        kind = nodes[0].type
        return self._with(self.k.call_llvm(f"llvm.{name}.{llvm_suffix(kind)}", kind, nodes))

    def reinterpret(self, element: Element) -> Value:
        """The same bits as another type, in as many lanes as they fill."""
        lanes = self.lanes * self.element.size // element.size
        node = self.k.builder.bitcast(self.node, llvm_type(element, lanes))
        return Value(self.k, node, element, lanes)

    def to(self, element: Element) -> Value:
        """Converted as `conversions.convert` describes."""
        from halotile._cpu.conversions import convert

        return convert(self, element)

    def spread(self, lanes: int) -> Value:
        """A scalar, in each of `lanes` lanes."""
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"{self.lanes} lanes where {lanes} are needed")
        blank = ir.Constant(llvm_type(self.element, lanes), ir.Undefined)
        first = self.k.builder.insert_element(blank, self.node, ir.IntType(32)(0))
        return Value(self.k, first, self.element, lanes).shuffle([0] * lanes)

    def lane(self, index: Int) -> Value:
        node = self.k.builder.extract_element(self.node, self.k.index(index).node)
        return Value(self.k, node, self.element)

    def with_lane(self, index: Int, scalar: Value) -> Value:
        position = self.k.index(index).node
        return self._with(self.k.builder.insert_element(self.node, scalar.node, position))

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """Lane i of the result is lane picks[i] of this vector followed by `other`."""
        mine = self.node
        second = ir.Constant(mine.type, ir.Undefined) if other is None else other.node
        mask = ir.Constant(ir.VectorType(llvm_type(int32), len(picks)), list(picks))
        node = self.k.builder.shuffle_vector(mine, second, mask)
        picked = Value(self.k, node, self.element, len(picks))
        return picked.lane(0) if len(picks) == 1 else picked

    def sum(self) -> Value:
        """The sum of the lanes, by halves."""
        if self.lanes == 1:
            return self
        half = self.lanes // 2
        return (self.shuffle(range(half)) + self.shuffle(range(half, self.lanes))).sum()

    def any(self) -> Value:
        """Whether this condition holds in any lane."""
        bits = self.k.builder.bitcast(self.node, ir.IntType(self.lanes))
        return Value(self.k, self.k.builder.icmp_unsigned("!=", bits, bits.type(0)), bool_)

    def bits(self) -> Value:
        """This condition's 64 lanes as one int64, with lane 0 as its lowest bit."""
        return Value(self.k, self.k.builder.bitcast(self.node, llvm_type(int64)), int64)

    def nth_bit(self, n: Value) -> Value:
        """In an int64, the place of the set bit that has `n` others below it."""
        if self.k.isa.has("avx512f"):  # some earlier CPUs take hundreds of cycles over pdep
            nodes = [(self.like(1) << n).node, self.node]
            alone = self._with(self.k.call_llvm("llvm.x86.bmi.pdep.64", nodes[0].type, nodes))
            return (alone.reinterpret(uint64) - 1).reinterpret(int64).intrinsic("ctpop")
        place = self.like(0)
        for half in (32, 16, 8, 4, 2, 1):  # bisection, without a branch
            lower = ((self >> place) & ((1 << half) - 1)).intrinsic("ctpop")
            is_above = (lower - n - 1) >> 63  # as -1
            place, n = place + (is_above & half), n - (is_above & lower)
        return place


class Variable(Value):
    """A value that can change across the iterations of a loop. It lives in a register."""

    def __init__(self, start: Value) -> None:
        slot = start.k.stack_slot(llvm_type(start.element, start.lanes))
        super().__init__(start.k, slot, start.element, start.lanes)
        self.set(start)

    @property
    def node(self) -> Any:
        return self.k.builder.load(self._node, typ=llvm_type(self.element, self.lanes))

    def get(self) -> Value:
        """The present value, which later changes leave alone."""
        return self._with(self.node)

    def set(self, value: Operand) -> None:
        self.k.builder.store(self.like(value).node, self._node)

    def add(self, value: Operand) -> None:
        self.set(self + value)

    def add_product(self, a: Value, b: Operand) -> None:
        self.set(a.fma(b, self))


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors, with the shuffles that are cheap on every target."""
    rows, lanes = list(rows), rows[0].lanes
    group = min(lanes, 16 // rows[0].element.size)  # lanes in 128 bits, inside which x86 unpacks
    half = group // 2
    low = [i - i % group + i % group // 2 + i % 2 * lanes for i in range(lanes)]
    high = [pick + half for pick in low]
    for _ in range(half.bit_length()):
        rows = [
            rows[first + i].shuffle(picks, rows[first + i + half])
            for first in range(0, lanes, group)
            for i in range(half)
            for picks in (low, high)
        ]
    while group < lanes:  # then swap whole blocks across the diagonal
        low = [i + lanes - group if i & group else i for i in range(lanes)]
        high = [pick + group for pick in low]
        rows = [
            rows[i & ~group].shuffle(high if i & group else low, rows[i | group])
            for i in range(lanes)
        ]
        group *= 2
    return rows
