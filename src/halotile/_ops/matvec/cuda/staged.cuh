// Each thread owns ROWS rows, and the block stages x in shared memory, one block-sized tile at a
// time. Neighbouring threads own neighbouring rows, so loads coalesce on a column-major matrix.
#pragma once
#include "product.cuh"

template <int ROWS> __device__ __forceinline__ void multiply_staged(const Share& s) {
  Sum* tile = shared_memory<Sum>();
  const int width = blockDim.x;
  const int64 first = int64(blockIdx.x) * width * ROWS + threadIdx.x;

  // In place of a row past the last, a thread repeats its first. So the inner loop needs no guard.
  const MATRIX* cells[ROWS];
  Sum totals[ROWS] = {};
#pragma unroll
  for (int r = 0; r < ROWS; r++)
    cells[r] = s.matrix + (first + r * width < s.rows ? first + r * width : first) * s.row_stride;

  for (int start = 0; start < s.cols; start += width) {
    const int count = min(width, s.cols - start);
    if (threadIdx.x < count) tile[threadIdx.x] = convert<Sum>(s.x[start + threadIdx.x]);
    __syncthreads();

    Sum sums[ROWS] = {};                           // a sum per tile keeps long rows accurate
    const int terms = first < s.rows ? count : 0;  // a thread with no row still meets the barriers
#pragma unroll 8                                   // loads in flight hide the memory's latency
    for (int c = 0; c < terms; c++) {
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        sums[r] += convert<Sum>(*cells[r]) * tile[c];
        cells[r] += s.col_stride;
      }
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) totals[r] += sums[r];
    __syncthreads();
  }

#pragma unroll
  for (int r = 0; r < ROWS; r++)
    if (first + r * width < s.rows) s.out[first + r * width] = convert<RESULT>(totals[r]);
}
