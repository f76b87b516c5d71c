// The element types, under NumPy's names, and conversions that round once.
//
// The 16-bit floats are only ever stored, so bare bits serve, and spare each kernel the time that
// cuda_fp16.h and cuda_bf16.h take to compile.
#pragma once

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

// Elements that move in one instruction.
template <class T, int N> struct alignas(sizeof(T) * N) Pack {
  T at[N];
};

// The block's dynamic shared memory, as a T.
template <class T> __device__ __forceinline__ T* shared_memory() {
  extern __shared__ __align__(128) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}

// As a number on which arithmetic works.
template <class T> __device__ __forceinline__ T widen(T value) { return value; }

__device__ __forceinline__ float widen(float16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

__device__ __forceinline__ float widen(bfloat16 value) {
  return __uint_as_float(unsigned(value.bits) << 16);
}

__device__ __forceinline__ float16 to_float16(float value) {
  float16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
  return narrow;
}

__device__ __forceinline__ bfloat16 to_bfloat16(float value) {
  bfloat16 narrow;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
#else
  const unsigned bits = __float_as_uint(value);
  narrow.bits = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
  return narrow;
}

// An inexact double gets an odd last bit, which keeps a second rounding from doing harm.
template <class T> __device__ __forceinline__ float on_the_way(T value) {
  if constexpr (same<T, double>) {
    const float narrow = __double2float_rz(value);
    return __uint_as_float(__float_as_uint(narrow) | (narrow != value));
  } else {
    return value;
  }
}

// Half to even and saturating, with 0 for NaN.
template <class Integer, class Real> __device__ __forceinline__ Integer to_integer(Real value) {
  constexpr bool is_signed = Integer(-1) < 0;
  constexpr Integer most = ~0ull >> (64 - 8 * sizeof(Integer) + is_signed);
  constexpr Integer least = is_signed ? -most - 1 : 0;
  const Real whole = rint(value);
  return whole != whole         ? 0
         : whole >= Real(most)  ? most
         : whole <= Real(least) ? least
                                : Integer(whole);
}

template <class To, class From> __device__ __forceinline__ To convert(From value) {
  if constexpr (same<To, From>) return value;
  else if constexpr (same<To, float> || same<To, double>) return To(widen(value));
  else if constexpr (same<To, float16>) return to_float16(on_the_way(widen(value)));
  else if constexpr (same<To, bfloat16>) return to_bfloat16(on_the_way(widen(value)));
  else if constexpr (same<To, bool>) return widen(value) > 0.5f;
  else return to_integer<To>(widen(value));
}
