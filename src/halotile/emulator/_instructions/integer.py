"""Integer arithmetic. NumPy's integers wrap as a GPU's do."""

from collections.abc import Callable

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._decoder import CARRY, Decoder, typed
from halotile.emulator._instructions.packed import pack, unpack
from halotile.emulator._state import Group, Step
from halotile.emulator._types import (
    INTEGERS,
    PRED,
    S32,
    SIGNED,
    TYPES,
    U32,
    Type,
    doubled,
    unsigned,
)

WORDS = ("s32", "u32")


def saturated(value: Array) -> Array:
    return np.clip(value, -(2**31), 2**31 - 1).astype(np.int32)


def _product(half: str, t: Type) -> Callable[[Array, Array], Array]:
    if half == "lo":
        return np.multiply
    if t.bits == 64:
        return _high_64
    wide = doubled(t).dtype
    if half == "wide":
        return lambda a, b: a.astype(wide) * b.astype(wide)
    return lambda a, b: (a.astype(wide) * b.astype(wide) >> t.bits).astype(t.dtype)


def _high_64(a: Array, b: Array) -> Array:
    """Long multiplication in digits of 32 bits. The high digits carry the signs."""
    low = a.dtype.type(0xFFFFFFFF)
    a0, a1, b0, b1 = a & low, a >> 32, b & low, b >> 32
    middle = a1 * b0 + ((a0 * b0).view(np.uint64) >> 32).view(a.dtype)
    high: Array = a1 * b1 + (middle >> 32) + ((middle & low) + a0 * b1 >> 32)
    return high


def _with_carry(op: Decoder, t: Type, first: Callable[..., Array], count: int) -> Step:
    """`first(...) + last operand`, or minus, with the carry flag in, out or both."""
    sets, subtracts, bits = op.option("cc"), op.name.startswith("sub"), unsigned(t)
    write, sources = op.target(t), [op.source(t) for _ in range(count)]
    last = op.source(bits)
    carry_in = op.reader(CARRY, PRED) if op.name.endswith("c") else None
    carry_out = op.writer(CARRY, PRED) if sets else None

    def step(group: Group) -> None:
        a, b = first(*[read(group) for read in sources]).view(bits.dtype), last(group)
        flag = carry_in(group) if carry_in else np.False_
        total = a - b - flag if subtracts else a + b + flag
        write(group, total)
        if carry_out:
            x, y = (a, b) if subtracts else (total, a)
            carry_out(group, np.where(flag, x <= y, x < y))

    return step


def _carries(op: Decoder) -> bool:
    return op.name.endswith("c") or ".cc" in op.instruction.opcode


@typed("add sub addc subc", INTEGERS)
def add(op: Decoder, t: Type) -> Step:
    if _carries(op):
        return _with_carry(op, t, np.asarray, 1)
    function = np.add if op.name == "add" else np.subtract
    if t is S32 and op.option("sat"):
        return op.compute(lambda a, b: saturated(function(a, b, dtype=np.int64)), t, t, t)
    return op.compute(function, t, t, t)


@typed("mul mad madc", INTEGERS)
def multiply(op: Decoder, t: Type) -> Step:
    half = op.require("lo", "hi", *["wide"] * (t.bits < 64))
    product, result = _product(half, t), doubled(t) if half == "wide" else t
    op.cost = 2 if half == "lo" else 4
    if op.name == "mul":
        return op.compute(product, result, t, t)
    if _carries(op) and half != "wide":
        return _with_carry(op, t, product, 2)
    return op.compute(lambda a, b, c: product(a, b) + c, result, t, t, result)


@typed("mul24 mad24", WORDS)
def multiply_24(op: Decoder, t: Type) -> Step:
    shift = 16 if op.require("lo", "hi") == "hi" else 0

    def function(a: Array, b: Array, c: Array | int = 0) -> Array:
        product: Array = (a << 8 >> 8).astype(np.int64) * (b << 8 >> 8)
        return np.asarray((product >> shift).astype(t.dtype) + c)

    return op.compute(function, t, *[t] * (2 if op.name == "mul24" else 3))


@typed("div rem", INTEGERS)
def divide(op: Decoder, t: Type) -> Step:
    """Towards zero. Dividing by zero gives all ones, as the hardware does."""
    bits, is_quotient = unsigned(t).dtype, op.name == "div"
    op.cost = 8

    def function(a: Array, b: Array) -> Array:
        if t.kind == "u" or min(a.min(), b.min()) >= 0:
            quotient = a // b
        else:
            size = (np.abs(a).view(bits) // np.abs(b).view(bits)).view(t.dtype)
            quotient = np.where((a < 0) != (b < 0), -size, size)
        result = quotient if is_quotient else a - quotient * b
        return result if b.all() else np.where(b == 0, ~t.dtype.type(0), result)

    return op.compute(function, t, t, t)


@typed("abs neg", SIGNED)
def sign(op: Decoder, t: Type) -> Step:
    return op.compute(np.abs if op.name == "abs" else np.negative, t, t)


@typed("min max", INTEGERS)
def extreme(op: Decoder, t: Type) -> Step:
    function = np.minimum if op.name == "min" else np.maximum
    if op.option("relu"):
        return op.compute(lambda a, b: np.maximum(function(a, b), 0), t, t, t)
    return op.compute(function, t, t, t)


@typed("sad", INTEGERS)
def absolute_difference(op: Decoder, t: Type) -> Step:
    return op.compute(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, t, t, t, t)


def _fields(word: Array, bits: int) -> list[Array]:
    """A word's bytes or halves, from the lowest, each extended as the word's type is."""
    return [(word << 32 - bits - at >> 32 - bits).view(np.uint32) for at in range(0, 32, bits)]


@typed("dp4a dp2a", WORDS)
def dot_product(op: Decoder, b_type: Type) -> Step:
    a_type, a_bits = op.type(WORDS), 8 if op.name == "dp4a" else 16
    skipped = 2 * (op.option("lo", "hi") == "hi")
    op.cost = 16

    def function(a: Array, b: Array, c: Array) -> Array:
        pairs = zip(_fields(a, a_bits), _fields(b, 8)[skipped:], strict=False)
        return sum((x * y for x, y in pairs), c)

    return op.compute(function, U32, a_type, b_type, U32)


@typed("add min max", ("u16x2", "s16x2"))
def pairs(op: Decoder, t: Type) -> Step:
    function = {"add": np.add, "min": np.minimum, "max": np.maximum}[op.name]
    half = TYPES[t.name[:3]].dtype
    least = 0 if op.option("relu") else np.iinfo(half).min
    op.cost = 10

    def single(a: Array, b: Array) -> Array:
        return np.asarray(np.maximum(function(a.view(half), b.view(half)), least))

    return op.compute(lambda a, b: pack([*map(single, unpack(a), unpack(b))]), t, t, t)


@typed("vabsdiff2 vabsdiff4", ["u32"])
def packed_differences(op: Decoder, t: Type) -> Step:
    op.require("u32")
    op.require("u32")
    count, adds = int(op.name[-1]), op.option("add")
    op.cost = 16

    def function(a: Array, b: Array, c: Array) -> Array:
        parts = zip(unpack(a, count), unpack(b, count), strict=True)
        differences = [np.maximum(x, y) - np.minimum(x, y) for x, y in parts]
        return sum(differences, c) if adds else pack(differences)

    return op.compute(function, t, t, t, t)
