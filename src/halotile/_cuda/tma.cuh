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

// Tiled maps have five axes. A kernel with fewer gives the outer ones one cell.
struct Coordinates {
  int at[5];
};

#define COORDINATES(c) "r"(c.at[0]), "r"(c.at[1]), "r"(c.at[2]), "r"(c.at[3]), "r"(c.at[4])

// clang-format off
#define LOAD(AXES, MODE, PLACE, MULTICAST, OFFSETS) \
  asm volatile("cp.async.bulk.tensor." AXES ".shared::cluster.global" MODE \
               ".mbarrier::complete_tx::bytes" MULTICAST " [%0], [%1, " PLACE "], [%2]" OFFSETS ";" \
               :: "r"(to.address), "l"(&map), "r"(to.barrier.address), COORDINATES(corner), \
                  "h"(uint16(offset.x)), "h"(uint16(offset.y)), "h"(uint16(offset.z)), "h"(to.ranks) \
               : "memory")
#define LOAD_TO_RANKS(AXES, MODE, PLACE, OFFSETS) \
  if (to.ranks) LOAD(AXES, MODE, PLACE, ".multicast::cluster", OFFSETS ", %11"); \
  else LOAD(AXES, MODE, PLACE, "", OFFSETS)
// clang-format on

// Where a load goes. `barrier` counts the bytes of the whole box, zeros included.
struct Destination {
  uint32 address;
  Mbarrier barrier;
  uint16 ranks = 0;  // unless 0, a bit for each block of the cluster that gets both
};

__device__ __forceinline__ void load_box(Destination to, const TensorMap& map, Coordinates corner) {
  const int3 offset = {};
  LOAD_TO_RANKS("5d", "", "{%3, %4, %5, %6, %7}", "");
}

// The cell at `offset` in each of a run of windows. The first has its corner at (channel, x, y,
// image), or in a map of volumes at (channel, x, y, z, volume).
__device__ __forceinline__ void load_im2col(Destination to, const TensorMap& map, bool has_volumes,
                                            Coordinates corner, int3 offset) {
  if (has_volumes) {
    LOAD_TO_RANKS("5d", ".im2col", "{%3, %4, %5, %6, %7}", ", {%8, %9, %10}");
  } else {
    LOAD_TO_RANKS("4d", ".im2col", "{%3, %4, %5, %6}", ", {%8, %9}");
  }
}

__device__ __forceinline__ void store_box(uint32 from, const TensorMap& map, Coordinates corner) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5, %6}], [%0];" ::
          "r"(from),
      "l"(&map), COORDINATES(corner)
      : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

#undef LOAD
#undef LOAD_TO_RANKS
#undef COORDINATES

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
