// A column-major matrix on the ordinary cores. A thread holds the sums of one piece's rows, for
// every vector. column_walk.cuh has the -D values.
//
//   block   (lanes down a column, groups of columns, 1), in whole warps
//   shared  slices · VECTORS · lanes · PIECE sums, where a slice is a warp, or a group if larger
#include "column_walk.cuh"

constexpr int TOGETHER = VECTORS < 4 ? VECTORS : 4;  // vectors whose pieces are asked for at once
constexpr int RESIDENT =
    resident_blocks(VECTORS * PIECE, IS_WHOLE && sizeof(MATRIX) == 4 && PIECE == X_PIECE);

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT)
    matvec_stream_columns(const __grid_constant__ Params params) {
  const Share share(params, blockDim.x * PIECE);
  const int row = threadIdx.x * LANE_STEP;
  Sum sums[VECTORS * PIECE] = {};

  auto multiply = [&](const MatrixPiece(&pieces)[COLUMNS], int col) {
    VectorPiece xs[TOGETHER][UNROLL];
    auto load_x = [&](int first_vector) {
#pragma unroll
      for (int v = 0; v < TOGETHER; v++)
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
          xs[v][u] = share.x_piece<VectorPiece>(first_vector + v,
                                                col + threadIdx.y * COLUMNS + u * X_PIECE);
    };
    load_x(0);
    Elements<MATRIX> cells[COLUMNS];
#pragma unroll
    for (int c = 0; c < COLUMNS; c++) cells[c] = pieces[c].elements();
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
      if (v && v % TOGETHER == 0) load_x(v);
#pragma unroll
      for (int u = 0; u < UNROLL; u++) {
        const Elements<VECTOR> x = xs[v % TOGETHER][u].elements();
#pragma unroll
        for (int c = 0; c < X_PIECE; c++)
#pragma unroll
          for (int e = 0; e < PIECE; e++)
            sums[v * PIECE + e] +=
                convert<Sum>(cells[u * X_PIECE + c].at[e]) * convert<Sum>(x.at[c]);
      }
    }
  };
  walk_columns(share, row, threadIdx.y, blockDim.y, multiply);

  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  const int slice_bits = __ffs(max(blockDim.x, WARP)) - 1;
  add_over_lanes<-WARP / 2>(sums, -blockDim.x, thread, [&](unsigned i, Sum total) {
    share.partial_sum(thread >> slice_bits, i / PIECE, row + i % PIECE * SPACING) = total;
  });
  finish(share, blockDim.x * blockDim.y >> slice_bits);
}
