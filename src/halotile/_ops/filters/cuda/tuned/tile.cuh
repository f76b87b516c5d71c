// A tile's way into shared memory. The part that lies inside the array is copied with no thought
// of the boundary, and ghost rows and columns afterwards.
#pragma once
#include "copies.cuh"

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

// Starts the copies of a region that is WIDTH outputs wide and usually HEIGHT rows high. They are
// done after `commit_tile` and `await_tiles`.
template <int WIDTH, int HEIGHT> __device__ __forceinline__ void load_tile(const Filter& filter,
                                                                           const Region& region,
                                                                           Cell* tile, int pitch) {
  // LANES threads share a row. Each makes COPIES of it at a time, the last for a usual halo.
  constexpr int N = LOAD_CELLS, WIDE = ALIGNED ? 16 : 32;
  constexpr int LANES = HEIGHT == 1 ? THREADS : WIDTH / N >= WIDE ? WIDE : WIDE / 2;
  constexpr int GROUPS = THREADS / LANES, STEP = LANES * N;
  constexpr int COPIES = (WIDTH + 16 * CHANNELS + STEP - 1) / STEP;
  // Loads that pass through registers are in flight together, for so many rows.
  constexpr int ROOM = ASYNC ? 1 : 48 / (COPIES * ((N * sizeof(INPUT) + 3) / 4));
  constexpr int BATCH = even_part((HEIGHT + GROUPS - 1) / GROUPS, ROOM ? ROOM : 1);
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
      // Rows past the last repeat the first. With a branch, their loads would wait behind it.
      const auto down = [&](int i) {
        return i < COPIES || r + i / COPIES * GROUPS < bottom ? i / COPIES * GROUPS : 0;
      };
      copy_each<N, COPIES * BATCH>(
          tile + r * pitch + c, [&](int i) { return down(i) * pitch + i % COPIES * STEP; },
          [&](int i) { return is_inside(i % COPIES); },
          [&](int i) { return from + int64(down(i)) * stride + i % COPIES * STEP; });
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
