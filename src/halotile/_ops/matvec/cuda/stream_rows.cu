// A row-major matrix on the ordinary cores. Each piece of x serves a thread's ROWS rows, and each
// piece of the matrix serves every vector. row_walk.cuh has the block and the -D values.
//
//   shared  slices · VECTORS · groups · ROWS sums
#include "row_walk.cuh"

constexpr int X_PIECES = PIECE / X_PIECE;  // beside one of the matrix, if x has the wider type
constexpr int TOGETHER = VECTORS < 4 ? VECTORS : 4;  // vectors whose pieces are asked for at once
constexpr int RESIDENT =
    resident_blocks(VECTORS * ROWS, IS_WHOLE && sizeof(MATRIX) == 4 && X_PIECES == 1);

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT)
    matvec_stream_rows(const __grid_constant__ Params params) {
  const Share share(params, blockDim.y * ROWS);
  Sum sums[VECTORS * ROWS] = {};

  walk_rows<1>(share, blockDim.x, [&](const MatrixPiece(&pieces)[1][ROWS], int col) {
#pragma unroll
    for (int first = 0; first < VECTORS; first += TOGETHER) {
      VectorPiece xs[TOGETHER][X_PIECES];
#pragma unroll
      for (int v = 0; v < TOGETHER; v++)
#pragma unroll
        for (int p = 0; p < X_PIECES; p++)
          xs[v][p] = share.x_piece<VectorPiece>(
              first + v, col + threadIdx.x * LANE_STEP + p * X_PIECE * SPACING);
#pragma unroll
      for (int v = 0; v < TOGETHER; v++)
#pragma unroll
        for (int e = 0; e < PIECE; e++) {
          const Sum x = convert<Sum>(xs[v][e / X_PIECE].elements().at[e % X_PIECE]);
#pragma unroll
          for (int r = 0; r < ROWS; r++)
            sums[(first + v) * ROWS + r] += convert<Sum>(pieces[0][r].elements().at[e]) * x;
        }
    }
  });

  add_over_lanes(sums, blockDim.x - 1, threadIdx.x, [&](unsigned i, Sum total) {
    share.partial_sum(threadIdx.z, i / ROWS, i % ROWS * blockDim.y + threadIdx.y) = total;
  });
  finish(share, blockDim.z);
}
