// Copies by the tensor memory accelerator (sm_90 and later). Coordinates run from the innermost
// axis outwards. Cells outside the array are read as zeros, and are not written.
#pragma once
#include "pipeline.cuh"

struct alignas(64) TensorMap {
  uint64 opaque[16];
};

__device__ __forceinline__ void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Of a map of four axes or five. The instructions for four ignore the last.
struct Coordinates {
  int at[5];
};

// clang-format off
#define COORDINATES(c) "r"(c.at[0]), "r"(c.at[1]), "r"(c.at[2]), "r"(c.at[3]), "r"(c.at[4])
#define FOUR "{%2, %3, %4, %5}"
#define FIVE "{%2, %3, %4, %5, %6}"
#define LOAD(AXES, MODE, CORNER, OFFSET) \
  asm volatile("cp.async.bulk.tensor." AXES ".shared::cluster.global" MODE \
               ".mbarrier::complete_tx::bytes [%0], [%1, " CORNER "], [%7]" OFFSET ";" \
               :: "r"(to), "l"(&map), COORDINATES(corner), "r"(barrier.address), \
                  "h"(uint16(offset.x)), "h"(uint16(offset.y)), "h"(uint16(offset.z)) : "memory")
#define STORE_BOX(AXES, CORNER) \
  asm volatile("cp.async.bulk.tensor." AXES ".global.shared::cta.bulk_group [%1, " CORNER "], [%0];" \
               :: "r"(from), "l"(&map), COORDINATES(corner) : "memory")
// clang-format on

// `barrier` counts the bytes of the whole box, zeros included.
template <int AXES> __device__ __forceinline__ void load_box(uint32 to, const TensorMap& map,
                                                             Coordinates corner, Mbarrier barrier) {
  const int3 offset = {};
  if constexpr (AXES == 4) LOAD("4d", "", FOUR, "");
  else LOAD("5d", "", FIVE, "");
}

// The cell at `offset` in each of a run of windows. The first has its corner at (channel, x, y,
// image), or with five axes at (channel, x, y, z, volume).
template <int AXES> __device__ __forceinline__ void load_im2col(uint32 to, const TensorMap& map,
                                                                Coordinates corner, int3 offset,
                                                                Mbarrier barrier) {
  if constexpr (AXES == 4) LOAD("4d", ".im2col", FOUR, ", {%8, %9}");
  else LOAD("5d", ".im2col", FIVE, ", {%8, %9, %10}");
}

template <int AXES>
__device__ __forceinline__ void store_box(uint32 from, const TensorMap& map, Coordinates corner) {
  if constexpr (AXES == 4) STORE_BOX("4d", FOUR);
  else STORE_BOX("5d", FIVE);
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

#undef COORDINATES
#undef FOUR
#undef FIVE
#undef LOAD
#undef STORE_BOX

// Until all but this thread's last PENDING stores have read their shared memory.
template <int PENDING> __device__ __forceinline__ void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Orders this thread's writes to shared memory before later copies and `wgmma`s that read them.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Where a byte lies in a box that starts at a multiple of 1,024 and has the 128-byte swizzle. A
// column of 16-byte cells then covers every bank. Shorter rows still lie 128 bytes apart.
__device__ __forceinline__ uint32 swizzled(uint32 row, uint32 byte) {
  return row * 128 + (byte ^ row % 8 * 16);
}
