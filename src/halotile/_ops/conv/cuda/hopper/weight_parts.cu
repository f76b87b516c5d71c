// Cuts float32 weights into the parts that multiply_parts.cuh takes. weight_parts.py does the same
// for weights on the host.
//
//   block   (256, 1, 1)
//   grid    (output channels, 1, 1)
#include "../../../../_cuda/divisor.cuh"
#include "../../../../_cuda/overlap.cuh"
#include "parts.cuh"

// A channel whose weights are all under TINY is multiplied by LIFT, and its sums are divided by it.
constexpr float TINY = 0x1p-80f, LIFT = 0x1p48f;

struct Params {
  const float* weights;
  uint32 *high, *low;  // [output channel][tap][padded input channel]
  float* scales;
  int64 out_stride, plane_stride, row_stride, column_stride, in_stride;
  int in_channels, depth;
  Divisor padded_channels, taps_down, taps_across;
};

__device__ __forceinline__ float weight_at(const Params& params, int k) {
  const int channel = params.padded_channels.peel(k), column = params.taps_across.peel(k);
  const int row = params.taps_down.peel(k);
  if (channel >= params.in_channels) return 0;
  return params
      .weights[blockIdx.x * params.out_stride + k * params.plane_stride + row * params.row_stride +
               column * params.column_stride + channel * params.in_stride];
}

// Rounded to the nearest, or down where that would overflow. A NaN may become an infinity, but its
// corrections stay NaN.
__device__ __forceinline__ uint32 high_part(float value) {
  const uint32 down = __float_as_uint(value) & TF32_BITS;
  if ((down & ~0x80000000) >= (INFINITY_BITS - 1 & TF32_BITS)) return down;
  return __float_as_uint(value) + 0x1000 & TF32_BITS;
}

extern "C" __global__ void weight_parts(const __grid_constant__ Params params) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  bool is_tiny = true;
  for (int k = threadIdx.x; k < params.depth && is_tiny; k += blockDim.x)
    is_tiny = fabsf(weight_at(params, k)) < TINY;
  const float lift = __syncthreads_and(is_tiny) ? LIFT : 1;
  if (threadIdx.x == 0) params.scales[blockIdx.x] = 1 / lift;
  const int64 start = int64(blockIdx.x) * params.depth;
#pragma unroll 4
  for (int k = threadIdx.x; k < params.depth; k += blockDim.x) {
    const float value = weight_at(params, k) * lift;
    const uint32 high = high_part(value);
    params.high[start + k] = high;
    params.low[start + k] = corrections(value, value / LOW_SCALE, value - __uint_as_float(high));
  }
}
