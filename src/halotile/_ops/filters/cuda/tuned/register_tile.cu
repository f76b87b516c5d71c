// A small dense kernel, unrolled. A thread holds ROWS × COLS sums, reads each row of their window
// once, and adds it to every output row that it touches. In 3-D a block marches along z, and each
// plane that arrives is added to the sums of TAPS_Z output planes.
//
//   -DTAPS_X, _Y, _Z   the kernel's shape
//   -DSKEW             pixels by which a tile starts before its first window, to start on a vector
//   -DTILE_WIDTH, -DROWS, -DCOLS
//   -DDIRECT           1 reads the inner tiles of an image without shared memory
//   -DSTAGES           planes in shared memory
#include "outputs.cuh"
#include "planes.cuh"

using Outputs = RegisterTile<TILE_WIDTH, ROWS, COLS>;
constexpr int REACH = (SKEW + TAPS_X - 1) * CHANNELS;
constexpr int PITCH = TILE_WIDTH + round_up(REACH, VECTOR);
constexpr int STAGE = PITCH * (Outputs::HEIGHT + TAPS_Y - 1);

struct Params {
  Filter filter;
  int slab;  // output planes of a block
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

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    register_tile(const __grid_constant__ Params params) {
  const Filter& filter = params.filter;
  const Place at = filter.place(blockIdx.x);
  const int x = at.x * TILE_WIDTH, y = at.y * Outputs::HEIGHT;
  const int width = min(filter.out_length() - x, TILE_WIDTH);
  const int height = min(filter.y.outputs - y, Outputs::HEIGHT);
  const Region region = {at.in,
                         x - (filter.x.before + SKEW) * CHANNELS,
                         y - filter.y.before,
                         round_up(width + REACH, VECTOR),
                         0,
                         height + TAPS_Y - 1};
  const int z = TAPS_Z == 1 ? 0 : at.z * params.slab;
  Outputs outputs(filter, at.out, x, y, z);
  Cell* stages = shared_memory<Cell>();
  const Cell* corner = stages + Outputs::row() * PITCH + Outputs::column();
  Cell sums[TAPS_Z][ROWS][COLS] = {};

#if TAPS_Z == 1
#if DIRECT
  // Inside an image, the overlapping loads of neighbours meet in L1, and need no barrier.
  if (region.x >= 0 && region.x + PITCH <= filter.in_length() && region.y >= 0 &&
      region.y + Outputs::HEIGHT + TAPS_Y - 1 <= filter.y.size) {
    const int stride = filter.y.in_stride;
    const INPUT* first =
        stepped(at.in + region.x + Outputs::column(), region.y + Outputs::row(), stride);
    add_plane(sums, [&](int row) { return stepped(first, row, stride); }, params.taps);
    outputs.store(filter, params.taps, sums[0]);
    return;
  }
#endif
  if (width < TILE_WIDTH || height < Outputs::HEIGHT) clear_shared(stages, STAGE);
  load_tile<TILE_WIDTH, Outputs::HEIGHT>(filter, region, stages, PITCH);
  commit_tile();
  await_tiles();
  add_plane(sums, [&](int row) { return corner + row * PITCH; }, params.taps);
  outputs.store(filter, params.taps, sums[0]);
#else
  const int planes = min(filter.z.outputs - z, params.slab) + TAPS_Z - 1;
  PlaneLoader<PITCH, STAGE / PITCH, STAGES> loader(filter, region, z - filter.z.before);
  int stage = 0;
#pragma unroll 1
  for (int plane = 1 - STAGES; plane < planes; plane++) {
    // The barrier also frees the stage of the plane before, which the next load takes.
    if (plane >= 0) await_tiles<STAGES - 2>();
    if (plane + STAGES - 1 < planes) loader.load_next(filter, stages);
    commit_tile();
    if (plane < 0) continue;

    const Cell* first = corner + stage;
    stage = loader.after(stage);
    add_plane(sums, [&](int row) { return first + row * PITCH; }, params.taps);
    if (plane >= TAPS_Z - 1) outputs.store(filter, params.taps, sums[TAPS_Z - 1]);
#pragma unroll
    for (int tz = TAPS_Z - 1; tz >= 0; tz--)
#pragma unroll
      for (int i = 0; i < ROWS * COLS; i++)
        sums[tz][i / COLS][i % COLS] = tz ? sums[tz - 1][i / COLS][i % COLS] : Cell{};
  }
#endif
}
