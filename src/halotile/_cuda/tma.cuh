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

// `barrier` counts the bytes of the whole box, zeros included.
__device__ __forceinline__ void load_box(uint32 to, const TensorMap& map, Coordinates corner,
                                         Mbarrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier.address), COORDINATES(corner)
      : "memory");
}

// The cell at `offset` in each of a run of windows. The first has its corner at (channel, x, y,
// image), or in a map of volumes at (channel, x, y, z, volume).
__device__ __forceinline__ void load_im2col(uint32 to, const TensorMap& map, bool has_volumes,
                                            Coordinates corner, int3 offset, Mbarrier barrier) {
  const uint16 dx = offset.x, dy = offset.y, dz = offset.z;
  if (has_volumes)
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
        "l"(&map), "r"(barrier.address), COORDINATES(corner), "h"(dx), "h"(dy), "h"(dz)
        : "memory");
  else
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%8, %9};" ::"r"(to),
        "l"(&map), "r"(barrier.address), COORDINATES(corner), "h"(dx), "h"(dy)
        : "memory");
}

__device__ __forceinline__ void store_box(uint32 from, const TensorMap& map, Coordinates corner) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5, %6}], [%0];" ::
          "r"(from),
      "l"(&map), COORDINATES(corner)
      : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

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
