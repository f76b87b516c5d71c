// How a block reads a column-major matrix. A thread takes one piece from each of several
// neighbouring columns, so that their values of x are whole pieces too.
//
//   -DUNROLL   pieces of x in one step
#pragma once
#include "streaming.cuh"

#ifndef UNROLL
#define UNROLL 1
#endif

using VectorPiece = VECTOR_PIECE<VECTOR, false, 1>;

constexpr int COLUMNS = UNROLL * X_PIECE;  // a thread's loads in flight

// Calls `multiply(pieces, col)` for each step, in which the block's `groups` of threads take
// neighbouring columns. `pieces[c]` starts at the tile's `row`, in column `col + group · COLUMNS +
// c`.
template <class Multiply> __device__ __forceinline__ void walk_columns(const Share& share, int row,
                                                                       int group, int groups,
                                                                       Multiply multiply) {
  const Params& params = share.params;
  const int own = group * COLUMNS;
  const uint64 next_column = params.pitch * sizeof(MATRIX);
  uint64 first = pinned(
      uint64(params.matrix + (share.first_col + own) * params.pitch + share.first_row + row));
  wait_for_earlier_kernels();

#pragma unroll 1
  for (int col = 0; col < share.cols; col += groups * COLUMNS) {
    MatrixPiece pieces[COLUMNS];
    const int own_cols = row < share.rows ? share.cols - own - col : 0;
    uint64 address = first;
#pragma unroll
    for (int c = 0; c < COLUMNS; c++, address = pinned(address + next_column))
      pieces[c].load(address, c < own_cols ? max(share.rows - row, 1) : 0, params.matrix_extent);
    first += groups * COLUMNS * next_column;
    multiply(pieces, col);
  }
}
