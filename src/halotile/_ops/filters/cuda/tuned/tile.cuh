// A tile's way from the input into shared memory.
//
// The part that lies inside the array is copied with no thought of the boundary, and ghost rows and
// columns afterwards. Cells that need no conversion go by cp.async, and hold no register.
#pragma once
#include "filter.cuh"

#if __CUDA_ARCH__ >= 800
constexpr bool ASYNC = same<INPUT, Cell> || (same<INPUT, Sum> && !OMIT);
#else
constexpr bool ASYNC = false;
#endif
constexpr int LOAD_CELLS = ALIGNED ? VECTOR : 1;

// Starts to copy N cells to the address `to` in shared memory.
template <int N> __device__ __forceinline__ void copy_async(unsigned to, const INPUT* from) {
  if constexpr (N == VECTOR)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from));
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from),
                 "n"(sizeof(Cell)));
}

// For each i under COUNT that `is_wanted`, copies N cells from `source(i)` to `to + offset(i)`.
template <int N, int COUNT, class Offset, class IsWanted, class Source>
__device__ __forceinline__ void copy_each(Cell* to, Offset offset, IsWanted is_wanted,
                                          Source source) {
  if constexpr (ASYNC) {
    const unsigned first = __cvta_generic_to_shared(to);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      const INPUT* from = source(i);
      if (is_wanted(i)) copy_async<N>(first + offset(i) * sizeof(Cell), from);
    }
  } else {
    Pack<INPUT, N> loaded[COUNT] = {};  // all are in flight before the first is converted
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      const INPUT* from = source(i);
      if (is_wanted(i)) loaded[i] = *reinterpret_cast<const Pack<INPUT, N>*>(from);
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      Cell cells[N];
#pragma unroll
      for (int c = 0; c < N; c++) cells[c] = cell_of(loaded[i].at[c]);
      if (is_wanted(i)) write_cells<N, N>(to + offset(i), cells);
    }
  }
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
__device__ __forceinline__ void clear_shared(Cell* cells, int count) {
  for (int i = threadIdx.x * VECTOR; i < count; i += THREADS * VECTOR)
    *reinterpret_cast<Pack<Cell, VECTOR>*>(cells + i) = {};
  __syncthreads();
}

// The part of the input that a tile holds.
struct Region {
  const INPUT* plane;      // null for one of ghost cells
  int x, y;                // the indices of the tile's corner. If ALIGNED, x starts a vector.
  int columns;             // to load, in whole vectors
  int first_row, end_row;  // the rows to load
};

// The columns of a region outside `left` to `right`, cell by cell and eight side by side.
__device__ __forceinline__ void load_ghost_columns(const Filter& filter, const Region& region,
                                                   Cell* tile, int pitch, int left, int right) {
  constexpr int GROUPS = THREADS / 8, BATCH = ASYNC ? 1 : 2;
#pragma unroll 1
  for (int ghost = threadIdx.x % 8; ghost < left + region.columns - right; ghost += 8) {
    const int c = ghost < left ? ghost : ghost - left + right;
    const int column = region.plane ? filter.column(region.x + c) : OUTSIDE;
#pragma unroll 1
    for (int r = region.first_row + threadIdx.x / 8; r < region.end_row; r += GROUPS * BATCH) {
      Cell* to = tile + r * pitch + c;
      int rows[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        const bool exists = r + i * GROUPS < region.end_row;
        rows[i] = exists && column != OUTSIDE ? filter.y.cell(region.y + r + i * GROUPS) : OUTSIDE;
        if (exists && rows[i] == OUTSIDE) to[i * GROUPS * pitch] = filter.outside();
      }
      copy_each<1, BATCH>(
          to, [&](int i) { return i * GROUPS * pitch; }, [&](int i) { return rows[i] != OUTSIDE; },
          [&](int i) { return stepped(region.plane + column, rows[i], filter.y.in_stride); });
    }
  }
}

// Starts the copies of a region, for a tile of WIDTH × HEIGHT outputs. They are done after
// `commit_tile` and `await_tiles`.
template <int WIDTH, int HEIGHT> __device__ __forceinline__ void load_tile(const Filter& filter,
                                                                           const Region& region,
                                                                           Cell* tile, int pitch) {
  // LANES threads share a row. Each makes COPIES of it at a time, the last for a usual halo.
  constexpr int N = LOAD_CELLS, WIDE = ALIGNED ? 16 : 32;
  constexpr int LANES = HEIGHT == 1 ? THREADS : WIDTH / N >= WIDE ? WIDE : WIDE / 2;
  constexpr int GROUPS = THREADS / LANES, STEP = LANES * N, COPIES = WIDTH / STEP + 1;
  constexpr int BATCH = ASYNC || HEIGHT == 1 ? 1 : 4;  // rows whose loads are in flight together
  const int left = min(max(-region.x, 0), region.columns);
  const int right = max(min(filter.in_length() - region.x, region.columns), left);
  const int top = min(max(-region.y, region.first_row), region.end_row);
  const int bottom = region.plane ? max(min(filter.y.size - region.y, region.end_row), top) : top;
  const int group = threadIdx.x / LANES, stride = filter.y.in_stride;

#pragma unroll 1
  for (int c = left + threadIdx.x % LANES * N; c < right; c += COPIES * STEP) {
    const INPUT* column = region.plane + region.x + c;
    const auto is_inside = [&](int i) { return i == 0 || c + i * STEP < right; };
    const INPUT* from = stepped(column, region.y + top + group, stride);
#pragma unroll 1
    for (int r = top + group; r < bottom; r += GROUPS * BATCH) {
      copy_each<N, COPIES * BATCH>(
          tile + r * pitch + c,
          [&](int i) { return i / COPIES * GROUPS * pitch + i % COPIES * STEP; },
          [&](int i) {
            return is_inside(i % COPIES) && (i < COPIES || r + i / COPIES * GROUPS < bottom);
          },
          [&](int i) { return from + int64(i / COPIES * GROUPS) * stride + i % COPIES * STEP; });
      from += int64(GROUPS * BATCH) * stride;
    }
#pragma unroll 1
    for (int ghost = region.first_row + group; ghost < top + region.end_row - bottom;
         ghost += GROUPS) {
      const int r = ghost < top ? ghost : ghost - top + bottom;
      Cell* to = tile + r * pitch + c;
      if (const int row = region.plane ? filter.y.cell(region.y + r) : OUTSIDE; row != OUTSIDE) {
        from = stepped(column, row, stride);
        copy_each<N, COPIES>(
            to, [](int i) { return i * STEP; }, is_inside, [&](int i) { return from + i * STEP; });
      } else {
#pragma unroll
        for (int i = 0; i < COPIES * N; i++)
          if (is_inside(i / N)) to[i / N * STEP + i % N] = filter.outside();
      }
    }
  }
  load_ghost_columns(filter, region, tile, pitch, left, right);
}
