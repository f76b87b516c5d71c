// Runs of neighbouring elements, which move in one instruction and stay packed in registers.
#pragma once
#include "../epilogue.cuh"

#ifndef VOLUME  // -DVOLUME=1 for a 3-D layer
#define VOLUME 0
#endif

// In elements. A batch of images is one volume, with an image in each plane.
struct TensorStrides {
  int64 volume, plane, row, pixel, channel;

  __device__ int64 of(int n, int z, int y, int x) const {
    return (VOLUME ? n * volume : 0) + z * plane + y * row + x * pixel;
  }
};

// A loop that is always unrolled. The compiler ignores `#pragma unroll` if the body looks large.
template <int I> struct Constant {
  static constexpr int value = I;
};
template <int FIRST, int END, class Body> __device__ __forceinline__ void unrolled_for(Body body) {
  if constexpr (FIRST < END) body(Constant<FIRST>{}), unrolled_for<FIRST + 1, END>(body);
}

// N elements of 16 or 32 bits. A Pack would give each 16-bit element a register of its own.
template <class T, int N> struct Run {
  static constexpr int BYTES = N * sizeof(T), WORDS = (BYTES + 3) / 4;
  unsigned words[WORDS];

  // Zeros, unless it `exists`.
  __device__ static Run load(const T* from, bool exists = true) {
    Run run{};
    if (!exists) return run;
    if constexpr (BYTES == 2) {
      run.words[0] = from->bits;
    } else if constexpr (BYTES == 4) {
      run.words[0] = *reinterpret_cast<const unsigned*>(from);
    } else if constexpr (BYTES == 8) {
      const uint2 two = *reinterpret_cast<const uint2*>(from);
      run = {two.x, two.y};
    } else {
#pragma unroll
      for (int i = 0; i < WORDS; i += 4) {
        const uint4 four = reinterpret_cast<const uint4*>(from)[i / 4];
        run.words[i] = four.x, run.words[i + 1] = four.y;
        run.words[i + 2] = four.z, run.words[i + 3] = four.w;
      }
    }
    return run;
  }

  // To global memory. Left to itself, the compiler splits some of these stores into words.
  __device__ void store(T* to) const {
    const uint64 address = __cvta_generic_to_global(to);
    if constexpr (BYTES == 2) {
      to->bits = words[0];
    } else if constexpr (BYTES == 4) {
      *reinterpret_cast<unsigned*>(to) = words[0];
    } else if constexpr (BYTES == 8) {
      asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(address), "r"(words[0]), "r"(words[1])
                   : "memory");
    } else {
      static_assert(BYTES == 16 || BYTES == 32);
#pragma unroll
      for (int i = 0; i < WORDS; i += 4)
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address + 4 * i),
                     "r"(words[i]), "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3])
                     : "memory");
    }
  }

  __device__ float operator[](int i) const {
    if constexpr (same<T, float>) {
      return __uint_as_float(words[i]);
    } else if constexpr (same<T, bfloat16>) {
      return __uint_as_float(i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
    } else {
      float16 low, high;
      asm("mov.b32 {%0, %1}, %2;" : "=h"(low.bits), "=h"(high.bits) : "r"(words[i / 2]));
      return widen(i % 2 ? high : low);
    }
  }

  __device__ static Run rounded(const float (&values)[N]) {
    Run run;
#pragma unroll
    for (int i = 0; i < WORDS; i++) {
      if constexpr (same<T, float>) run.words[i] = __float_as_uint(values[i]);
      else if constexpr (N == 1) run.words[i] = convert<T>(values[0]).bits;
      else run.words[i] = rounded_pair(values[2 * i], values[2 * i + 1]);
    }
    return run;
  }

  __device__ static unsigned rounded_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
    unsigned pair;
    if constexpr (same<T, float16>)
      asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    else asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
#else
    return convert<T>(low).bits | unsigned(convert<T>(high).bits) << 16;
#endif
  }
};

// The epilogue of N neighbouring outputs, whose sums hold the bias. `slope_of(i)` is that of
// the i-th. Memory is touched only if the run `exists`.
template <int N, class Slopes>
__device__ __forceinline__ void finish_run(OUTPUT* out, const OUTPUT* residuals, bool exists,
                                           float (&sums)[N], Slopes slope_of) {
  if constexpr (RESIDUAL) {
    const auto residual = Run<OUTPUT, N>::load(residuals, exists);
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] += residual[i];
  }
#pragma unroll
  for (int i = 0; i < N; i++) sums[i] = activate(sums[i], slope_of(i));
  const auto run = Run<OUTPUT, N>::rounded(sums);
  if (exists) run.store(out);
}

// The biases of N neighbouring channels. Their loads are in flight together, which they would not
// be behind N tests of the bias's type.
template <int N>
__device__ __forceinline__ void load_biases(const Epilogue& epilogue, int first, float (&to)[N]) {
  const auto load = [&](const auto* biases) {
#pragma unroll
    for (int i = 0; i < N; i++) to[i] = epilogue.bias ? widen(biases[first + i]) : 0;
  };
  if (!same<OUTPUT, float> && epilogue.bias_is_output)
    load(static_cast<const OUTPUT*>(epilogue.bias));
  else load(static_cast<const float*>(epilogue.bias));
}

// Replaces each of a lane's N sums that is not finite, or `all` of them, with `plain_sum(i)`.
// `sum(i)` is a register, so it is only ever asked for with a constant.
template <int N, class Sums, class Plain>
__device__ __forceinline__ void repair(Sums sum, bool all, Plain plain_sum) {
  float totals[4] = {};
#pragma unroll
  for (int i = 0; i < N; i++) totals[i % 4] += sum(i);
  if (!all && isfinite(totals[0] + totals[1] + (totals[2] + totals[3]))) return;
  uint64 spoilt = 0;
#pragma unroll
  for (int i = 0; i < N; i++) spoilt |= uint64(all || !isfinite(sum(i))) << i;
#pragma unroll 1
  for (; spoilt; spoilt &= spoilt - 1) {
    const int which = __ffsll(spoilt) - 1;
    const float plain = plain_sum(which);
#pragma unroll
    for (int i = 0; i < N; i++) sum(i) = i == which ? plain : sum(i);
  }
}

// The TAPS weights of each of N neighbouring channels, from an array in the order (channel, tap).
template <class T, int TAPS, int N>
__device__ __forceinline__ void load_plain_weights(const T* first, float (&to)[TAPS][N]) {
#pragma unroll
  for (int i = 0; i < TAPS * N; i += N) {
    const auto run = Run<T, N>::load(first + i);
#pragma unroll
    for (int j = i; j < i + N; j++) to[j % TAPS][j / TAPS] = run[j - i];
  }
}

// Those of one channel, from float32 that is padded to a multiple of 16 bytes.
template <int TAPS>
__device__ __forceinline__ void load_padded_weights(const float* first, float (&to)[TAPS][1]) {
  const auto run = Run<float, (TAPS + 3) / 4 * 4>::load(first);
#pragma unroll
  for (int tap = 0; tap < TAPS; tap++) to[tap][0] = run[tap];
}
