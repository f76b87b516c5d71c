// Copies from the input to shared memory. Cells that need no conversion go by cp.async, and hold no
// register on the way.
#pragma once
#include "filter.cuh"

#if __CUDA_ARCH__ >= 800
constexpr bool ASYNC = same<INPUT, Cell> || (same<INPUT, Sum> && !OMIT);
#else
constexpr bool ASYNC = false;
#endif
constexpr int LOAD_CELLS = ALIGNED ? VECTOR : 1;

// N cells on their way to shared memory. Many can be started before the first is finished.
// Vectors that go THROUGH_L1 fetch a sector once, but need room there beside shared memory.
template <int N, bool THROUGH_L1 = false> struct Copy {
  // The compiler would pack single bytes in pairs, and wait for each pair in order to do so.
  static constexpr bool WIDENS = sizeof(Pack<INPUT, N>) < 4;
  Pack<INPUT, N> loaded = {};
  unsigned word = 0;

  __device__ void start(Cell* to, const INPUT* from, bool is_wanted) {
    if constexpr (ASYNC) {
      const unsigned address = __cvta_generic_to_shared(to);
      const size_t source = __cvta_generic_to_global(from);
      if constexpr (N == VECTOR && !THROUGH_L1)
        asm volatile(
            "{ .reg .pred p; setp.ne.b32 p, %2, 0;"
            "  @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }" ::"r"(address),
            "l"(source), "r"(int(is_wanted)));
      else
        asm volatile(
            "{ .reg .pred p; setp.ne.b32 p, %2, 0;"
            "  @p cp.async.ca.shared.global.L2::128B [%0], [%1], %3; }" ::"r"(address),
            "l"(source), "r"(int(is_wanted)), "n"(N * sizeof(Cell)));
    } else if constexpr (WIDENS) {
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.u%3 %0, [%1]; }"
                   : "+r"(word)
                   : "l"(__cvta_generic_to_global(from)), "r"(int(is_wanted)),
                     "n"(8 * sizeof(loaded)));
    } else if (is_wanted) {
      loaded = *reinterpret_cast<const Pack<INPUT, N>*>(from);
    }
  }

  __device__ void finish(Cell* to, bool is_wanted) const {
    if constexpr (!ASYNC) {
      Pack<INPUT, N> elements = loaded;
      if constexpr (WIDENS) memcpy(&elements, &word, sizeof(elements));
      Cell cells[N];
#pragma unroll
      for (int c = 0; c < N; c++)
        if constexpr (N == 1 && (same<INPUT, uint8> || same<INPUT, uint16>))
          cells[c] = cell_of(word);
        else cells[c] = cell_of(elements.at[c]);
      if (is_wanted) write_cells<N, N>(to, cells);
    }
  }
};

// For each i under COUNT that `is_wanted`, copies N cells from `source(i)` to `to + offset(i)`.
template <int N, int COUNT, class Offset, class IsWanted, class Source>
__device__ __forceinline__ void copy_each(Cell* to, Offset offset, IsWanted is_wanted,
                                          Source source) {
  Copy<N> copies[COUNT];
#pragma unroll
  for (int i = 0; i < COUNT; i++) copies[i].start(to + offset(i), source(i), is_wanted(i));
#pragma unroll
  for (int i = 0; i < COUNT; i++) copies[i].finish(to + offset(i), is_wanted(i));
}

__device__ __forceinline__ void commit_tile() {
  if constexpr (ASYNC) asm volatile("cp.async.commit_group;" ::: "memory");
}

// Returns when the block can read all but the latest PENDING tiles that were committed.
template <int PENDING = 0> __device__ __forceinline__ void await_tiles() {
  if constexpr (ASYNC) asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
  __syncthreads();
}

// For a ragged tile, whose threads also read cells that no output needs and no load writes.
__device__ __forceinline__ void fill_shared(Cell* cells, int count, Cell value = {}) {
  Cell values[VECTOR];
#pragma unroll
  for (Cell& each : values) each = value;
#pragma unroll 2
  for (int i = threadIdx.x * VECTOR; i < count; i += THREADS * VECTOR)
    write_cells<VECTOR, VECTOR>(cells + i, values);
  __syncthreads();
}

// The part of the input that a tile holds.
struct Region {
  const INPUT* plane;      // null for one of ghost cells
  int x, y;                // the indices of the tile's corner. If ALIGNED, x starts a vector.
  int columns;             // to load, in whole vectors
  int first_row, end_row;  // the rows to load
};
