// Adds the sums of a wide matrix's spans, in a fixed order, which atomics would not keep.
//
//   -DSUM, -DRESULT   the types of parts[vector][span][row] and of out[vector][row]
//
//   block   (rows, slices, 1), where slices is a power of two
//   grid    (ceil(all rows / rows), 1, vectors)
//   shared  8 bytes per thread
#include "product.cuh"

struct PartsParams {
  const Sum* parts;
  RESULT* out;
  int64 rows, first_vector;
  int spans;
};

extern "C" __global__ void add_parts(const __grid_constant__ PartsParams params) {
  const auto [parts, out, rows, first_vector, spans] = params;
  double* own = shared_memory<double>() + threadIdx.y * blockDim.x + threadIdx.x;
  const int64 row = int64(blockIdx.x) * blockDim.x + threadIdx.x,
              vector = first_vector + blockIdx.z;

  double total = 0;  // there may be thousands of parts, and little else to do
  if (row < rows)
    for (int span = threadIdx.y; span < spans; span += blockDim.y)
      total += parts[(vector * spans + span) * rows + row];

  for (int half = blockDim.y / 2; half; half /= 2) {
    if (threadIdx.y >= half && threadIdx.y < 2 * half) *own = total;
    __syncthreads();
    if (threadIdx.y < half) total += own[half * blockDim.x];
  }
  if (threadIdx.y == 0 && row < rows) out[vector * rows + row] = convert<RESULT>(total);
}
