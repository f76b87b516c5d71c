// The bias, slopes and scales of a tile's channels, which each consumer keeps in shared memory.
#pragma once
#include "tiles.cuh"

constexpr bool HAS_SLOPES = Activation::ACTIVATION == Activation::leaky_relu;

struct Terms {
  float rows[1 + HAS_SLOPES + IN_PARTS][MOST_CHANNELS];

  __device__ float& bias(int channel) { return rows[0][channel]; }
  __device__ float& slope(int channel) { return rows[HAS_SLOPES][channel]; }
  __device__ float& scale(int channel) { return rows[HAS_SLOPES + IN_PARTS][channel]; }

  __device__ float finish(float sum, int channel, float residual) {
    sum = IN_PARTS ? fmaf(sum, scale(channel), bias(channel)) : sum + bias(channel);
    if (RESIDUAL) sum += residual;
    return activate(sum, HAS_SLOPES ? slope(channel) : 0);
  }
};

// A thread's share of them, on its way. It is asked for before the main loop, and first used after.
struct PendingTerms {
  static constexpr int COUNT = (MOST_CHANNELS + WARPGROUP - 1) / WARPGROUP;
  uint32 bias_bits[COUNT];
  float slopes[COUNT], scales[COUNT];

  __device__ PendingTerms(const Params& params, const Tile& tile) {
    const Epilogue& epilogue = params.epilogue;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      const int wanted = tile.channel + i * WARPGROUP + threadIdx.x % WARPGROUP;
      const int channel = min(wanted, params.result.channels - 1);
      bias_bits[i] = 0;
      if (epilogue.bias && is_narrow(epilogue))
        bias_bits[i] = static_cast<const uint16*>(epilogue.bias)[channel];
      else if (epilogue.bias) bias_bits[i] = static_cast<const uint32*>(epilogue.bias)[channel];
      slopes[i] = epilogue.slope_of(channel);
      if (IN_PARTS) scales[i] = params.scales[channel];
    }
  }

  __device__ void publish(const Epilogue& epilogue, Terms& terms, int consumer) {
    sync_named<WARPGROUP>(1 + consumer);  // every warp has finished with the last tile's
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      const int channel = i * WARPGROUP + threadIdx.x % WARPGROUP;
      if (channel >= MOST_CHANNELS) break;
      asm volatile("" : "+r"(bias_bits[i]));  // or the conversion would wait beside the load
      terms.bias(channel) = __uint_as_float(bias_bits[i]);
      if (is_narrow(epilogue)) terms.bias(channel) = widen(reinterpret_cast<OUTPUT&>(bias_bits[i]));
      if (HAS_SLOPES) terms.slope(channel) = slopes[i];
      if (IN_PARTS) terms.scale(channel) = scales[i];
    }
    sync_named<WARPGROUP>(1 + consumer);
  }

  __device__ static bool is_narrow(const Epilogue& epilogue) {
    return sizeof(OUTPUT) == 2 && epilogue.bias_is_output;
  }
};
