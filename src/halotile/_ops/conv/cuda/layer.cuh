// What the convolution kernels share: the layer, seen as a matrix product.
//
//   out[pixel][channel] = activation(bias[channel] + Σ_k cell(pixel, k) · weights[channel][k])
//
// A pixel counts over (image, y, x) of the result. k counts over (tap, input channel), with the
// channel fastest, so that neighbouring k are neighbours in an NHWC image. Rows of `weights` are
// `depth` long, and zeros fill them out. Strides count elements, so every layout is the same here.
//
//   -DINPUT    the element type, such as float32. epilogue.cuh has the other -D values.
//   -DVOLUME   1 if there is a z axis, which then counts between the image and y
//   -DWEIGHT   float16 or bfloat16 on tensor cores, and SUM on plain ones
#pragma once
#include "epilogue.cuh"

#ifndef INPUT
#define INPUT float32
#endif
#ifndef WEIGHT
#define WEIGHT float16
#endif
#ifndef VOLUME
#define VOLUME 0
#endif

struct Axis {
  int size, outputs, taps, stride, dilation, before;
};
struct Strides {
  int64 image, row, pixel, channel;
};

// A place in the input, or a step from one: a pixel's is its window's corner, and a k's is its tap.
struct alignas(16) Place {
  int low, high, y, x;  // four words of one type, which the compiler then moves together
#if VOLUME
  int z;
#endif

  __device__ static Place at(int64 offset, int y, int x) {
    return {int(offset), int(offset >> 32), y, x};
  }
  __device__ int64 offset() const { return __double_as_longlong(__hiloint2double(high, low)); }
};

constexpr int NOWHERE = -2147483647 - 1;  // a coordinate that no step brings inside an image

struct Pixel {
  int64 image;
  int y, x;
};

__device__ __forceinline__ Pixel pixel_at(int64 index, int height, int width) {
  const uint64 row = uint64(index) / unsigned(width), image = row / unsigned(height);
  return {int64(image), int(row - image * height), int(index - row * width)};
}

__device__ __forceinline__ int64 offset_of(Pixel p, Strides s) {
  return p.image * s.image + p.y * s.row + p.x * s.pixel;
}

// A part of each kernel's parameters.
struct Layer {
  const INPUT* source;
  const WEIGHT* weights;
  OUTPUT* out;
  Epilogue epilogue;
  int64 pixels;
  int in_channels, out_channels;  // in one group
  int depth;                      // the length of a row of weights
  Axis y, x;
  Strides in_strides, out_strides;
  Axis z;
  int64 in_plane, out_plane;  // the strides along z

  // Whether neighbouring pixels lie closer together than neighbouring channels.
  __device__ bool reads_planes() const { return abs(in_strides.pixel) < abs(in_strides.channel); }
  __device__ bool writes_planes() const {
    return abs(out_strides.pixel) < abs(out_strides.channel);
  }

  __device__ Place corner(int64 pixel) const {
    if (pixel >= pixels) return Place::at(0, NOWHERE, 0);
    const Pixel p = pixel_at(pixel, y.outputs, x.outputs);
    const int top = p.y * y.stride - y.before, left = p.x * x.stride - x.before;
#if VOLUME
    const int64 volume = p.image / z.outputs;
    const int front = int(p.image - volume * z.outputs) * z.stride - z.before;
    return deeper(Place::at(offset_of({volume, top, left}, in_strides), top, left), front);
#else
    return Place::at(offset_of({p.image, top, left}, in_strides), top, left);
#endif
  }

  __device__ Place step(unsigned k) const {
    const unsigned tap = k / in_channels, line = tap / x.taps, tz = VOLUME ? line / y.taps : 0;
    if (VOLUME ? tz >= z.taps : line >= y.taps) return Place::at(0, 0, NOWHERE);
    return deeper(step(line - tz * y.taps, tap - line * x.taps, k - tap * in_channels),
                  tz * z.dilation);
  }

  // `place`, which lies in the first plane, moved along z.
  __device__ Place deeper(Place place, int planes) const {
#if VOLUME
    place = Place::at(place.offset() + planes * in_plane, place.y, place.x);
    place.z = planes;
#endif
    return place;
  }

  __device__ Place step(int ty, int tx, int channel) const {
    const int down = ty * y.dilation, across = tx * x.dilation;
    return Place::at(
        down * in_strides.row + across * in_strides.pixel + channel * in_strides.channel, down,
        across);
  }

  // A coordinate in the padding before the image is negative, and so huge when unsigned.
  __device__ bool is_inside(Place corner, Place step) const {
#if VOLUME
    if (unsigned(corner.z) + step.z >= z.size) return false;
#endif
    return (unsigned(corner.y) + step.y < y.size) & (unsigned(corner.x) + step.x < x.size);
  }

  template <class T> __device__ T cell(Place corner, Place step) const {
    return is_inside(corner, step) ? convert<T>(source[corner.offset() + step.offset()]) : T{};
  }

  // The offset in `out` of a pixel's first channel.
  __device__ int64 target(int64 pixel) const {
    const Pixel p = pixel_at(pixel, y.outputs, x.outputs);
    const int64 volume = VOLUME ? p.image / z.outputs : p.image;
    const int64 plane = VOLUME ? (p.image - volume * z.outputs) * out_plane : 0;
    return offset_of({volume, p.y, p.x}, out_strides) + plane;
  }

  // How many of this block's `tile` pixels exist.
  __device__ int pixels_in(int tile) const {
    return min(pixels - int64(blockIdx.x) * tile, int64(tile));
  }

  __device__ ChannelEpilogue epilogue_of(int channel) const {
    return channel < out_channels ? epilogue.of(channel) : ChannelEpilogue{};
  }

  // `offset` is that of the output in `out`.
  __device__ void store(int64 offset, ChannelEpilogue finish, Sum sum) const {
    out[offset] = finish(sum, epilogue.residual_at(offset));
  }

  // One group, as a layer of its own.
  __device__ Layer group(int64 g) const {
    const int64 first = g * out_channels;
    Layer part = *this;
    part.source += g * in_channels * in_strides.channel;
    part.weights += first * depth;
    part.out += first * out_strides.channel;
    part.epilogue.residual += first * out_strides.channel;
    if (epilogue.slopes) part.epilogue.slopes += first;
    if (epilogue.bias) {
      const int size = epilogue.bias_is_output ? sizeof(OUTPUT) : sizeof(Sum);
      part.epilogue.bias = static_cast<const char*>(epilogue.bias) + first * size;
    }
    return part;
  }
};
