"""A thread's floating-point mode: how it rounds, and whether it flushes subnormals to zero."""

from llvmlite import ir

from halotile._core.elements import int32, int64
from halotile._cpu.language import Kernel, Value

_WORD = ir.IntType(64)


def current(k: Kernel) -> Value:
    if k.isa.is_x86:
        register = k.stack(int32, 1)
        k.call_llvm("llvm.x86.sse.stmxcsr", ir.VoidType(), [register.node])
        return register[0].to(int64)
    if k.isa.is_arm:
        return Value(k, k.call_llvm("llvm.aarch64.get.fpcr", _WORD, []), int64)
    return k.constant(0)


def adopt(k: Kernel, mode: Value) -> None:
    if k.isa.is_x86:
        register = k.stack(int32, 1)
        register[0] = mode.to(int32)
        k.call_llvm("llvm.x86.sse.ldmxcsr", ir.VoidType(), [register.node])
    elif k.isa.is_arm:
        k.call_llvm("llvm.aarch64.set.fpcr", ir.VoidType(), [mode.node])
