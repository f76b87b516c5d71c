"""Conversions between element types, none of which calls a run-time library."""

from typing import Any

from llvmlite import ir

from halotile._core.elements import (
    Element,
    bfloat16,
    bool_,
    float16,
    float32,
    float64,
    int32,
    uint16,
    uint32,
)
from halotile._cpu.values import Value, llvm_type


def convert(value: Value, to: Element) -> Value:
    """`value` as another type.

    To a float, it is rounded once, to nearest even. To an integer it goes as in C: an integer
    wraps, and a float is truncated and must be in range.
    """
    source = value.element
    if source == to:
        return value
    if source in (float16, bfloat16):
        return convert(_from_float16(value) if source == float16 else _from_bfloat16(value), to)
    if to in (float16, bfloat16):
        exact = source == float32 or source.size <= 2
        single = convert(value, float32) if exact else _round_to_odd(convert(value, float64))
        return _to_float16(single) if to == float16 else _to_bfloat16(single)
    if to == bool_:
        return value.differs(0)
    if source.kind == "float" and to.kind == "float":
        return _emit("fpext" if to.size > source.size else "fptrunc", value, to)
    # Vector units convert between floats and int32 alone, so narrower integers go through it.
    if to.kind == "float":
        whole = convert(value, int32) if source.size < 4 else value
        return _emit("sitofp" if whole.element.kind == "int" else "uitofp", whole, to)
    if source.kind == "float":
        whole_type = int32 if to.size < 4 else to
        name = "fptosi" if whole_type.kind == "int" else "fptoui"
        return convert(_emit(name, value, whole_type), to)
    if to.size < source.size:
        return _emit("trunc", value, to)
    return _emit("sext" if source.kind == "int" else "zext", value, to)


def x86_truncation(value: Value) -> Value | None:
    """float64 to int32, with −2³¹ for all that is out of range. None if no instruction does it."""
    k, kind = value.k, llvm_type(int32, value.lanes)
    if value.element == float64 and value.lanes == 8 and k.isa.has("avx512f"):
        every_lane, current_rounding = ir.IntType(8)(-1), ir.IntType(32)(4)
        operands = [value.node, ir.Constant(kind, None), every_lane, current_rounding]
        return Value(k, k.call_llvm("llvm.x86.avx512.mask.cvttpd2dq.512", kind, operands), int32, 8)
    if value.element == float64 and value.lanes == 4 and k.isa.has("avx"):
        return Value(k, k.call_llvm("llvm.x86.avx.cvtt.pd2dq.256", kind, [value.node]), int32, 4)
    return None


def _emit(instruction: str, value: Value, to: Element) -> Value:
    node = getattr(value.k.builder, instruction)(value.node, llvm_type(to, value.lanes))
    return Value(value.k, node, to, value.lanes)


def _round_to_odd(value: Value) -> Value:
    """float64 to float32, such that rounding the result again equals rounding once."""
    nearest = convert(value, float32)
    back = convert(nearest, float64)
    towards_zero = nearest.reinterpret(uint32) - convert(abs(back) > abs(value), uint32)
    return (towards_zero | convert(back.differs(value), uint32)).reinterpret(float32)


def _from_bfloat16(value: Value) -> Value:
    return (convert(value.reinterpret(uint16), uint32) << 16).reinterpret(float32)


def _to_bfloat16(value: Value) -> Value:
    bits = value.reinterpret(uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return convert(value.is_nan().select(0x7FC0, rounded), uint16).reinterpret(bfloat16)


def _half_type(value: Value) -> Any:
    """LLVM's half with the lanes of `value`, or None if the CPU cannot convert it."""
    isa = value.k.isa
    if not (isa.has("f16c") or isa.is_arm):
        return None
    return ir.HalfType() if value.lanes == 1 else ir.VectorType(ir.HalfType(), value.lanes)


def _from_float16(value: Value) -> Value:
    k = value.k
    if (half := _half_type(value)) is not None:
        node = k.builder.fpext(k.builder.bitcast(value.node, half), llvm_type(float32, value.lanes))
        return Value(k, node, float32, value.lanes)
    bits = convert(value.reinterpret(uint16), int32)
    magnitude = bits & 0x7FFF
    # Exponents are biased by 15 and 127; that of Inf and NaN moves twice as far, from 31 to 255.
    normal = (magnitude << 13) + (112 << 23)
    normal = (magnitude >= 0x7C00).select(normal + (112 << 23), normal)
    subnormal = (convert(magnitude, float32) * 2.0**-24).reinterpret(int32)
    unsigned = (magnitude < 0x400).select(subnormal, normal)
    return (unsigned | ((bits & 0x8000) << 16)).reinterpret(float32)


def _to_float16(value: Value) -> Value:
    k = value.k
    if (half := _half_type(value)) is not None:
        narrow = k.builder.fptrunc(value.node, half)
        node = k.builder.bitcast(narrow, llvm_type(uint16, value.lanes))
        return Value(k, node, float16, value.lanes)
    magnitude = abs(value)
    bits = magnitude.reinterpret(int32)
    normal = ((bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13).min(0x7C00)
    # The last place of 0.5 is 2⁻²⁴, the step between subnormals, so this addition rounds to them.
    subnormal = (magnitude + 0.5).reinterpret(int32) - 0x3F000000
    unsigned = value.is_nan().select(0x7E00, (magnitude < 2.0**-14).select(subnormal, normal))
    sign = (value.reinterpret(int32) >> 16) & 0x8000
    return convert(unsigned | sign, uint16).reinterpret(float16)
