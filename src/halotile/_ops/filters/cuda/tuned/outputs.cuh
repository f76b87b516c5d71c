// A thread's tile of sums, and its way to the result.
#pragma once
#include "filter.cuh"

// A thread's M × N outputs, in a tile that is WIDTH wide. In aligned rows its columns are
// neighbours, and move as one vector. Otherwise they lie far apart, so that a warp's accesses of
// single cells coalesce wherever a row starts.
template <int WIDTH, int M, int N> struct RegisterTile {
  static constexpr int THREADS_X = WIDTH / N, HEIGHT = THREADS / THREADS_X * M;
  static constexpr int PACK = ALIGNED ? N : 1, SPACING = ALIGNED ? 1 : THREADS_X;
  static_assert(THREADS % THREADS_X == 0 && WIDTH % N == 0 && N <= VECTOR);

  __device__ static int column() { return threadIdx.x % THREADS_X * PACK; }
  __device__ static int row() { return threadIdx.x / THREADS_X * M; }

  template <class T> __device__ static void read(Cell (&cells)[N], const T* first) {
#pragma unroll
    for (int c = 0; c < N; c += PACK) read_cells<PACK, PACK>(cells + c, first + c * SPACING);
  }

  int x, y;  // of the thread's first output
  int z;
  bool is_whole;  // the block's tile lies inside the result
  OUTPUT* to;

  // (left, top) is the corner of the block's tile.
  __device__ RegisterTile(const Filter& filter, OUTPUT* out, int left, int top, int z = 0)
      : x(left + column()),
        y(top + row()),
        z(z),
        is_whole(left + WIDTH <= filter.out_length() && top + HEIGHT <= filter.y.outputs),
        to(stepped(out + z * filter.z.out_stride + x, y, filter.y.out_stride)) {}

  // In a ragged tile, whole warps may have none.
  __device__ bool has_any(const Filter& filter) const {
    return x < filter.out_length() && y < filter.y.outputs;
  }

  // Each call fills the next plane.
  template <bool SEPARABLE = false>
  __device__ void store(const Filter& filter, const Taps& taps, Cell (&sums)[M][N]) {
    filter.divide<M * N>(sums[0]);
    filter.renormalize<M, N, SPACING, SEPARABLE>(sums[0], taps, x, y, z);
    const int rows = filter.y.outputs - y, columns = filter.out_length() - x;
    const auto store_where = [&](auto exists) {
#pragma unroll
      for (int r = 0; r < M; r++) {
        OUTPUT* row = stepped(to, r, filter.y.out_stride);
#pragma unroll
        for (int c = 0; c < N; c += PACK)
          if (exists(r, c)) write_cells<PACK, PACK>(row + c * SPACING, sums[r] + c);
      }
    };
    if (is_whole) store_where([](int, int) { return true; });
    else store_where([&](int r, int c) { return r < rows && c * SPACING < columns; });
    to += filter.z.out_stride, z++;
  }
};
