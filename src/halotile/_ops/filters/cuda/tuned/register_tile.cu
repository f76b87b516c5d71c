// A small dense kernel, unrolled. A thread holds ROWS × COLS sums, reads each row of their window
// once, and adds it to every output row that it touches. In 3-D a block marches along z, and each
// plane that arrives is added to the sums of TAPS_Z output planes.
//
//   -DTAPS_X, -DTAPS_Y, -DTAPS_Z   the kernel's shape
//   -DSKEW             pixels by which a tile starts before its first window, to start on a vector
//   -DTILE_WIDTH, -DROWS, -DCOLS
//   -DSTAGES           planes in shared memory
#ifndef TAPS_X
#define TAPS_X 3
#endif
#ifndef TAPS_Y
#define TAPS_Y 3
#endif
#ifndef TAPS_Z
#define TAPS_Z 1
#endif
#ifndef SKEW
#define SKEW 0
#endif
#ifndef TILE_WIDTH
#define TILE_WIDTH 128
#endif
#ifndef ROWS
#define ROWS 8
#endif
#ifndef COLS
#define COLS 4
#endif
#ifndef STAGES
#define STAGES 3
#endif
#include "march.cuh"
#include "outputs.cuh"
#include "planes.cuh"
#include "tile.cuh"

using Outputs = RegisterTile<TILE_WIDTH, ROWS, COLS>;
constexpr int REACH = (SKEW + TAPS_X - 1) * CHANNELS;
constexpr int PITCH = TILE_WIDTH + round_up(REACH, VECTOR);
constexpr int STAGE = PITCH * (Outputs::HEIGHT + TAPS_Y - 1);
constexpr int CELLS = ROWS * COLS;

struct Params {
  Filter filter;
  March march;  // in 3-D
  Taps taps;
};

// sums[k] belongs to the output plane whose tap along z is now k.
template <class RowAt> __device__ __forceinline__ void add_plane(Cell (&sums)[TAPS_Z][ROWS][COLS],
                                                                 RowAt row_at, const Taps& taps) {
#pragma unroll
  for (int row = 0; row < ROWS + TAPS_Y - 1; row++) {
    Cell cells[TAPS_X][COLS];
    if constexpr (ALIGNED) {
      Cell window[COLS + REACH];
      read_cells<COLS + REACH, COLS>(window, row_at(row));
#pragma unroll
      for (int i = 0; i < TAPS_X * COLS; i++)
        cells[i / COLS][i % COLS] = window[(SKEW + i / COLS) * CHANNELS + i % COLS];
    } else {
#pragma unroll
      for (int tx = 0; tx < TAPS_X; tx++) Outputs::read(cells[tx], row_at(row) + tx * CHANNELS);
    }
#pragma unroll
    for (int tz = TAPS_Z - 1; tz >= 0; tz--)
#pragma unroll
      for (int ty = 0; ty < TAPS_Y; ty++)
#pragma unroll
        for (int tx = 0; tx < TAPS_X; tx++) {
          if (row < ty || row - ty >= ROWS) continue;
          const Sum weight = taps[(tz * TAPS_Y + ty) * TAPS_X + tx];
#pragma unroll
          for (int c = 0; c < COLS; c++)
            if (counts(weight)) sums[tz][row - ty][c].add(weight, cells[tx][c]);
        }
  }
}

__device__ __forceinline__ Region region_of(const Filter& filter, const Place& at) {
  const int x = at.x * TILE_WIDTH, y = at.y * Outputs::HEIGHT;
  const int width = min(filter.out_length() - x, TILE_WIDTH);
  const int height = min(filter.y.outputs - y, Outputs::HEIGHT);
  return {at.in,
          x - (filter.x.before + SKEW) * CHANNELS,
          y - filter.y.before,
          round_up(width + REACH, VECTOR),
          0,
          height + TAPS_Y - 1};
}

__device__ __forceinline__ bool is_ragged(const Region& region) {
  return region.columns < PITCH || region.end_row < STAGE / PITCH;
}

__device__ __forceinline__ void filter_image(const Params& params, const Place& at) {
  const Filter& filter = params.filter;
  const Region region = region_of(filter, at);
  Outputs outputs(filter, at.out, at.x * TILE_WIDTH, at.y * Outputs::HEIGHT);
  Cell sums[TAPS_Z][ROWS][COLS] = {};
  if (ALIGNED && region.x >= 0 && region.x + PITCH <= filter.in_length() && region.y >= 0 &&
      region.y + STAGE / PITCH <= filter.y.size) {
    // The overlapping loads of neighbouring threads meet in L1, and need no barrier.
    const int stride = filter.y.in_stride;
    const INPUT* first =
        stepped(at.in + region.x + Outputs::column(), region.y + Outputs::row(), stride);
    add_plane(sums, [&](int row) { return stepped(first, row, stride); }, params.taps);
  } else {
    Cell* tile = shared_memory<Cell>();
    if (is_ragged(region)) fill_shared(tile, STAGE);
    load_tile<TILE_WIDTH, STAGE / PITCH>(filter, region, tile, PITCH);
    commit_tile();
    await_tiles();
    const Cell* first = tile + Outputs::row() * PITCH + Outputs::column();
    add_plane(sums, [&](int row) { return first + row * PITCH; }, params.taps);
  }
  outputs.store(filter, params.taps, sums[0]);
}

__device__ __forceinline__ void filter_slab(const Params& params, const Place& at, int z,
                                            int depth) {
  const Filter& filter = params.filter;
  const Region region = region_of(filter, at);
  Outputs outputs(filter, at.out, at.x * TILE_WIDTH, at.y * Outputs::HEIGHT, z);
  Cell* stages = shared_memory<Cell>();
  PlaneLoader<PITCH, STAGE / PITCH, STAGES> loader(filter, region, z - filter.z.before, stages,
                                                   is_ragged(region));
#pragma unroll 1
  for (int plane = 0; plane < STAGES - 1; plane++) loader.load(filter);

  Cell carried[TAPS_Z * CELLS] = {};  // the sums that await further planes
  const bool has_outputs = outputs.has_any(filter);
  const int planes = depth + TAPS_Z - 1;
#pragma unroll 1
  for (int plane = 0, stage = 0; plane < planes; plane++, stage = loader.after(stage)) {
    await_tiles<TAPS_Z == 1 ? 0 : STAGES - 2>();  // which also frees the stage of the plane before
    loader.aim(filter, plane + STAGES - 1 < planes);
    loader.fetch();
    if (has_outputs) {
      Cell sums[TAPS_Z][ROWS][COLS] = {};
#pragma unroll
      for (int i = 0; i < (TAPS_Z - 1) * CELLS; i++)
        sums[i / CELLS + 1][i % CELLS / COLS][i % COLS] = carried[i];
      const Cell* first = stages + stage + (Outputs::row() * PITCH + Outputs::column());
      add_plane(sums, [&](int row) { return first + row * PITCH; }, params.taps);
#pragma unroll
      for (int i = 0; i < (TAPS_Z - 1) * CELLS; i++)
        carried[i] = sums[i / CELLS][i % CELLS / COLS][i % COLS];
      if (plane >= TAPS_Z - 1) outputs.store(filter, params.taps, sums[TAPS_Z - 1]);
    }
    loader.deposit();
  }
  await_tiles();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    register_tile(const __grid_constant__ Params params) {
  if constexpr (TAPS_Z == 1) {
    filter_image(params, params.filter.place(blockIdx.x));
  } else {
    params.march.for_each_part(params.filter.z.outputs, [&](int tile, int z, int depth) {
      filter_slab(params, params.filter.place(tile), z, depth);
    });
  }
}
