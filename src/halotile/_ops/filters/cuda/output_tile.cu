// Strategy 1: the block covers the output tile, and its threads stride over the larger input tile
// to load it. stencil.cuh has the -D values, but for these:
//
//   -DPER_X, -DPER_Y, -DPER_Z   outputs per thread
//
//   output tile  block × per thread
//   shared       (output tile + mask - 1) · sizeof(Cell) bytes
//
// A thread's outputs lie a block apart along x, so that stores coalesce and banks do not clash.
// Along y and z they are neighbours, so that an unrolled mask reads a shared cell once for all.
#include "stencil.cuh"

#ifndef PER_X
#define PER_X 1
#endif
#ifndef PER_Y
#define PER_Y 1
#endif
#ifndef PER_Z
#define PER_Z 1
#endif

constexpr int OUTPUTS = PER_X * PER_Y * PER_Z;
constexpr int IN_FLIGHT = OUTPUTS < 4 ? OUTPUTS + 1 : 5;  // loads: the last is for the halo

// The block's threads stride over the tile, and each starts N loads before it waits for one.
template <int N, class Load> __device__ __forceinline__ void fill(Cell* tile, unsigned width,
                                                                  unsigned height, unsigned depth,
                                                                  Load load) {
  const int3 t = thread_in_block(), block = block_size();
  const unsigned cells = width * height * depth, threads = block.x * block.y * block.z;
  // A tile has under 2^16 cells, and for those a rounded-up reciprocal divides exactly.
  const uint64 per_row = 0xffffffffu / width + 1ull, per_plane = 0xffffffffu / height + 1ull;
#pragma unroll 1
  for (unsigned first = (t.z * block.y + t.y) * block.x + t.x; first < cells;
       first += N * threads) {
    Cell loaded[N];
#pragma unroll
    for (int i = 0; i < N; i++)
      if (const unsigned c = first + i * threads; c < cells) {
        const unsigned row = AXES > 1 ? c * per_row >> 32 : 0,
                       plane = AXES > 2 ? row * per_plane >> 32 : 0;
        loaded[i] = load(c - row * width, row - plane * height, plane);
      }
#pragma unroll
    for (int i = 0; i < N; i++)
      if (const unsigned c = first + i * threads; c < cells) tile[c] = loaded[i];
  }
}

// Calls visit(n, i, j, k) for each of a thread's outputs, where n numbers them.
template <class Visit> __device__ __forceinline__ void for_each_output(Visit visit) {
#pragma unroll
  for (int n = 0; n < OUTPUTS; n++)
    visit(n, n % PER_X * int(blockDim.x), n / PER_X % PER_Y, n / PER_X / PER_Y);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    output_tile(const __grid_constant__ Params params) {
  const Stencil s = stencil_of(params);
  const int3 t = thread_in_block();
  const int width = params.x.tile + s.x.taps - 1,
            height = AXES > 1 ? params.y.tile + s.y.taps - 1 : 1;
  const int depth = AXES > 2 ? params.z.tile + s.z.taps - 1 : 1;
  Cell* tile = shared_memory<Cell>();

  // Most tiles hold no ghost cell, and need no test of any.
  if (s.is_inside(0, 0, 0) && s.is_inside(width - 1, height - 1, depth - 1)) {
    const INPUT* first =
        s.in + s.offset(s.x.first - s.x.before, s.y.first - s.y.before, s.z.first - s.z.before);
    fill<IN_FLIGHT>(tile, width, height, depth,
                    [&](int px, int py, int pz) { return cell_of(first[s.offset(px, py, pz)]); });
  } else {
    fill<1>(tile, width, height, depth, [&](int px, int py, int pz) { return s.load(px, py, pz); });
  }
  __syncthreads();

  const int3 first = make_int3(t.x, t.y * PER_Y, t.z * PER_Z);
  if (!s.has_output(first.x, first.y, first.z)) return;
  const Cell* corner = tile + (first.z * height + first.y) * width + first.x;
  Cell sums[OUTPUTS] = {};
  s.for_each_tap([&](Sum weight, int tx, int ty, int tz) {
    for_each_output([&](int n, int i, int j, int k) {
      sums[n].add(weight, (corner + ((k + tz) * height + (j + ty)) * width + i)[tx]);
    });
  });
  for_each_output([&](int n, int i, int j, int k) {
    if (s.has_output(first.x + i, first.y + j, first.z + k))
      s.store(first.x + i, first.y + j, first.z + k, sums[n]);
  });
}
