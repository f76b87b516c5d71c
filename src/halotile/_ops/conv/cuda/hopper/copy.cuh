// Arrays in 16 bits that TMA cannot reach, such as planes of 14×14 or pixels of 116 channels.
//
// Threads copy them in the widest pieces that their alignment allows, between global memory and the
// same swizzled rows of 128 bytes that TMA would use. A warp's pieces lie side by side.
#pragma once
#include "tiles.cuh"

// A thread's pieces of the rows that THREADS threads copy together.
template <int THREADS, int BYTES> struct Pieces {
  static constexpr int IN_ROW = SLAB_BYTES / BYTES, ROW_STEP = THREADS / IN_ROW;
  int first_row, column;

  __device__ explicit Pieces(uint32 thread)
      : first_row(thread / IN_ROW), column(thread % IN_ROW * BYTES / 2) {}
  // In shared memory, of its piece so many rows further down.
  __device__ uint32 offset(int rows) const {
    return swizzled(first_row + rows % 8, 2 * column) + rows / 8 * 8 * SLAB_BYTES;
  }
};

// The compiler would widen the stride first, and spend twice the instructions.
template <class T> __device__ __forceinline__ T* stepped(T* start, int stride_bytes, int steps) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(start) : "r"(stride_bytes), "r"(steps));
  return start;
}

// Starts a copy, or to write zeros if not `exists`.
template <int BYTES>
__device__ __forceinline__ void copy_piece(uint32 to, const void* from, bool exists) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(BYTES),
               "r"(exists ? BYTES : 0)
               : "memory");
}

__device__ __forceinline__ void wait_for_pieces() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}
