// Any input, as the 16-bit NHWC with `padded` channels (a multiple of 8) that `cp.async` can read.
// Of layer.cuh's -D values it takes INPUT and WEIGHT. Each kernel reads one layout in order.
#include "../layer.cuh"

struct Params {
  const INPUT* source;
  WEIGHT* out;
  int64 pixels;
  int depth, height, width, channels, padded;
  int64 volume_stride;
  Strides strides;  // whose `image` is that of a plane
};

__device__ __forceinline__ int64 source_offset(const Params& params, int64 pixel) {
  const Pixel p = pixel_at(pixel, params.height, params.width);
  const int64 volume = uint64(p.image) / unsigned(params.depth),
              z = p.image - volume * params.depth;
  return volume * params.volume_stride + offset_of({z, p.y, p.x}, params.strides);
}

// Lanes run along the pixels, and each gathers eight channels for one 16-byte store.
//
//   block   (32, rows, 1)
//   grid    (ceil(pixels / 32), 1, 1)
extern "C" __global__ void from_planes(const __grid_constant__ Params params) {
  auto [in, out, pixels, depth, height, width, channels, padded, volume_stride, strides] = params;
  const int64 pixel = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (pixel >= pixels) return;
  in += source_offset(params, pixel);
#pragma unroll 1
  for (int first = threadIdx.y * 8; first < padded; first += blockDim.y * 8) {
    Pack<WEIGHT, 8> pack = {};
#pragma unroll
    for (int c = 0; c < 8; c++)
      if (first + c < channels) pack.at[c] = convert<WEIGHT>(in[(first + c) * strides.channel]);
    reinterpret_cast<Pack<WEIGHT, 8>&>(out[pixel * padded + first]) = pack;
  }
}

// Lanes run along the channels.
//
//   block   (lanes, rows, 1)
//   grid    (ceil(pixels / rows), 1, 1)
extern "C" __global__ void from_pixels(const __grid_constant__ Params params) {
  auto [in, out, pixels, depth, height, width, channels, padded, volume_stride, strides] = params;
  const int64 pixel = int64(blockIdx.x) * blockDim.y + threadIdx.y;
  if (pixel >= pixels) return;
  in += source_offset(params, pixel);
  out += pixel * padded;
#pragma unroll 1
  for (int c = threadIdx.x; c < padded; c += blockDim.x)
    out[c] = c < channels ? convert<WEIGHT>(in[c * strides.channel]) : WEIGHT{};
}
