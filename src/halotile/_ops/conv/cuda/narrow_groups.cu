// `implicit_gemm` with a tile of one output, for groups of so few channels that a block would
// have nothing to share: depthwise layers above all. layer.cuh has the -D values.
//
//   block   (threads, 1, 1), a thread for each output in the order of memory
//   grid    (ceil(outputs / threads), 1, 1)
#ifndef WEIGHT
#define WEIGHT SUM
#endif
#include "layer.cuh"

struct Params {
  Layer layer;
  int groups;
};

extern "C" __global__ void conv_narrow_groups(const __grid_constant__ Params params) {
  const Layer& whole = params.layer;
  const int64 pixels = whole.pixels;
  const int outputs = whole.out_channels, groups = params.groups;
  const uint64 index = uint64(blockIdx.x) * blockDim.x + threadIdx.x;
  const unsigned channels = groups * outputs;
  if (index >= pixels * channels) return;
  const bool planes = whole.writes_planes();
  const uint64 fast = planes ? pixels : channels, high = index / fast, low = index - high * fast;
  const int64 pixel = planes ? low : high;
  const unsigned channel = planes ? high : low, group = channel / outputs, n = channel % outputs;

  const Layer layer = whole.group(group);
  const Place corner = layer.corner(pixel);
  const Sum* weight = layer.weights + int64(n) * layer.depth;
  Sum sum = 0;
#pragma unroll 1
  for (int tz = 0; tz < (VOLUME ? layer.z.taps : 1); tz++)
#pragma unroll 1
    for (int ty = 0; ty < layer.y.taps; ty++)
#pragma unroll 1
      for (int tx = 0; tx < layer.x.taps; tx++)
#pragma unroll 1
        for (int c = 0; c < layer.in_channels; c++)
          sum +=
              layer.cell<Sum>(corner, layer.deeper(layer.step(ty, tx, c), tz * layer.z.dilation)) *
              *weight++;
  layer.store(layer.target(pixel) + n * layer.out_strides.channel, layer.epilogue_of(n), sum);
}
