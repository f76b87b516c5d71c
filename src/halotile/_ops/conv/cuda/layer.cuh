// What the convolution kernels share: the layer, seen as a matrix product.
//
//   out[pixel][channel] = activation(bias[channel] + Σ_k cell(pixel, k) · weights[channel][k])
//
// A pixel counts over (image, y, x) of the result. k counts over (tap, input channel), with the
// channel fastest, so that neighbouring k are neighbours in an NHWC image. Rows of `weights` are
// `depth` long, and zeros fill them out. Strides count elements, so every layout is the same here.
//
//   -DINPUT, -DOUTPUT   element types, such as float32
//   -DWEIGHT            float16 or bfloat16 on tensor cores, and SUM on plain ones
//   -DSUM               float32 or float64
//   -DACTIVATION        none, relu, relu6, silu or leaky_relu
#pragma once
#include "../../../_cuda/elements.cuh"

#ifndef INPUT
#define INPUT float32
#endif
#ifndef WEIGHT
#define WEIGHT float16
#endif
#ifndef OUTPUT
#define OUTPUT float32
#endif
#ifndef SUM
#define SUM float32
#endif
#ifndef ACTIVATION
#define ACTIVATION none
#endif

using Sum = SUM;

enum class Activation { none, relu, relu6, silu, leaky_relu };

struct Axis {
  int size, outputs, taps, stride, dilation, before;
};
struct Strides {
  int64 image, row, pixel, channel;
};

// A place in the input, or a step from one: a pixel's is its window's corner, and a k's is its tap.
struct alignas(16) Place {
  int low, high, y, x;  // four words of one type, which the compiler then moves together

  __device__ static Place at(int64 offset, int y, int x) {
    return {int(offset), int(offset >> 32), y, x};
  }
  __device__ int64 offset() const { return __double_as_longlong(__hiloint2double(high, low)); }
};

constexpr int NOWHERE = -2147483647 - 1;  // a coordinate that no step brings inside an image

// What is done to the sums of one output channel.
struct alignas(2 * sizeof(Sum)) Ending {
  Sum bias, slope;

  // Each comparison is false for NaN, which so passes through.
  __device__ OUTPUT operator()(Sum sum) const {
    constexpr Activation kind = Activation::ACTIVATION;
    sum += bias;
    if constexpr (kind == Activation::relu) sum = sum < 0 ? 0 : sum;
    if constexpr (kind == Activation::relu6) sum = sum < 0 ? 0 : sum > 6 ? 6 : sum;
    if constexpr (kind == Activation::silu)
      sum = same<Sum, float> ? __fdividef(sum, 1 + expf(-sum)) : sum / (1 + exp(-sum));
    if constexpr (kind == Activation::leaky_relu) sum = sum < 0 ? sum * slope : sum;
    return convert<OUTPUT>(sum);
  }
};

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

struct Layer {
  const INPUT* in;
  const WEIGHT* weights;
  const Sum *bias, *slope;  // either may be null
  OUTPUT* out;
  int64 pixels;
  int inputs, outputs, depth;  // channels in one group, and the length of a row of weights
  Axis y, x;
  Strides from, to;

  // Whether neighbouring pixels lie closer together than neighbouring channels.
  __device__ bool reads_planes() const { return abs(from.pixel) < abs(from.channel); }
  __device__ bool writes_planes() const { return abs(to.pixel) < abs(to.channel); }

  __device__ Place corner(int64 pixel) const {
    if (pixel >= pixels) return Place::at(0, NOWHERE, 0);
    const Pixel p = pixel_at(pixel, y.outputs, x.outputs);
    const int top = p.y * y.stride - y.before, left = p.x * x.stride - x.before;
    return Place::at(offset_of({p.image, top, left}, from), top, left);
  }

  __device__ Place step(unsigned k) const {
    const unsigned tap = k / inputs, ty = tap / x.taps;
    if (ty >= y.taps) return Place::at(0, 0, NOWHERE);
    return step(ty, tap - ty * x.taps, k - tap * inputs);
  }

  __device__ Place step(int ty, int tx, int channel) const {
    const int down = ty * y.dilation, across = tx * x.dilation;
    return Place::at(down * from.row + across * from.pixel + channel * from.channel, down, across);
  }

  // A coordinate in the padding before the image is negative, and so huge when unsigned.
  __device__ bool is_inside(Place corner, Place step) const {
    return (unsigned(corner.y) + step.y < y.size) & (unsigned(corner.x) + step.x < x.size);
  }

  template <class T> __device__ T cell(Place corner, Place step) const {
    return is_inside(corner, step) ? convert<T>(in[corner.offset() + step.offset()]) : T{};
  }

  // The offset in `out` of a pixel's first channel.
  __device__ int64 target(int64 pixel) const {
    return offset_of(pixel_at(pixel, y.outputs, x.outputs), to);
  }

  // How many of this block's `tile` pixels exist.
  __device__ int pixels_in(int tile) const {
    return min(pixels - int64(blockIdx.x) * tile, int64(tile));
  }

  __device__ Ending ending(int channel) const {
    if (channel >= outputs) return {};
    const bool leaks = Activation::ACTIVATION == Activation::leaky_relu;
    return {bias ? bias[channel] : 0, leaks ? slope[channel] : 0};
  }

  // One group, as a layer of its own.
  __device__ Layer group(int64 g) const {
    Layer part = *this;
    part.in += g * inputs * from.channel;
    part.weights += g * outputs * depth;
    part.out += g * outputs * to.channel;
    if (bias) part.bias += g * outputs;
    if (slope) part.slope += g * outputs;
    return part;
  }
};

// cuda.core passes no structs, so each field is a parameter.
#define AXIS_PARAMETERS(a) \
  int a##_size, int a##_outputs, int a##_taps, int a##_stride, int a##_dilation, int a##_before
#define STRIDES_PARAMETERS(s) int64 s##_image, int64 s##_row, int64 s##_pixel, int64 s##_channel
#define LAYER_PARAMETERS                                                                          \
  const INPUT *__restrict__ in, const WEIGHT *__restrict__ weights, const Sum *__restrict__ bias, \
      const Sum *__restrict__ slope, OUTPUT *__restrict__ out, int64 pixels, int inputs,          \
      int outputs, int depth, AXIS_PARAMETERS(y), AXIS_PARAMETERS(x), STRIDES_PARAMETERS(from),   \
      STRIDES_PARAMETERS(to)

#define AXIS(a) \
  Axis { a##_size, a##_outputs, a##_taps, a##_stride, a##_dilation, a##_before }
#define STRIDES(s) \
  Strides { s##_image, s##_row, s##_pixel, s##_channel }
#define LAYER                                                                        \
  Layer {                                                                            \
    in, weights, bias, slope, out, pixels, inputs, outputs, depth, AXIS(y), AXIS(x), \
        STRIDES(from), STRIDES(to)                                                   \
  }
