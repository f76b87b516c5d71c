// How a block reads a row-major matrix.
//
//   -DROWS   the rows of one thread, which share each piece of x
//
//   block   (lanes along a row, groups of rows, slices of the columns); a slice is whole warps
#pragma once
#include "streaming.cuh"

#ifndef ROWS
#define ROWS 4
#endif

using VectorPiece = VECTOR_PIECE<VECTOR, false, SPACING>;

// Calls `multiply(pieces, col)` for each step of this thread's slice. `pieces[u][r]` is in the
// tile's row `r · groups + threadIdx.y`, at column `col + u · lanes · PIECE + threadIdx.x ·
// LANE_STEP`.
template <int STEP_PIECES, class Multiply>
__device__ __forceinline__ void walk_rows(const Share& share, int lanes, Multiply multiply) {
  const Params& params = share.params;
  const int width = lanes * PIECE, own = threadIdx.x * LANE_STEP;
  const int step = blockDim.z * STEP_PIECES * width, first_col = threadIdx.z * STEP_PIECES * width;
  const uint64 next_row = pinned(blockDim.y * params.pitch * sizeof(MATRIX));
  uint64 first = pinned(uint64(params.matrix + (share.first_row + threadIdx.y) * params.pitch +
                               share.first_col + first_col + own));
  const int own_rows = (share.rows - int(threadIdx.y) + blockDim.y - 1) >> __ffs(blockDim.y) - 1;
  wait_for_earlier_kernels();

#pragma unroll 1
  for (int col = first_col; col < share.cols; col += step, first += step * sizeof(MATRIX)) {
    MatrixPiece pieces[STEP_PIECES][ROWS];
#pragma unroll
    for (int u = 0; u < STEP_PIECES; u++) {
      const int count = share.cols - (col + u * width + own);
      uint64 address = first + unsigned(u * lanes * 16);
#pragma unroll
      for (int r = 0; r < ROWS; r++, address = pinned(address + next_row))
        pieces[u][r].load(address, r < own_rows ? count : 0, params.matrix_extent);
    }
    multiply(pieces, col);
  }
}
