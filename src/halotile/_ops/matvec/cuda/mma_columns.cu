// A column-major matrix of 16-bit floats on tensor cores, where eight vectors cost as much as one.
// column_walk.cuh has the -D values. VECTORS is 8 or 16.
//
//   block   (32, warps down a column, slices of the columns)
//   shared  slices · VECTORS · warps down a column · 64 sums
//
// A warp takes 64 rows of 32 columns at a step. The matrix is operand A, whose registers
// each hold two columns of one row, so the pieces of two columns are interleaved first.
// Eight neighbouring lanes load a cache line, and then trade pieces with the lanes that need them.
#include "../../../_cuda/mma.cuh"
#include "column_walk.cuh"

constexpr int WARP_ROWS = 8 * PIECE, OCTETS = VECTORS / 8;

extern "C" __global__ void __launch_bounds__(MOST_THREADS, IS_WHOLE || VECTORS == 8 ? 2 : 1)
    matvec_mma_columns(const __grid_constant__ Params params) {
  const Share share(params, blockDim.y * WARP_ROWS);
  const int lane = threadIdx.x, quad = lane / 4, quarter = lane % 4;
  const int row = threadIdx.y * WARP_ROWS + quad * PIECE, group = 4 * threadIdx.z + quarter;
  float sums[OCTETS][PIECE / 2][4] = {};

  auto multiply = [&](const MatrixPiece(&pieces)[COLUMNS], int col) {
    VectorPiece xs[OCTETS];
#pragma unroll
    for (int o = 0; o < OCTETS; o++)
      xs[o] = share.x_piece<VectorPiece>(8 * o + quad, col + group * COLUMNS);
    uint4 x[OCTETS];
#pragma unroll
    for (int o = 0; o < OCTETS; o++) x[o] = xs[o].words();

#pragma unroll
    for (int half = 0; half < 2; half++) {
      unsigned w[4][4];  // [column][pair of rows]
#pragma unroll
      for (int c = 0; c < 4; c++) {
        const uint4 words = pieces[4 * half + c].words();
        auto traded = [&](unsigned word) {
          return __shfl_sync(ALL_LANES, word, 8 * quarter + quad);
        };
        w[c][0] = traded(words.x), w[c][1] = traded(words.y);
        w[c][2] = traded(words.z), w[c][3] = traded(words.w);
      }
#pragma unroll
      for (int p = 0; p < 4; p++) {
        constexpr unsigned LOW = 0x5410, HIGH = 0x7632;
        const unsigned a[4] = {
            __byte_perm(w[0][p], w[1][p], LOW), __byte_perm(w[0][p], w[1][p], HIGH),
            __byte_perm(w[2][p], w[3][p], LOW), __byte_perm(w[2][p], w[3][p], HIGH)};
#pragma unroll
        for (int o = 0; o < OCTETS; o++)
          mma_16x8x16<MATRIX>(sums[o][p], a, half ? x[o].z : x[o].x, half ? x[o].w : x[o].y);
      }
    }
  };
  walk_columns(share, threadIdx.y * WARP_ROWS + lane % 8 * PIECE, 4 * threadIdx.z + lane / 8,
               4 * blockDim.z, multiply);

#pragma unroll
  for (int o = 0; o < OCTETS; o++)
#pragma unroll
    for (int v = 0; v < 2; v++)
#pragma unroll
      for (int p = 0; p < PIECE / 2; p += 2)
        reinterpret_cast<float4&>(
            share.partial_sum(threadIdx.z, 8 * o + 2 * quarter + v, row + 2 * p)) = {
            sums[o][p][v], sums[o][p][2 + v], sums[o][p + 1][v], sums[o][p + 1][2 + v]};
  finish(share, blockDim.z);
}
