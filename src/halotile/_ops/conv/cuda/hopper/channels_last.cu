// Any images, as the dense NHWC that TMA can read, with zeros that fill each pixel to 16 bytes.
//
// A thread moves 16 bytes of channels for each of a run of neighbouring pixels, and transposes them
// in its registers. Some lanes lie along the pixels, so that reads of planes use whole sectors.
//
//   -DFROM, -DTO   element types
//
//   block   (256, 1, 1)
#include "../../../../_cuda/divisor.cuh"
#include "../../../../_cuda/elements.cuh"
#include "../../../../_cuda/overlap.cuh"

#ifndef FROM
#define FROM float16
#define TO float16
#endif

constexpr int GROUP = 16 / sizeof(TO);  // channels

struct Params {
  const FROM* source;
  Pack<TO, GROUP>* target;
  int64 volume_stride, image_stride, row_stride, pixel_stride, channel_stride;
  int pixels, channels;
  int run;  // pixels that one load brings, which must be contiguous and aligned
  Divisor lanes, depth, height, width, groups;
};

template <int RUN> __device__ __forceinline__ void move_run(const Params& params, const FROM* in,
                                                            int pixel, int group) {
  Pack<FROM, RUN> runs[GROUP] = {};
#pragma unroll
  for (int c = 0; c < GROUP; c++)
    if (group * GROUP + c < params.channels)
      runs[c] = *reinterpret_cast<const Pack<FROM, RUN>*>(in + c * params.channel_stride);
#pragma unroll
  for (int i = 0; i < RUN; i++) {
    Pack<TO, GROUP> cells;
#pragma unroll
    for (int c = 0; c < GROUP; c++) cells.at[c] = convert<TO>(runs[c].at[i]);
    params.target[int64(pixel + i) * params.groups.value + group] = cells;
  }
}

extern "C" __global__ void channels_last(const __grid_constant__ Params params) {
  let_next_kernel_start();
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  const int lane = params.lanes.peel(index), group = params.groups.peel(index);
  const int pixel = (index * params.lanes.value + lane) * params.run;
  int volume = pixel;
  const int x = params.width.peel(volume), y = params.height.peel(volume),
            image = params.depth.peel(volume);
  const FROM* in = params.source + volume * params.volume_stride + image * params.image_stride +
                   y * params.row_stride + x * params.pixel_stride +
                   group * GROUP * params.channel_stride;
  wait_for_earlier_kernels();
  if (pixel >= params.pixels) return;
  if (params.run == 1) move_run<1>(params, in, pixel, group);
  else if (params.run == 2) move_run<2>(params, in, pixel, group);
  else if (params.run == 4) move_run<4>(params, in, pixel, group);
  else if constexpr (sizeof(FROM) <= 2) move_run<8>(params, in, pixel, group);
}
