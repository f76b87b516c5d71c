// A row-major matrix of 16-bit floats on tensor cores, where eight vectors cost as much as one.
// row_walk.cuh has the -D values. VECTORS is 8 or 16.
//
//   -DLANES    8, so that a warp's load takes a whole cache line of four rows; or 4 for short rows
//   -DUNROLL   pieces of each row in a thread's step
//
//   block   (LANES, groups, slices)
//   shared  slices · VECTORS · groups · ROWS sums
//
// A product may take its k in any order that both operands agree on, so pieces are fragments as
// they lie. The matrix is operand B, whose eight columns are the two half lines of four rows.
// Operand A has the eight vectors' first half line above their second. Of the four products of a
// row and a vector, the two in which the halves agree make the sum. With 4 LANES, B simply
// has eight rows, and A has sixteen vectors.
#include "../../../_cuda/mma.cuh"
#include "row_walk.cuh"

#ifndef LANES
#define LANES 8
#endif
#ifndef UNROLL
#define UNROLL 2
#endif

constexpr int STEP = IS_WHOLE ? UNROLL : 1;  // a shifted piece takes three times the registers
constexpr int OCTETS = LANES == 8 ? VECTORS / 8 : 1;  // the A operands at each piece

extern "C" __global__ void __launch_bounds__(MOST_THREADS, IS_WHOLE || VECTORS == 8 ? 2 : 1)
    matvec_mma_rows(const __grid_constant__ Params params) {
  const Share share(params, blockDim.y * ROWS);
  const int lane = threadIdx.y % (WARP / LANES) * LANES + threadIdx.x, vector = lane / 4,
            quarter = lane % 4;
  float sums[OCTETS][ROWS][4] = {};

  walk_rows<STEP>(share, LANES, [&](const MatrixPiece(&pieces)[STEP][ROWS], int col) {
    VectorPiece xs[STEP][OCTETS][2];
#pragma unroll
    for (int u = 0; u < STEP; u++)
#pragma unroll
      for (int o = 0; o < OCTETS; o++)
#pragma unroll
        for (int half = 0; half < 2; half++)
          xs[u][o][half] = share.x_piece<VectorPiece>(
              vector + 8 * (LANES == 8 ? o : half),
              col + (u * LANES + (LANES == 8 ? 4 * half : 0) + quarter) * PIECE);

#pragma unroll
    for (int u = 0; u < STEP; u++) {
      uint4 cells[ROWS];
#pragma unroll
      for (int r = 0; r < ROWS; r++) cells[r] = pieces[u][r].words();
#pragma unroll
      for (int o = 0; o < OCTETS; o++) {
        const uint4 first = xs[u][o][0].words(), second = xs[u][o][1].words();
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
          const uint4 b = cells[r];
          mma_16x8x16<MATRIX>(sums[o][r], {first.x, second.x, first.y, second.y}, b.x, b.y);
          mma_16x8x16<MATRIX>(sums[o][r], {first.z, second.z, first.w, second.w}, b.z, b.w);
        }
      }
    }
  });

  const int first_group = threadIdx.y / (WARP / LANES) * (WARP / LANES);
#pragma unroll
  for (int o = 0; o < VECTORS / 8; o++)
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      float* row = &share.partial_sum(threadIdx.z, 8 * o + vector, r * blockDim.y + first_group);
      if constexpr (LANES == 8) row[quarter] = sums[o][r][0] + sums[o][r][3];
      else reinterpret_cast<float2*>(row)[quarter] = {sums[0][r][2 * o], sums[0][r][2 * o + 1]};
    }
  finish(share, blockDim.z);
}
