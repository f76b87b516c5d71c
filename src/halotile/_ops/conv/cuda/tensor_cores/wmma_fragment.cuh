// WMMA's fragments of 16×16×16, through PTX: mma.h takes seconds to compile, and needs a toolkit.
// How a fragment's elements lie in a warp's registers is not documented.
#pragma once
#include "../../../../_cuda/mma.cuh"

#define FOUR(how, r) how(r[0]), how(r[1]), how(r[2]), how(r[3])
#define EIGHT(how, r) FOUR(how, r), how(r[4]), how(r[5]), how(r[6]), how(r[7])

// An operand in shared memory has a row for each pixel or channel, `pitch` elements apart.
template <class T> struct OperandFragment {
  unsigned words[same<T, float16> ? 8 : 4];

  template <bool IS_LEFT> __device__ void load(const T* first, unsigned pitch) {
#define LOAD(which)                                                                      \
  if constexpr (same<T, float16>)                                                        \
    asm volatile("wmma.load." which                                                      \
                 ".m16n16k16.shared.f16 "                                                \
                 "{%0, %1, %2, %3, %4, %5, %6, %7}, [%8], %9;"                           \
                 : EIGHT("=r", words)                                                    \
                 : "r"(shared_address(first)), "r"(pitch)                                \
                 : "memory");                                                            \
  else                                                                                   \
    asm volatile("wmma.load." which ".m16n16k16.shared.bf16 {%0, %1, %2, %3}, [%4], %5;" \
                 : FOUR("=r", words)                                                     \
                 : "r"(shared_address(first)), "r"(pitch)                                \
                 : "memory");
    if constexpr (IS_LEFT) {
      LOAD("a.sync.aligned.row")
    } else {
      LOAD("b.sync.aligned.col")
    }
#undef LOAD
  }
};

struct SumFragment {
  float sums[8] = {};

  template <class T>
  __device__ void add_product(const OperandFragment<T>& a, const OperandFragment<T>& b) {
    if constexpr (same<T, float16>)
      asm volatile(
          "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, "
          "{%8, %9, %10, %11, %12, %13, %14, %15}, {%16, %17, %18, %19, %20, %21, %22, %23}, "
          "{%0, %1, %2, %3, %4, %5, %6, %7};"
          : EIGHT("+f", sums)
          : EIGHT("r", a.words), EIGHT("r", b.words));
    else
      asm volatile(
          "wmma.mma.sync.aligned.row.col.m16n16k16.f32.bf16.bf16.f32 "
          "{%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11}, {%12, %13, %14, %15}, "
          "{%0, %1, %2, %3, %4, %5, %6, %7};"
          : EIGHT("+f", sums)
          : FOUR("r", a.words), FOUR("r", b.words));
  }

  // To 256 floats in shared memory.
  __device__ void store(float* patch, bool by_columns) const {
#define STORE(order)                                          \
  asm volatile("wmma.store.d.sync.aligned." order             \
               ".m16n16k16.shared.f32 "                       \
               "[%0], {%1, %2, %3, %4, %5, %6, %7, %8}, 16;"  \
               :                                              \
               : "r"(shared_address(patch)), EIGHT("f", sums) \
               : "memory")
    if (by_columns) STORE("col");
    else STORE("row");
#undef STORE
  }
};

#undef FOUR
#undef EIGHT
