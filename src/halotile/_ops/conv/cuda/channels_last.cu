// Any input, as the 16-bit NHWC with `padded` channels (a multiple of 8) that `cp.async` can read.
// Of layer.cuh's -D values it takes INPUT and WEIGHT. Each kernel reads one layout in order.
#include "layer.cuh"

#define IMAGE_PARAMETERS                                                                       \
  const INPUT *__restrict__ in, WEIGHT *__restrict__ out, int64 pixels, int height, int width, \
      int channels, int padded, STRIDES_PARAMETERS(from)

// Lanes run along the pixels, and each gathers eight channels for one 16-byte store.
//
//   block   (32, rows, 1)
//   grid    (ceil(pixels / 32), 1, 1)
extern "C" __global__ void from_planes(IMAGE_PARAMETERS) {
  const int64 pixel = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (pixel >= pixels) return;
  in += offset_of(pixel_at(pixel, height, width), STRIDES(from));
#pragma unroll 1
  for (int first = threadIdx.y * 8; first < padded; first += blockDim.y * 8) {
    Pack<WEIGHT, 8> pack = {};
#pragma unroll
    for (int c = 0; c < 8; c++)
      if (first + c < channels) pack.at[c] = convert<WEIGHT>(in[(first + c) * from_channel]);
    reinterpret_cast<Pack<WEIGHT, 8>&>(out[pixel * padded + first]) = pack;
  }
}

// Lanes run along the channels.
//
//   block   (lanes, rows, 1)
//   grid    (ceil(pixels / rows), 1, 1)
extern "C" __global__ void from_pixels(IMAGE_PARAMETERS) {
  const int64 pixel = int64(blockIdx.x) * blockDim.y + threadIdx.y;
  if (pixel >= pixels) return;
  in += offset_of(pixel_at(pixel, height, width), STRIDES(from));
  out += pixel * padded;
#pragma unroll 1
  for (int c = threadIdx.x; c < padded; c += blockDim.x)
    out[c] = c < channels ? convert<WEIGHT>(in[c * from_channel]) : WEIGHT{};
}
