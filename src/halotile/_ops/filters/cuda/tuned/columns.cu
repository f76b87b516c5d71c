// A filter along one axis that is not the innermost, with any number of taps. A thread slides a
// window down its columns, straight from global memory, and a cell that it loads serves up to ROWS
// taps. Threads are numbered across the array and then down it, so narrow arrays fill warps too.
//
//   -DROWS, -DCOLS   a thread's outputs. COLS is 1 unless ALIGNED.
#ifndef ROWS
#define ROWS 16
#endif
#ifndef COLS
#define COLS 1
#endif
#include "windows.cuh"

struct Params {
  Filter filter;  // its tiles are those of single threads
  int threads;
  Taps taps;
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    columns(const __grid_constant__ Params params) {
  const Filter& filter = params.filter;
  const unsigned number = blockIdx.x * THREADS + threadIdx.x;
  if (number >= params.threads) return;
  const Place at = filter.place(number);
  const int x = at.x * COLS, y = at.y * ROWS, height = min(filter.y.outputs - y, ROWS);
  const int stride = filter.y.in_stride;
  const INPUT* in = at.in + x;

  // A group's loads are all in flight before its first tap.
  int top = y - filter.y.before;
  const int end = top + height + filter.y.taps - 1;
  const auto next_rows = [&] {
    Pack<Cell, COLS> rows[ROWS] = {};
    if (top >= 0 && min(top + ROWS, end) <= filter.y.size) {
      Pack<INPUT, COLS> loaded[ROWS] = {};
      const INPUT* from = stepped(in, top, stride);
#pragma unroll
      for (int r = 0; r < ROWS; r++)
        if (r < end - top)
          loaded[r] = *reinterpret_cast<const Pack<INPUT, COLS>*>(stepped(from, r, stride));
#pragma unroll
      for (int i = 0; i < ROWS * COLS; i++)
        rows[i / COLS].at[i % COLS] = cell_of(loaded[i / COLS].at[i % COLS]);
    } else {
#pragma unroll 1
      for (int r = 0; r < ROWS; r++) {  // the rows move up, so that no index is a run-time one
#pragma unroll
        for (int i = 1; i < ROWS; i++) rows[i - 1] = rows[i];
        const int cell = filter.y.cell(top + r);
#pragma unroll
        for (int c = 0; c < COLS; c++) rows[ROWS - 1].at[c] = filter.outside();
        if (cell != OUTSIDE) read_cells<COLS, COLS>(rows[ROWS - 1].at, stepped(in, cell, stride));
      }
    }
    top += ROWS;
    return [=](int r, Cell(&cells)[COLS]) {
#pragma unroll
      for (int c = 0; c < COLS; c++) cells[c] = rows[r].at[c];
    };
  };
  Cell sums[ROWS][COLS] = {};
  add_down_columns(sums, next_rows, params.taps, 0, filter.y.taps);

  filter.divide<ROWS * COLS>(sums[0]);
  filter.renormalize<ROWS, COLS, 1>(sums[0], params.taps, x, y, 0);
  OUTPUT* to = stepped(at.out + x, y, filter.y.out_stride);
#pragma unroll
  for (int r = 0; r < ROWS; r++)
    if (r < height) write_cells<COLS, COLS>(stepped(to, r, filter.y.out_stride), sums[r]);
}
