// What inputs and weights share when they are cut into parts. multiply_parts.cuh has the method.
#pragma once
#include "../../../../_cuda/elements.cuh"

constexpr uint32 TF32_BITS = 0xffffe000;
constexpr uint32 INFINITY_BITS = 0x7f800000;
// An input's low part is multiplied by this, and the weight that it meets is divided by it.
// Otherwise the low part of an input under 10⁻³⁵ would underflow.
constexpr float LOW_SCALE = 1024;

// Two bfloat16 values that correct the high part of `value`. They are finite if it is.
//
// An infinity gets zeros, since its high part alone gives what float32 would.
__device__ __forceinline__ uint32 corrections(float value, float first, float second) {
  uint32 pair;
  asm("cvt.rn.satfinite.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return fabsf(value) == __uint_as_float(INFINITY_BITS) ? 0 : pair;
}
