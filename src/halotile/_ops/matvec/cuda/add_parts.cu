// Adds the sums of a wide matrix's spans, in a fixed order, which atomics would not keep.
//
//   -DSUM, -DRESULT   element types
//
//   block   (rows, slices, 1), where slices is a power of two
//   grid    (ceil(all rows / rows), 1, vectors)
//   shared  8 bytes per thread
#include "../../../_cuda/elements.cuh"
#include "../../../_cuda/overlap.cuh"

#ifndef SUM
#define SUM float32
#endif
#ifndef RESULT
#define RESULT float32
#endif

constexpr int IN_FLIGHT = 8;  // loads of each thread

struct Params {
  const SUM* parts;  // [vector][span][row]
  RESULT* out;       // [vector][row]
  int64 rows, first_vector;
  int spans;
};

extern "C" __global__ void __launch_bounds__(256, 1)
    add_parts(const __grid_constant__ Params params) {
  double* own = shared_memory<double>() + threadIdx.y * blockDim.x + threadIdx.x;
  const int64 row = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  const int64 vector = params.first_vector + blockIdx.z;
  const SUM* parts = params.parts + vector * params.spans * params.rows + row;
  wait_for_earlier_kernels();

  double total = 0;  // there may be thousands of parts, and little else to do
#pragma unroll 1
  for (int first = threadIdx.y; first < params.spans; first += IN_FLIGHT * blockDim.y) {
    SUM loaded[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      const int span = first + i * blockDim.y;
      loaded[i] = row < params.rows && span < params.spans ? parts[span * params.rows] : 0;
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) total += loaded[i];
  }

  for (int half = blockDim.y / 2; half; half /= 2) {
    if (threadIdx.y >= half && threadIdx.y < 2 * half) *own = total;
    __syncthreads();
    if (threadIdx.y < half) total += own[half * blockDim.x];
  }
  if (threadIdx.y == 0 && row < params.rows)
    params.out[vector * params.rows + row] = convert<RESULT>(total);
}
