// Any images, as the dense NHWC that TMA can read, with zeros that fill each pixel to 16 bytes.
//
// A thread moves 16 bytes of channels for each of a run of neighbouring pixels, and transposes them
// in its registers. Neighbouring lanes take a few neighbouring groups of channels, and then
// neighbouring runs. So even a quarter of a warp, which is what a 16-byte access serves at once,
// reads and writes whole sectors.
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
  int run;     // pixels that one load brings, which must be contiguous and aligned
  int groups;  // of channels, in a pixel
  Divisor group_lanes, run_lanes, group_blocks, depth, height, width;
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
    params.target[int64(pixel + i) * params.groups + group] = cells;
  }
}

extern "C" __global__ void channels_last(const __grid_constant__ Params params) {
  let_next_kernel_start();
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  const int group_lane = params.group_lanes.peel(index), run_lane = params.run_lanes.peel(index);
  const int group = params.group_blocks.peel(index) * params.group_lanes.value + group_lane;
  const int pixel = (index * params.run_lanes.value + run_lane) * params.run;
  int volume = pixel;
  const int x = params.width.peel(volume), y = params.height.peel(volume),
            image = params.depth.peel(volume);
  const FROM* in = params.source + volume * params.volume_stride + image * params.image_stride +
                   y * params.row_stride + x * params.pixel_stride +
                   group * GROUP * params.channel_stride;
  wait_for_earlier_kernels();
  if (pixel >= params.pixels || group >= params.groups) return;
  if (params.run == 1) move_run<1>(params, in, pixel, group);
  else if (params.run == 2) move_run<2>(params, in, pixel, group);
  else if (params.run == 4) move_run<4>(params, in, pixel, group);
  else if constexpr (sizeof(FROM) <= 2) move_run<8>(params, in, pixel, group);
}
