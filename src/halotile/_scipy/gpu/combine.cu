// The sum of two or three arrays, or the root of the sum of their squares.
//
//   -DELEMENT     float32 or float64
//   -DMAGNITUDE   1 for the root
//   block         (256, 1, 1), and a thread takes PER_THREAD cells, a block apart
#ifndef ELEMENT
#define ELEMENT float32
#endif
#ifndef MAGNITUDE
#define MAGNITUDE 0
#endif
#include "../../_cuda/elements.cuh"

constexpr int THREADS = 256, PER_THREAD = 4;

struct Params {
  const ELEMENT* terms[3];  // the last may be null
  ELEMENT* target;
  int64 cells;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    combine(const __grid_constant__ Params params) {
  const int64 first = int64(blockIdx.x) * THREADS * PER_THREAD + threadIdx.x;
  ELEMENT read[PER_THREAD][3] = {};
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++)
#pragma unroll
    for (int t = 0; t < 3; t++)
      if (params.terms[t] && first + i * THREADS < params.cells)
        read[i][t] = params.terms[t][first + i * THREADS];
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) {
    const auto [a, b, c] = read[i];
    if (first + i * THREADS < params.cells)
      params.target[first + i * THREADS] = MAGNITUDE ? sqrt(a * a + b * b + c * c) : a + b + c;
  }
}
