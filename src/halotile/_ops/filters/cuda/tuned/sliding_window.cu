// A dense kernel of any size. A thread holds SPAN neighbouring sums of one row, and slides a window
// along the tile for each row of the kernel, so that a cell read from shared memory serves up to
// SPAN taps. A large kernel is taken in chunks, each with a tile of its own, so the cost of a tap
// does not grow with the kernel.
//
//   -DSPAN        an odd number of vectors, which keeps neighbouring threads in different banks
//   -DTHREADS_X   threads along x
#ifndef SPAN
#define SPAN 20
#endif
#ifndef THREADS_X
#define THREADS_X 8
#endif
#include "tile.cuh"
#include "windows.cuh"

constexpr int TILE_WIDTH = THREADS_X * SPAN, TILE_HEIGHT = THREADS / THREADS_X;

struct Params {
  Filter filter;
  int chunk_x, chunk_y;  // taps. If there are several chunks along x, each is whole vectors.
  int skew;              // pixels by which a tile starts before its first window
  int pitch;
  Taps taps;  // [z][y][x]
};

// The sums change hands in shared memory, so that a warp stores neighbouring cells.
__device__ __forceinline__ void store_spans(const Filter& filter, OUTPUT* corner, int width,
                                            int height, Cell (&sums)[SPAN]) {
  Cell* tile = shared_memory<Cell>();
  write_cells<SPAN, VECTOR>(tile + threadIdx.x * SPAN, sums);
  __syncthreads();

  constexpr int N = LOAD_CELLS, PACKS = TILE_WIDTH / N, MOST = TILE_HEIGHT == 1 ? THREADS : WARP;
  constexpr int LANES = (PACKS | MOST) & -(PACKS | MOST);  // the most that share a row evenly
  const int first_row = threadIdx.x / LANES, first = threadIdx.x % LANES * N;
#pragma unroll
  for (int r = 0; r < TILE_HEIGHT; r += THREADS / LANES) {
    Cell cells[PACKS / LANES][N];
#pragma unroll
    for (int i = 0; i < PACKS / LANES; i++)
      read_cells<N, N>(cells[i], tile + (first_row + r) * TILE_WIDTH + first + i * LANES * N);
    if (first_row + r >= height) return;
    OUTPUT* to = stepped(corner + first, first_row + r, filter.y.out_stride);
#pragma unroll
    for (int i = 0; i < PACKS / LANES; i++)
      if (first + i * LANES * N < width) write_cells<N, N>(to + i * LANES * N, cells[i]);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    sliding_window(const __grid_constant__ Params params) {
  const Filter& filter = params.filter;
  const Place at = filter.place(blockIdx.x);
  const int x = at.x * TILE_WIDTH, y = at.y * TILE_HEIGHT;
  const int width = min(filter.out_length() - x, TILE_WIDTH);
  const int height = min(filter.y.outputs - y, TILE_HEIGHT);
  const int row = threadIdx.x / THREADS_X, column = threadIdx.x % THREADS_X * SPAN;
  const int taps_x = filter.x.taps, skew = ALIGNED ? params.skew : 0;
  Cell* tile = shared_memory<Cell>();
  Cell sums[SPAN] = {};

#pragma unroll 1
  for (int tz = 0; tz < filter.z.taps; tz++)
#pragma unroll 1
    for (int ty = 0; ty < filter.y.taps; ty += params.chunk_y)
#pragma unroll 1
      for (int tx = 0; tx < taps_x; tx += params.chunk_x) {
        const int rows = min(filter.y.taps - ty, params.chunk_y);
        const int count = min(taps_x - tx, params.chunk_x);
        const int reach = round_up((skew + count - 1) * CHANNELS, VECTOR);
        const Region region = {filter.plane(at.in, at.z + tz - filter.z.before),
                               x + (tx - filter.x.before - skew) * CHANNELS,
                               y + ty - filter.y.before,
                               round_up(width, SPAN) + reach,
                               0,
                               height + rows - 1};
        load_tile<TILE_WIDTH, TILE_HEIGHT == 1 ? 1 : TILE_HEIGHT + 8>(filter, region, tile,
                                                                      params.pitch);
        commit_tile();
        await_tiles();
        if (row < height && column < width) {
          const Cell* cells = tile + row * params.pitch + column;
          int first = (tz * filter.y.taps + ty) * taps_x + tx;
#pragma unroll 1
          for (int r = 0; r < rows; r++, cells += params.pitch, first += taps_x)
            add_along_row(sums, cells, params.taps, first, count, skew);
        }
        __syncthreads();
      }

  filter.divide<SPAN>(sums);
  filter.renormalize<1, SPAN, 1>(sums, params.taps, x + column, y + row, at.z);
  OUTPUT* corner = at.out + at.z * filter.z.out_stride + y * filter.y.out_stride + x;
  store_spans(filter, corner, width, height, sums);
}
