// Barriers in shared memory, and the rings of buffers that they guard (sm_90 and later).
//
// Shared memory is named by 32-bit addresses, as its instructions take them.
#pragma once
#include "elements.cuh"

__device__ __forceinline__ uint32 shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// True in one lane. The compiler then knows that what follows is uniform.
__device__ __forceinline__ bool elect_one() {
  uint32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// Barrier 0 is that of __syncthreads.
template <int THREADS> __device__ __forceinline__ void sync_named(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(THREADS) : "memory");
}

struct Mbarrier {
  static constexpr int BYTES = 8;
  uint32 address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // The phase also lasts until copies have brought so many bytes.
  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  // Once this thread's `cp.async` copies have landed. It does not wait for them.
  __device__ void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  // Until the phase of this parity has ended. A new barrier counts as having ended an odd one.
  // The wait has no limit, since a debugger or another process may pause a kernel at any time.
  __device__ void wait(uint32 parity) const {
    asm volatile(
        "{ .reg .pred p;\n"
        "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra.uni AGAIN; }" ::"r"(
            address),
        "r"(parity)
        : "memory");
  }
};

// Makes new barriers visible to the copy engine. A __syncthreads must follow.
__device__ __forceinline__ void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Where a ring lies, in bytes from the start of shared memory. Each slot has two barriers.
struct RingLayout {
  int barriers, buffers, slots, slot_bytes;
};

// One thread's place in a ring of buffers. Its producer and its consumers each keep their own.
struct Ring {
  static constexpr int PAIR_BYTES = 2 * Mbarrier::BYTES;
  uint32 first_pair, end_pair, buffers, slot_bytes;
  uint32 pair, offset = 0, phase = 0;  // of the present slot

  __device__ Ring(uint32 shared, const RingLayout& layout)
      : first_pair(shared + layout.barriers),
        end_pair(first_pair + layout.slots * PAIR_BYTES),
        buffers(shared + layout.buffers),
        slot_bytes(layout.slot_bytes),
        pair(first_pair) {}

  __device__ uint32 slots() const { return (end_pair - first_pair) / PAIR_BYTES; }
  __device__ uint32 buffer() const { return buffers + offset; }
  __device__ Mbarrier full() const { return {pair}; }
  __device__ Mbarrier empty() const { return {pair + Mbarrier::BYTES}; }

  __device__ void init(int producers, int consumers) const {
#pragma unroll 1
    for (Ring each = *this; each.pair < end_pair; each.pair += PAIR_BYTES) {
      each.full().init(producers);
      each.empty().init(consumers);
    }
  }

  __device__ void wait_until_full() const { full().wait(phase); }
  __device__ void wait_until_empty() const { empty().wait(phase ^ 1); }

  // It has no branch, so that the assembler can hide it between other instructions.
  __device__ void advance(bool moves = true) {
    pair += moves ? PAIR_BYTES : 0;
    offset += moves ? slot_bytes : 0;
    const bool wraps = pair == end_pair;
    pair = wraps ? first_pair : pair;
    offset = wraps ? 0 : offset;
    phase ^= wraps;
  }

  // `laps` whole rounds, and then fewer `places` than there are slots.
  __device__ void skip(uint32 laps, uint32 places) {
    pair += places * PAIR_BYTES;
    phase ^= laps & 1;
    if (pair >= end_pair) pair -= end_pair - first_pair, phase ^= 1;
    offset = (pair - first_pair) / PAIR_BYTES * slot_bytes;
  }
};
