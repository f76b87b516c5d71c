// What happens to a finished sum: out = activation(sum + bias + residual), rounded once.
//
//   -DOUTPUT       the element type of the result and the residual, such as float16
//   -DSUM          float32 or float64
//   -DACTIVATION   none, relu, relu6, silu or leaky_relu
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

enum class Activation { none, relu, relu6, silu, leaky_relu };

// Five instructions, with an error far below that of rounding to 16 bits.
__device__ __forceinline__ float quick_silu(float value) {
  constexpr float LOG2_E = 1.442695041f;
  float power, sigmoid;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(-LOG2_E * value));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(1 + power));
  return value * sigmoid;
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
