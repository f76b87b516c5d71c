// A thread per row. Each lane holds one value of x's tile and passes it to the rest of its warp,
// so there is no shared memory and no barrier. product.cuh has the -D values.
//
//   block   (threads, 1, 1), in whole warps
//   grid    (ceil(rows / threads), spans, vectors)
#include "product.cuh"

extern "C" __global__ void __launch_bounds__(1024, 1)
    matvec_shuffle(const __grid_constant__ Params params) {
  const Share s = share_of(params);
  const int lane = threadIdx.x % WARP;
  const int64 row = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row - lane >= s.rows) return;  // the whole warp

  // A lane past the last row repeats it, since the others still need its value of x.
  const MATRIX* cell = s.matrix + min(row, s.rows - 1) * s.row_stride;
  Sum total = 0;
  for (int start = 0; start < s.cols; start += WARP) {
    const int count = min(WARP, s.cols - start);
    const Sum held = lane < count ? convert<Sum>(s.x[start + lane]) : 0;
    Sum sum = 0;  // a sum per tile keeps long rows accurate
#pragma unroll 8
    for (int c = 0; c < count; c++, cell += s.col_stride)
      sum += convert<Sum>(*cell) * __shfl_sync(ALL_LANES, held, c);
    total += sum;
  }
  if (row < s.rows) s.out[row] = convert<RESULT>(total);
}
