// Any images, as the dense NHWC that TMA can read, with zeros that fill each pixel to 16 bytes.
//
// A thread moves 16 bytes of channels for each of RUN neighbouring pixels, and transposes them in
// its registers. LANES threads lie along the pixels, so that reads of planes use whole sectors.
//
//   -DFROM, -DTO   element types
//   -DRUN          pixels that one load brings: they must be contiguous and aligned
//   -DLANES
//
//   block   (256, 1, 1)
#include "../../../../_cuda/divisor.cuh"
#include "../../../../_cuda/elements.cuh"
#include "../../../../_cuda/overlap.cuh"

#ifndef FROM
#define FROM float16
#define TO float16
#define RUN 8
#define LANES 8
#endif

constexpr int GROUP = 16 / sizeof(TO);  // channels

struct Params {
  const FROM* source;
  Pack<TO, GROUP>* target;
  int64 image_stride, row_stride, pixel_stride, channel_stride;
  int pixels, channels;
  Divisor height, width, groups;
};

extern "C" __global__ void channels_last(const __grid_constant__ Params params) {
  let_next_kernel_start();
  int index = (blockIdx.x * blockDim.x + threadIdx.x) / LANES;
  const int group = params.groups.peel(index);
  const int pixel = (index * LANES + threadIdx.x % LANES) * RUN;
  int image = pixel;
  const int x = params.width.peel(image), y = params.height.peel(image);
  const FROM* in = params.source + image * params.image_stride + y * params.row_stride +
                   x * params.pixel_stride + group * GROUP * params.channel_stride;
  wait_for_earlier_kernels();
  if (pixel >= params.pixels) return;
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
