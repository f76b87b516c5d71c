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

// Calls visit(n, i, j, k) for each of a thread's outputs, where n numbers them.
template <class Visit> __device__ __forceinline__ void for_each_output(Visit visit) {
#pragma unroll
  for (int n = 0; n < PER_X * PER_Y * PER_Z; n++)
    visit(n, n % PER_X * int(blockDim.x), n / PER_X % PER_Y, n / PER_X / PER_Y);
}

extern "C" __global__ void __launch_bounds__(THREADS) output_tile(STENCIL_PARAMETERS) {
  const Stencil s = STENCIL;
  const int3 t = thread_in_block(), block = block_size();
  const int width = x_tile + s.x.taps - 1, height = AXES > 1 ? y_tile + s.y.taps - 1 : 1;
  const int cells = width * height * (AXES > 2 ? z_tile + s.z.taps - 1 : 1);
  Cell* tile = shared_memory<Cell>();

  // A tile has under 2^16 cells, and for those a rounded-up reciprocal divides exactly.
  const uint64 per_row = 0xffffffffu / width + 1ull, per_plane = 0xffffffffu / height + 1ull;
  const int threads = block.x * block.y * block.z;
#pragma unroll 1
  for (unsigned c = (t.z * block.y + t.y) * block.x + t.x; c < cells; c += threads) {
    const unsigned row = AXES > 1 ? c * per_row >> 32 : 0, plane = AXES > 2 ? row * per_plane >> 32 : 0;
    tile[c] = s.load(c - row * width, row - plane * height, plane);
  }
  __syncthreads();

  const int3 first = make_int3(t.x, t.y * PER_Y, t.z * PER_Z);
  if (!s.has_output(first.x, first.y, first.z)) return;
  const Cell* corner = tile + (first.z * height + first.y) * width + first.x;
  Cell sums[PER_X * PER_Y * PER_Z] = {};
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
