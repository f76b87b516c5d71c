// A separable filter of three axes in one pass. A block marches through a slab along z. Each plane
// is filtered along x from one buffer of shared memory to another, then along y into registers, and
// is there added to the sums of every output plane that it touches. The two steps work on
// successive planes, so one barrier a plane serves both.
//
//   -DTAPS                         the most along any axis
//   -DEXACT                        1 if every axis has that many
//   -DSKEW                         the pixels before a tile's first window; the most, unless EXACT
//   -DTILE_WIDTH, -DROWS, -DCOLS   the tile, and a thread's outputs along y and z
//   -DSPAN                         a thread's outputs along x
//   -DSTAGES                       planes of the input in shared memory
#ifndef TAPS
#define TAPS 5
#endif
#ifndef EXACT
#define EXACT 1
#endif
#ifndef SKEW
#define SKEW 0
#endif
#ifndef TILE_WIDTH
#define TILE_WIDTH 64
#endif
#ifndef ROWS
#define ROWS 4
#endif
#ifndef COLS
#define COLS 2
#endif
#ifndef SPAN
#define SPAN 16
#endif
#ifndef STAGES
#define STAGES 3
#endif
#include "march.cuh"
#include "outputs.cuh"
#include "planes.cuh"
#include "windows.cuh"

using Outputs = RegisterTile<TILE_WIDTH, ROWS, COLS>;
constexpr int MOST_ROWS = Outputs::HEIGHT + TAPS - 1;
constexpr int PITCH = odd_pitch(TILE_WIDTH + (SKEW + TAPS - 1) * CHANNELS);
constexpr int MIDDLE_PITCH = odd_pitch(TILE_WIDTH);
constexpr int MIDDLE_ROWS = round_up(MOST_ROWS, 8);  // eight threads' vectors move together
constexpr int STAGE = MOST_ROWS * PITCH, MIDDLE = MIDDLE_ROWS * MIDDLE_PITCH;
constexpr int SPANS = MIDDLE_ROWS * TILE_WIDTH / SPAN;

struct Params {
  Filter filter;
  March march;
  int skew;   // pixels by which a tile starts before its first window
  Taps taps;  // TAPS for each of z, y and x. Those of z come last in theirs, and the others first.
};

using Loader = PlaneLoader<PITCH, MOST_ROWS, STAGES>;

// Neighbouring threads take different rows, which start in different banks.
__device__ __forceinline__ void filter_along_x(const Cell* stage, Cell* middle, int width,
                                               int height, const Taps& taps, int count, int skew) {
#pragma unroll
  for (int first = 0; first < SPANS; first += THREADS) {
    const unsigned item = first + threadIdx.x;
    const int row = item % MIDDLE_ROWS, column = item / MIDDLE_ROWS * SPAN;
    if (row >= height || column >= width) continue;
    Cell sums[SPAN] = {};
    add_along_row<SPAN, round_up(SKEW + TAPS - 1, VECTOR)>(sums, stage + (row * PITCH + column),
                                                           taps, 2 * TAPS, count, skew);
    write_cells<SPAN, VECTOR>(middle + (row * MIDDLE_PITCH + column), sums);
  }
}

__device__ __forceinline__ void filter_along_y(Cell (&cells)[ROWS][COLS], const Cell* middle,
                                               const Taps& taps, int count) {
  const Cell* rows = middle + (Outputs::row() * MIDDLE_PITCH + Outputs::column());
  const auto next_rows = [&] {
    const Cell* first = rows;
    rows += ROWS * MIDDLE_PITCH;
    return [=](int r, Cell(&row)[COLS]) { Outputs::read(row, first + r * MIDDLE_PITCH); };
  };
  add_down_columns<(TAPS + ROWS - 2) / ROWS>(cells, next_rows, taps, TAPS, count);
}

// A filter in transposed form: each multiply-add also moves its sum one place on, so the sums need
// no copying. `done` becomes the output that the plane of `cells` completes.
__device__ __forceinline__ void filter_along_z(Cell (&done)[ROWS][COLS],
                                               const Cell (&cells)[ROWS][COLS],
                                               Cell (&partial)[TAPS - 1][ROWS][COLS],
                                               const Taps& taps, int count) {
#pragma unroll
  for (int t = TAPS - 1; t >= 0; t--) {
    if (TAPS - t > count && t < TAPS - 1) break;
#pragma unroll
    for (int r = 0; r < ROWS; r++)
#pragma unroll
      for (int c = 0; c < COLS; c++) {
        Cell sum = t ? partial[t - 1][r][c] : Cell{};
        if (counts(taps[t])) sum.add(taps[t], cells[r][c]);
        (t == TAPS - 1 ? done : partial[t])[r][c] = sum;
      }
  }
}

__device__ __forceinline__ void filter_slab(const Params& params, const Place& at, int z,
                                            int depth) {
  const Filter& filter = params.filter;
  const int x = at.x * TILE_WIDTH, y = at.y * Outputs::HEIGHT;
  const int width = min(filter.out_length() - x, TILE_WIDTH);
  const int height = min(filter.y.outputs - y, Outputs::HEIGHT);
  const int taps_x = EXACT ? TAPS : min(filter.x.taps, TAPS);
  const int taps_y = EXACT ? TAPS : min(filter.y.taps, TAPS);
  const int taps_z = EXACT ? TAPS : filter.z.taps, skew = EXACT || !ALIGNED ? SKEW : params.skew;
  const Region region = {at.in,
                         x - (filter.x.before + skew) * CHANNELS,
                         y - filter.y.before,
                         round_up(width + (skew + taps_x - 1) * CHANNELS, VECTOR),
                         0,
                         height + taps_y - 1};
  Cell* stages = shared_memory<Cell>();
  Cell* middles = stages + STAGES * STAGE;
  const bool is_ragged = width < TILE_WIDTH || region.end_row < MOST_ROWS;
  if (is_ragged) fill_shared(middles, 2 * MIDDLE);
  Loader loader(filter, region, z - filter.z.before, stages, is_ragged);
  Outputs outputs(filter, at.out, x, y, z);
  const auto along_x = [&](int stage, int middle) {
    filter_along_x(stages + stage, middles + middle, width, region.end_row, params.taps, taps_x,
                   skew);
  };
#pragma unroll 1
  for (int plane = 0; plane < STAGES; plane++) loader.load(filter);
  await_tiles<STAGES - 1>();
  along_x(0, 0);

  Cell partial[TAPS - 1][ROWS][COLS] = {};
  const bool has_outputs = outputs.has_any(filter);
  const int planes = depth + taps_z - 1;
#pragma unroll 1
  for (int plane = 0, stage = 0, middle = 0; plane < planes; plane++, middle = MIDDLE - middle) {
    await_tiles<STAGES - 2>();
    loader.aim(filter, plane + STAGES < planes);
    loader.fetch();
    stage = loader.after(stage);
    along_x(stage, MIDDLE - middle);
    if (has_outputs) {
      Cell cells[ROWS][COLS] = {}, done[ROWS][COLS];
      filter_along_y(cells, middles + middle, params.taps, taps_y);
      filter_along_z(done, cells, partial, params.taps, taps_z);
      if (plane >= taps_z - 1) outputs.store<true>(filter, params.taps, done);
    }
    loader.deposit();
  }
  await_tiles();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    slabs(const __grid_constant__ Params params) {
  params.march.for_each_part(params.filter.z.outputs, [&](int tile, int z, int depth) {
    filter_slab(params, params.filter.place(tile), z, depth);
  });
}
