// The blocks of a cluster, which can reach one another's shared memory (sm_90 and later).
#pragma once
#include "pipeline.cuh"

// The two halves of a barrier for every thread of the cluster that has not exited. It orders no
// writes, since the fence for that takes half a microsecond.
__device__ __forceinline__ void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ __forceinline__ void cluster_wait() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

// The same address, in the block of this rank.
__device__ __forceinline__ uint32 in_rank(uint32 address, uint32 rank) {
  uint32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

// Copies from this block's shared memory to that of `rank`, whose `barrier` counts the bytes.
__device__ __forceinline__ void send_to_rank(uint32 rank, uint32 to, uint32 from, uint32 bytes,
                                             Mbarrier barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], %2, "
      "[%3];" ::"r"(in_rank(to, rank)),
      "r"(from), "r"(bytes), "r"(in_rank(barrier.address, rank))
      : "memory");
}
