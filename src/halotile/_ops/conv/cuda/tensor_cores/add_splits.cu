// Adds the parts of a layer whose K was split among blocks, in order, and applies the epilogue.
// epilogue.cuh has the -D values, but for PACKED, which is as in mma_tile.cuh.
//
//   block   (256, 1, 1), with four channels of a pixel for each thread
#include "../../../../_cuda/divisor.cuh"
#include "../../../../_cuda/overlap.cuh"
#include "../epilogue.cuh"
#include "result_strides.cuh"

#ifndef PACKED
#define PACKED 1
#endif

constexpr int IN_FLIGHT = 8;  // loads of each thread

struct Params {
  const float4* parts;  // [split][pixel][quad]
  OUTPUT* out;
  Epilogue epilogue;
  ResultStrides strides;
  int quad_count;  // of one part
  int splits, out_channels;
  Divisor quads, width, height, depth;
};

extern "C" __global__ void __launch_bounds__(256, 1)
    add_splits(const __grid_constant__ Params params) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  int image = index;
  const int channel = 4 * params.quads.peel(image);
  const int x = params.width.peel(image), y = params.height.peel(image),
            z = params.depth.peel(image);
  const int64 target = params.strides.offset(image, z, y, x) + channel * params.strides.channel;
  wait_for_earlier_kernels();
  if (index >= params.quad_count || channel >= params.out_channels) return;

  ChannelEpilogue epilogues[4];
#pragma unroll
  for (int e = 0; e < 4; e++)
    epilogues[e] = params.epilogue.of(min(channel + e, params.out_channels - 1));
  float sums[4] = {};
#pragma unroll 1
  for (int first = 0; first < params.splits; first += IN_FLIGHT) {
    float4 parts[IN_FLIGHT] = {};
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
      if (first + i < params.splits)
        parts[i] = params.parts[int64(first + i) * params.quad_count + index];
#pragma unroll
    for (const float4& part : parts)
      sums[0] += part.x, sums[1] += part.y, sums[2] += part.z, sums[3] += part.w;
  }

  if constexpr (PACKED) {
    using Quad = Pack<OUTPUT, 4>;
    Quad quad = {};
    if constexpr (RESIDUAL) quad = reinterpret_cast<const Quad&>(params.epilogue.residual[target]);
#pragma unroll
    for (int e = 0; e < 4; e++) quad.at[e] = epilogues[e](sums[e], quad.at[e]);
    reinterpret_cast<Quad&>(params.out[target]) = quad;
  } else {
#pragma unroll
    for (int e = 0; e < 4; e++)
      if (const int64 offset = target + e * params.strides.channel;
          channel + e < params.out_channels)
        params.out[offset] = epilogues[e](sums[e], params.epilogue.residual_at(offset));
  }
}
