// A separable filter of three axes in one pass. A block marches through a slab along z. Each plane
// is filtered along x from one buffer of shared memory to another, then along y into registers, and
// is there added to the sums of every output plane that it touches. The two steps work on
// successive planes, so one barrier a plane serves both.
//
//   -DTAPS                         the most along any axis
//   -DEXACT                        1 if every axis has that many, and `SKEW` is the skew
//   -DTILE_WIDTH, -DROWS, -DCOLS   the tile, and a thread's outputs along y and z
//   -DSPAN                         a thread's outputs along x
//   -DSTAGES                       planes of the input in shared memory
#include "outputs.cuh"
#include "planes.cuh"
#include "windows.cuh"

using Outputs = RegisterTile<TILE_WIDTH, ROWS, COLS>;
constexpr int MOST_ROWS = Outputs::HEIGHT + TAPS - 1;
constexpr int PITCH = odd_pitch(TILE_WIDTH + (SKEW + TAPS - 1) * CHANNELS);
constexpr int MIDDLE_PITCH = odd_pitch(TILE_WIDTH);
constexpr int STAGE = MOST_ROWS * PITCH, MIDDLE = MOST_ROWS * MIDDLE_PITCH;
constexpr int SPANS = MOST_ROWS * TILE_WIDTH / SPAN;

struct Params {
  Filter filter;
  int slab;   // output planes of a block
  int skew;   // pixels by which a tile starts before its first window
  Taps taps;  // TAPS for each of z, y and x. Those of z come last in theirs, and the others first.
};

// A filter in transposed form: each multiply-add also moves its sum one place on, so the sums need
// no copying. `cells` comes in as a plane, and leaves as the output that this plane completes.
__device__ __forceinline__ void add_along_z(Cell (&cells)[ROWS][COLS],
                                            Cell (&partial)[TAPS - 1][ROWS][COLS], const Taps& taps,
                                            int count) {
  Cell done[ROWS][COLS];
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
#pragma unroll
  for (int i = 0; i < ROWS * COLS; i++) cells[i / COLS][i % COLS] = done[i / COLS][i % COLS];
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    slabs(const __grid_constant__ Params params) {
  const Filter& filter = params.filter;
  const Place at = filter.place(blockIdx.x);
  const int x = at.x * TILE_WIDTH, y = at.y * Outputs::HEIGHT, z = at.z * params.slab;
  const int width = min(filter.out_length() - x, TILE_WIDTH);
  const int height = min(filter.y.outputs - y, Outputs::HEIGHT);
  const int taps_x = EXACT ? TAPS : min(filter.x.taps, TAPS);
  const int taps_y = EXACT ? TAPS : min(filter.y.taps, TAPS);
  const int taps_z = EXACT ? TAPS : filter.z.taps, skew = EXACT || !ALIGNED ? SKEW : params.skew;
  const int planes = min(filter.z.outputs - z, params.slab) + taps_z - 1;
  const int reach = (skew + taps_x - 1) * CHANNELS;
  const Region region = {at.in,
                         x - (filter.x.before + skew) * CHANNELS,
                         y - filter.y.before,
                         round_up(width + reach, VECTOR),
                         0,
                         height + taps_y - 1};
  Cell* stages = shared_memory<Cell>();
  Cell* middles = stages + STAGES * STAGE;
  PlaneLoader<PITCH, MOST_ROWS, STAGES> loader(filter, region, z - filter.z.before);
  Outputs outputs(filter, at.out, x, y, z);
  if (width < TILE_WIDTH || height < Outputs::HEIGHT) clear_shared(middles, 2 * MIDDLE);

  Cell partial[TAPS - 1][ROWS][COLS] = {};
  int stage = 0,
      middle = MIDDLE;  // offsets, of the plane that is next filtered along x, and along y
#pragma unroll 1
  for (int plane = -STAGES; plane < planes; plane++) {
    if (plane >= -1) await_tiles<STAGES - 2>();
    if (plane + STAGES < planes) loader.load_next(filter, stages);
    commit_tile();
    if (plane < -1) continue;

    // Neighbouring threads take different rows, which start in different banks.
#pragma unroll
    for (int first = 0; first < SPANS; first += THREADS) {
      const unsigned item = first + threadIdx.x;
      const int row = item % MOST_ROWS, column = item / MOST_ROWS * SPAN;
      if (plane + 1 == planes || row >= region.end_row || column >= width) continue;
      Cell sums[SPAN] = {};
      add_along_row<SPAN, round_up(SKEW + TAPS - 1, VECTOR)>(
          sums, stages + stage + (row * PITCH + column), params.taps, 2 * TAPS, taps_x, skew);
      write_cells<SPAN, VECTOR>(middles + (MIDDLE - middle) + (row * MIDDLE_PITCH + column), sums);
    }

    if (plane >= 0 && Outputs::row() < height) {
      const Cell* rows = middles + middle + (Outputs::row() * MIDDLE_PITCH + Outputs::column());
      const auto next_rows = [&] {
        const Cell* first = rows;
        rows += ROWS * MIDDLE_PITCH;
        return [=](int r, Cell(&cells)[COLS]) { Outputs::read(cells, first + r * MIDDLE_PITCH); };
      };
      Cell cells[ROWS][COLS] = {};
      add_down_columns<(TAPS + ROWS - 2) / ROWS>(cells, next_rows, params.taps, TAPS, taps_y);
      add_along_z(cells, partial, params.taps, taps_z);
      if (plane >= taps_z - 1) outputs.store<true>(filter, params.taps, cells);
    }
    stage = loader.after(stage), middle = MIDDLE - middle;
  }
}
