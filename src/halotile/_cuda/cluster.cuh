// The blocks of a cluster, which can read one another's shared memory (sm_90 and later).
#pragma once
#include "elements.cuh"

// Waits for every thread of the cluster that has not exited, and sees what they wrote.
__device__ __forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The same wait, which orders no memory. It keeps a block alive while others read from it.
__device__ __forceinline__ void outlive_readers() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// What the block of this rank holds at `address`.
__device__ __forceinline__ float4 load_from_rank(uint32 address, uint32 rank) {
  uint32 remote;
  float4 value;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(value.x), "=f"(value.y), "=f"(value.z), "=f"(value.w)
               : "r"(remote));
  return value;
}
