// A separable filter of two axes in one pass. A block marches down a strip. At each step it filters
// the rows that have just arrived along x, into a ring that still holds the rows before them, and
// filters the ring along y while the next rows load. So no row of a strip is filtered twice.
//
//   -DTILE_WIDTH, -DROWS, -DCOLS   the strip, and a thread's outputs along y
//   -DSPAN                         a thread's outputs along x
#ifndef TILE_WIDTH
#define TILE_WIDTH 128
#endif
#ifndef ROWS
#define ROWS 8
#endif
#ifndef COLS
#define COLS 4
#endif
#ifndef SPAN
#define SPAN 32
#endif
#include "outputs.cuh"
#include "tile.cuh"
#include "windows.cuh"

using Outputs = RegisterTile<TILE_WIDTH, ROWS, COLS>;
constexpr int STEP = Outputs::HEIGHT, RING_PITCH = odd_pitch(TILE_WIDTH);

struct Params {
  Filter filter;
  int strip;      // output rows of a block. With its `lead`, they are whole steps.
  int ring_rows;  // a step and the halo, in whole groups of ROWS
  int skew;       // pixels by which a strip starts before its first window
  int pitch;      // of the rows that arrive
  Taps taps;      // y's, then x's
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    strips(const __grid_constant__ Params params) {
  const Filter& filter = params.filter;
  const Place at = filter.place(blockIdx.x);
  const int x = at.x * TILE_WIDTH, y = at.y * params.strip;
  const int width = min(filter.out_length() - x, TILE_WIDTH);
  const int height = min(filter.y.outputs - y, params.strip);
  const int taps_x = filter.x.taps, taps_y = filter.y.taps, halo = taps_y - 1;
  const int skew = ALIGNED ? params.skew : 0, pitch = params.pitch;
  const int reach = (skew + taps_x - 1) * CHANNELS;
  const int lead = round_up(halo, ROWS);
  Cell* ring = shared_memory<Cell>();
  Cell* arrived = ring + params.ring_rows * RING_PITCH;
  if (width < TILE_WIDTH || (height + lead) % STEP)
    fill_shared(ring, params.ring_rows * RING_PITCH + STEP * pitch);

  // Rows are counted from the top of the halo. The step that ends in outputs from `top` on
  // loads from `top + halo` on, and the first `lead` outputs do not exist.
  const auto rows_of = [&](int top) {
    return Region{at.in,
                  x - (filter.x.before + skew) * CHANNELS,
                  y - filter.y.before + top + halo,
                  round_up(width + reach, VECTOR),
                  max(-top - halo, 0),
                  min(height - top, STEP)};
  };
  const auto wrapped = [&](int slot) {
    return slot < params.ring_rows ? slot : slot - params.ring_rows;
  };

  int top_slot = 0;
#pragma unroll 1
  for (int top = -lead - STEP; top < height; top += STEP) {
    if (top >= -lead) {
      await_tiles();
      const Region rows = rows_of(top);
      const int first_slot = top_slot + halo;
#pragma unroll 1
      for (unsigned item = threadIdx.x; item < STEP * TILE_WIDTH / SPAN; item += THREADS) {
        const int row = item % STEP, column = item / STEP * SPAN;
        if (row < rows.first_row || row >= rows.end_row || column >= width) continue;
        Cell sums[SPAN] = {};
        add_along_row(sums, arrived + row * pitch + column, params.taps, taps_y, taps_x, skew);
        write_cells<SPAN, VECTOR>(ring + wrapped(first_slot + row) * RING_PITCH + column, sums);
      }
      __syncthreads();
    }
    if (top + STEP < height)
      load_tile<TILE_WIDTH, STEP>(filter, rows_of(top + STEP), arrived, pitch);
    commit_tile();
    if (top < -lead) continue;

    int slot = wrapped(top_slot + Outputs::row());
    top_slot = wrapped(top_slot + STEP);
    if (top + Outputs::row() < 0 || top + Outputs::row() >= height) continue;
    const auto next_rows = [&] {
      const Cell* first = ring + slot * RING_PITCH + Outputs::column();
      slot = wrapped(slot + ROWS);
      return [=](int r, Cell(&cells)[COLS]) { Outputs::read(cells, first + r * RING_PITCH); };
    };
    Cell sums[ROWS][COLS] = {};
    add_down_columns(sums, next_rows, params.taps, 0, taps_y);
    Outputs(filter, at.out, x, y + top).store<true>(filter, params.taps, sums);
  }
}
