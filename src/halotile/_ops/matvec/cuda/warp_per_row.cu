// The lanes of a warp read one row together, 16 bytes each, and then add their sums. Short rows
// are given fewer `lanes`, so that a warp takes several. product.cuh has the -D values.
//
//   block   (threads, 1, 1), in whole warps
//   grid    (ceil(rows · lanes / threads), spans, vectors)
//   shared  skewed(min(span, TILE)) · sizeof(SUM) bytes
#include "product.cuh"

constexpr int TILE = 2048;  // values of x in shared memory, where all the block's rows use them
constexpr int PACK = sizeof(MATRIX) > 1 ? 16 / sizeof(MATRIX) : 8;  // 16 widened bytes would spill
constexpr int IN_FLIGHT = 4;  // loads of each lane, to hide the memory's latency

// Lanes read x at a stride of PACK. A gap after each pass over the banks keeps them apart.
__device__ __forceinline__ unsigned skewed(unsigned c) { return c + c / (128 / sizeof(Sum)); }

// One lane's share of a tile: N columns at `first`, and at every `step` from there to `end`.
template <int N> __device__ __forceinline__ Sum dot(const MATRIX* cells, int64 stride,
                                                    const Sum* tile, int first, int end, int step) {
  Sum sum = 0;
#pragma unroll 1
  for (; first < end; first += IN_FLIGHT * step) {
    Pack<MATRIX, N> packs[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
      if (const int c = first + i * step; c < end)
        packs[i] = *reinterpret_cast<const Pack<MATRIX, N>*>(cells + c * stride);
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
      if (const int c = first + i * step; c < end) {
        const Sum* values = tile + skewed(c);
#pragma unroll
        for (int e = 0; e < N; e++) sum += convert<Sum>(packs[i].at[e]) * values[e];
      }
  }
  return sum;
}

extern "C" __global__ void __launch_bounds__(1024, 1)
    matvec_warp_per_row(const __grid_constant__ Params params) {
  const Share s = share_of(params);
  const int lanes = params.lanes;
  Sum* tile = shared_memory<Sum>();
  const int lane = threadIdx.x & (lanes - 1);
  const int64 row = int64(blockIdx.x) * (blockDim.x / lanes) + threadIdx.x / lanes;
  const MATRIX* cells = s.matrix + row * s.row_stride;
  const bool packed = s.col_stride == 1 && reinterpret_cast<uint64>(cells) % 16 == 0;

  Sum total = 0;
#pragma unroll 1
  for (int start = 0; start < s.cols; start += TILE, cells += TILE * s.col_stride) {
    const int count = min(TILE, s.cols - start);
    if (start) __syncthreads();
#pragma unroll 1
    for (int c = threadIdx.x; c < count; c += blockDim.x)
      tile[skewed(c)] = convert<Sum>(s.x[start + c]);
    __syncthreads();
    if (row >= s.rows) continue;

    const int whole = packed ? count / PACK * PACK : 0;
    total += dot<PACK>(cells, 1, tile, lane * PACK, whole, lanes * PACK) +
             dot<1>(cells, s.col_stride, tile, whole + lane, count, lanes);
  }

  for (int distance = lanes / 2; distance; distance /= 2)
    total += __shfl_xor_sync(ALL_LANES, total, distance);
  if (lane == 0 && row < s.rows) s.out[row] = convert<RESULT>(total);
}
