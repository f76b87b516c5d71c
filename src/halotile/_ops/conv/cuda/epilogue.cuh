// What happens to a finished sum: out = activation(sum + bias + residual), rounded once.
//
//   -DOUTPUT       the element type of the result and the residual, such as float16
//   -DSUM          float32 or float64
//   -DACTIVATION   none, relu, relu6, silu, leaky_relu, hardswish, gelu or gelu_tanh
//   -DRESIDUAL     1 if there is one
#pragma once
#include "../../../_cuda/elements.cuh"

#ifndef OUTPUT
#define OUTPUT float32
#endif
#ifndef SUM
#define SUM float32
#endif
#ifndef ACTIVATION
#define ACTIVATION none
#endif
#ifndef RESIDUAL
#define RESIDUAL 0
#endif

using Sum = SUM;

enum class Activation { none, relu, relu6, silu, leaky_relu, hardswish, gelu, gelu_tanh };

// Five instructions, with an error far below that of rounding to 16 bits.
__device__ __forceinline__ float quick_silu(float value) {
  constexpr float LOG2_E = 1.442695041f;
  float power, sigmoid;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(-LOG2_E * value));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(1 + power));
  return value * sigmoid;
}

// max(x, 0) - |x| Phi(-|x|), by the fit in gelu.py.
__device__ __forceinline__ float gelu(float value) {
  constexpr float LOG2_OF_TAIL[] = {-0.99999951f,     -1.1511243f,    -0.459069786f,
                                    -0.0528884919f,   0.00760922516f, -0.000544446219f,
                                    -2.05239819e-05f, 5.01080557e-06f};
  const float distance = fminf(fabsf(value), 6);
  float series = LOG2_OF_TAIL[7], tail;
#pragma unroll
  for (int power = 6; power >= 0; --power) series = series * distance + LOG2_OF_TAIL[power];
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(tail) : "f"(series));
  return (value < 0 ? 0 : value) - distance * tail;
}

// Each comparison is false for NaN, which so passes through.
__device__ __forceinline__ Sum activate(Sum sum, Sum slope) {
  constexpr Activation kind = Activation::ACTIVATION;
  if constexpr (kind == Activation::relu) return sum < 0 ? 0 : sum;
  if constexpr (kind == Activation::relu6) return sum < 0 ? 0 : sum > 6 ? 6 : sum;
  if constexpr (kind == Activation::silu && same<Sum, float> && sizeof(OUTPUT) == 2)
    return quick_silu(sum);
  if constexpr (kind == Activation::silu)
    return same<Sum, float> ? __fdividef(sum, 1 + expf(-sum)) : sum / (1 + exp(-sum));
  if constexpr (kind == Activation::leaky_relu) return sum < 0 ? sum * slope : sum;
  if constexpr (kind == Activation::hardswish) return sum * __saturatef(sum * (1.f / 6) + 0.5f);
  if constexpr (kind == Activation::gelu) return gelu(sum);
  if constexpr (kind == Activation::gelu_tanh)
    return __fdividef(sum, 1 + expf(sum * (-1.595769122f - 0.07135481627f * sum * sum)));
  return sum;
}

// The epilogue of one output channel.
struct alignas(2 * sizeof(Sum)) ChannelEpilogue {
  Sum bias, slope;

  __device__ OUTPUT operator()(Sum sum, OUTPUT residual = {}) const {
    sum += bias;
    if constexpr (RESIDUAL) sum += convert<Sum>(residual);
    return convert<OUTPUT>(activate(sum, slope));
  }
};

// A part of each kernel's parameters.
struct Epilogue {
  const void* bias;        // may be null
  const Sum* slopes;       // null if every channel has `slope`
  const OUTPUT* residual;  // with the strides of the result
  Sum slope;
  int bias_is_output;  // whether the bias has the result's type, and not that of the sums

  __device__ Sum bias_of(int64 channel) const {
    if (!bias) return 0;
    if (!same<OUTPUT, Sum> && bias_is_output)
      return convert<Sum>(static_cast<const OUTPUT*>(bias)[channel]);
    return static_cast<const Sum*>(bias)[channel];
  }

  __device__ Sum slope_of(int64 channel) const {
    if constexpr (Activation::ACTIVATION != Activation::leaky_relu) return 0;
    return slopes ? slopes[channel] : slope;
  }

  __device__ ChannelEpilogue of(int64 channel) const {
    return {bias_of(channel), slope_of(channel)};
  }

  // `offset` is that of the output in the result.
  __device__ OUTPUT residual_at(int64 offset) const {
    if constexpr (RESIDUAL) return residual[offset];
    return {};
  }
};
