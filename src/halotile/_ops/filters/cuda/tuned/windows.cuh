// Sums along one axis, over a window of cells that slides through registers.
//
// Each tap is applied to all of a thread's outputs before the next, so the number of taps can be a
// run-time value at the cost of one uniform branch a tap. Padding the taps with zeros would spare
// that branch, but would carry a NaN beyond its window. With a constant count, the branches fold.
#pragma once
#include "filter.cuh"

// sums[i] += taps[first + t] * row[i + (skew + t) * CHANNELS], for each t under `count`.
// `row` starts a vector of shared memory, and `skew` is less than VECTOR.
template <int N, int UNROLL = 16>
__device__ __forceinline__ void add_along_row(Cell (&sums)[N], const Cell* row, const Taps& taps,
                                              int first, int count, int skew) {
  static_assert(N % VECTOR == 0 && UNROLL % VECTOR == 0);
  Cell window[N + UNROLL * CHANNELS];
  read_cells<N, VECTOR>(window, row);
  if (skew == 0 && counts(taps[first])) {
#pragma unroll
    for (int i = 0; i < N; i++) sums[i].add(taps[first], window[i]);
  }
#pragma unroll 1
  for (int done = -skew;; done += UNROLL, row += UNROLL * CHANNELS) {
#pragma unroll
    for (int step = 1; step <= UNROLL; step++) {
      if (done + step >= count) return;
#pragma unroll
      for (int c = round_up((step - 1) * CHANNELS, VECTOR); c < step * CHANNELS; c += VECTOR)
        read_cells<VECTOR, VECTOR>(window + N + c, row + N + c);
      if (step < VECTOR - 1 && done + step < 0) continue;
      if (const Sum weight = taps[first + done + step]; counts(weight)) {
#pragma unroll
        for (int i = 0; i < N; i++) sums[i].add(weight, window[i + step * CHANNELS]);
      }
    }
    if (done + UNROLL + 1 >= count) return;
#pragma unroll
    for (int i = 0; i < N; i++) window[i] = window[i + UNROLL * CHANNELS];
  }
}

// sums[r] += taps[first + t] * (row r + t), for each t under `count`, in GROUPS * M taps a turn.
// Each call of `next_rows()` gives a function read(r, cells) for the next M rows.
template <int GROUPS = 1, int M, int N, class NextRows>
__device__ __forceinline__ void add_down_columns(Cell (&sums)[M][N], NextRows next_rows,
                                                 const Taps& taps, int first, int count) {
  Cell window[M][N];  // a ring, which turns once in M taps
  const auto apply = [&](Sum weight, int top) {
    if (!counts(weight)) return;
#pragma unroll
    for (int r = 0; r < M; r++)
#pragma unroll
      for (int c = 0; c < N; c++) sums[r][c].add(weight, window[(top + r) % M][c]);
  };
  const auto read_first = next_rows();
#pragma unroll
  for (int r = 0; r < M; r++) read_first(r, window[r]);
  apply(taps[first], 0);
#pragma unroll GROUPS
  for (int done = 1; done < count; done += M) {
    const auto read = next_rows();
#pragma unroll
    for (int r = 0; r < M; r++) {
      if (r > 0 && done + r >= count) return;
      read(r, window[r]);
      apply(taps[first + done + r], r + 1);
    }
  }
}
