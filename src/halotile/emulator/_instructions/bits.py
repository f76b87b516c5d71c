"""Logic, shifts and bit fields. NumPy's shifts by the width or more clamp as a GPU's do."""

import numpy as np

from halotile._core.elements import Array
from halotile.emulator._decoder import Decoder, assignment, typed
from halotile.emulator._state import Step
from halotile.emulator._types import B32, BITS, INTEGERS, S32, U32, Type, unsigned

_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_LONG = ("b32", "b64")
_LONG_INTEGERS = ("u32", "u64", "s32", "s64")
_REVERSED = np.packbits(np.unpackbits(np.arange(256, dtype=np.uint8)), bitorder="little")


def _count(amount: Array, like: Array) -> Array:
    """A shift's count in the type of what it shifts."""
    return amount if amount.dtype is like.dtype else np.minimum(amount, 64).astype(like.dtype)


def _ones(count: Array, t: Type) -> Array:
    one = np.ones((1, 1), t.dtype)
    return (one << _count(count, one)) - one


def bit_length(a: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    return np.bitwise_count(a).astype(np.uint32)


@typed("and or xor", (*BITS, "pred"))
def logic(op: Decoder, t: Type) -> Step:
    return op.compute(_LOGIC[op.name], t, t, t)


@typed("not", (*BITS, "pred"))
def invert(op: Decoder, t: Type) -> Step:
    return op.compute(np.invert, t, t)


@typed("cnot", BITS)
def logical_not(op: Decoder, t: Type) -> Step:
    return op.compute(lambda a: (a == 0).astype(t.dtype), t, t)


@typed("lop3", ["b32"])
def truth_table(op: Decoder, t: Type) -> Step:
    write, sources, table = op.target(t), [op.source(t) for _ in range(3)], op.constant(255)
    op.cost = 12

    def function(a: Array, b: Array, c: Array) -> Array:
        result = np.zeros((1, 1), t.dtype)
        for row in range(8):
            if table >> row & 1:
                x, y, z = a if row & 4 else ~a, b if row & 2 else ~b, c if row & 1 else ~c
                result = result | x & y & z
        return result

    return assignment(write, function, sources)


@typed("shl shr", (*BITS, *INTEGERS))
def shift(op: Decoder, t: Type) -> Step:
    function = np.left_shift if op.name == "shl" else np.right_shift
    return op.compute(lambda a, b: function(a, _count(b, a)), t, t, U32)


@typed("shf", ["b32"])
def funnel_shift(op: Decoder, t: Type) -> Step:
    is_left, clamps = op.require("l", "r") == "l", op.require("clamp", "wrap") == "clamp"

    def function(low: Array, high: Array, amount: Array) -> Array:
        n = np.minimum(amount, 32) if clamps else amount & 31
        return np.asarray(high << n | low >> 32 - n if is_left else high << 32 - n | low >> n)

    return op.compute(function, t, t, t, U32)


@typed("popc", _LONG)
def population(op: Decoder, t: Type) -> Step:
    return op.compute(lambda a: np.bitwise_count(a).astype(np.uint32), U32, t)


@typed("clz", _LONG)
def leading_zeros(op: Decoder, t: Type) -> Step:
    op.cost = 8
    return op.compute(lambda a: t.bits - bit_length(a), U32, t)


@typed("bfind", _LONG_INTEGERS)
def highest_bit(op: Decoder, t: Type) -> Step:
    as_shift = op.option("shiftamt")
    op.cost = 8

    def function(a: Array) -> Array:
        length = bit_length(np.where(a < 0, ~a, a).view(unsigned(t).dtype))
        return np.where(length == 0, length - 1, t.bits - length) if as_shift else length - 1

    return op.compute(function, U32, t)


@typed("fns", ["b32"])
def nth_set_bit(op: Decoder, t: Type) -> Step:
    op.cost = 100

    def function(mask: Array, base: Array, offset: Array) -> Array:
        found = np.full((1, 1), 0xFFFFFFFF, np.uint32)
        left, direction = np.maximum(np.abs(offset), 1), np.sign(offset).view(np.uint32)
        for distance in range(32):
            place = base + direction * distance
            is_set = (mask >> place & 1 == 1) & ((offset != 0) | (distance == 0))
            left = left - is_set
            found = np.where(is_set & (left == 0), place, found)
        return found

    return op.compute(function, t, t, U32, S32)


@typed("brev", _LONG)
def reverse(op: Decoder, t: Type) -> Step:
    def function(a: Array) -> Array:
        flipped: Array = _REVERSED[np.ascontiguousarray(a).view(np.uint8)]
        return flipped.view(t.dtype).byteswap()

    return op.compute(function, t, t)


@typed("bfe", _LONG_INTEGERS)
def extract(op: Decoder, t: Type) -> Step:
    op.cost = 8

    def function(a: Array, start: Array, length: Array) -> Array:
        length = length & 255
        field, kept = a >> _count(start & 255, a), _ones(length, t)
        if t.kind == "u":
            return field & kept
        is_negative = (field >> _count(length - 1, a) & 1 == 1) & (length > 0)
        return np.where(is_negative, field | ~kept, field & kept)

    return op.compute(function, t, t, U32, U32)


@typed("bfi", _LONG)
def insert(op: Decoder, t: Type) -> Step:
    op.cost = 8

    def function(field: Array, into: Array, start: Array, length: Array) -> Array:
        at = _count(start & 255, into)
        mask = _ones(length & 255, t) << at
        return into & ~mask | field << at & mask

    return op.compute(function, t, t, t, U32, U32)


@typed("szext", ("u32", "s32"))
def extend(op: Decoder, t: Type) -> Step:
    clamps = op.require("clamp", "wrap") == "clamp"

    def function(a: Array, width: Array) -> Array:
        spare = _count(32 - (np.minimum(width, 32) if clamps else width & 31), a)
        return a << spare >> spare

    return op.compute(function, t, t, U32)


@typed("bmsk", ["b32"])
def bit_mask(op: Decoder, t: Type) -> Step:
    if op.require("clamp", "wrap") == "clamp":
        return op.compute(lambda start, width: _ones(width, t) << start, t, t, t)
    return op.compute(lambda start, width: _ones(width & 31, t) << (start & 31), t, t, t)


@typed("prmt", ["b32"])
def permute(op: Decoder, t: Type) -> Step:
    """Each nibble of the selector picks one of eight bytes or, with its top bit, its sign."""
    op.cost = 20

    def function(a: Array, b: Array, selector: Array) -> Array:
        result: Array = np.zeros((1, 1), np.uint32)
        for place in range(4):
            nibble = selector >> 4 * place
            if nibble.size == 1:
                word = b if nibble.item() & 4 else a
            else:
                word = np.where(nibble & 4, b, a)
            byte = word >> 8 * (nibble & 3) & 255
            if (nibble & 8).any():
                byte = np.where(nibble & 8, (byte >> 7) * 255, byte)
            result = result | byte << 8 * place
        return result

    return op.compute(function, t, B32, B32, B32)
