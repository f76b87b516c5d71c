// The main loop for float32, which keeps float32's accuracy on tensor cores.
//
// With each value cut into a TF32 high part and the rest,
//
//   x·w  =  x_high·w_high  +  (x_low·w + x·w_low)    to about 2⁻²⁰.
//
// The first term is a TF32 product. The bracket is 2⁻¹⁰ of it, so bfloat16 is enough there, and its
// two terms are one product of twice the depth. That costs two thirds of three TF32 products.
// Weights come cut (weight_parts.cu), and the input is cut here, in registers.
//
// Tensor cores truncate as they add, which biases a long sum. So each step starts from zero, and
// ordinary additions keep the total.
//
// `wgmma` cannot read 32-bit planes from shared memory, so TF32 planes take this loop too, with
// only the first term.
#pragma once
#include "multiply.cuh"
#include "parts.cuh"

// The low part and the whole of one input, to meet a weight's whole and its low part.
__device__ __forceinline__ uint32 input_corrections(uint32 bits) {
  const float value = __uint_as_float(bits), high = __uint_as_float(bits & TF32_BITS);
  return corrections(value, (value - high) * LOW_SCALE, value);
}

// A plane's row in a patch has spare pixels, which put four channels on different banks.
constexpr int PLANE_BYTES = (BLOCK_M + 8) * sizeof(float);

// Where a thread's part of the fragments starts in a patch.
__device__ __forceinline__ uint32 fragment_offset(const Patch& patch, int consumer) {
  const int lane = threadIdx.x % WARP, first = first_row(consumer) + threadIdx.x / WARP % 4 * 16;
  if (READS_PLANES) return lane % 4 * PLANE_BYTES + (first + lane / 4) * sizeof(float);
  return (first + lane % 16) / 8 * patch.group_bytes + lane % 8 * SLAB_BYTES;
}

// For the k-th product of a step.
__device__ __forceinline__ void load_fragment(uint32 (&fragment)[4], uint32 start, int k) {
  if constexpr (READS_PLANES) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const uint32 address = start + (8 * k + i / 2 * 4) * PLANE_BYTES + i % 2 * 8 * sizeof(float);
      fragment[i] = *static_cast<const uint32*>(__cvta_shared_to_generic(address));
    }
  } else {
    const uint32 byte = k * MMA_K_BYTES + threadIdx.x % WARP / 16 * 16;
    load_matrices<false>(fragment, swizzled(start / SLAB_BYTES, byte));
  }
}

// The two consumers fall into turns: one cuts its inputs and adds while the other multiplies.
template <int MMAS>
__device__ __forceinline__ void multiply_step_in_parts(float (&totals)[MOST_N / 2], uint32 start,
                                                       const Ring& weights, bool weights_stay) {
  uint32 high[MMAS][4], low[MMAS][4];
#pragma unroll
  for (int k = 0; k < MMAS; k++) load_fragment(high[k], start, k);
#pragma unroll
  for (int k = 0; IN_PARTS && k < MMAS; k++) {
#pragma unroll
    for (int i = 0; i < 4; i++) low[k][i] = input_corrections(high[k][i]);
    pin(low[k]);
  }
  const Descriptor w_high = Descriptor::of(weights.buffer());
  const Descriptor w_low = w_high + MOST_N * SLAB_BYTES;
  float step_sums[MOST_N / 2];
  auto& sums = IN_PARTS ? step_sums : totals;
  weights.full().wait(weights_stay ? 0 : weights.phase);
  wgmma_fence();
#pragma unroll
  for (int k = 0; IN_PARTS && k < MMAS; k++)
    Wgmma<MOST_N>::multiply<bfloat16>(sums, low[k], w_low + k * MMA_K_BYTES, k > 0);
#pragma unroll
  for (int k = 0; k < MMAS; k++)
    Wgmma<MOST_N>::multiply<tfloat32>(sums, high[k], w_high + k * MMA_K_BYTES, true);
  wgmma_commit();
  wgmma_wait<0>();
  pin(sums);
#pragma unroll
  for (int i = 0; IN_PARTS && i < MOST_N / 2; i++) totals[i] += sums[i];
}

// Pixels are the rows of the sums, and a consumer has 64 of them. A kernel has only one n.
template <class Callback>
__device__ __forceinline__ void multiply_from_registers(const Walk& walk, Share share, int consumer,
                                                        Ring& patches, Ring& weights, Sums& sums,
                                                        Callback all_issued) {
  const uint32 offset = fragment_offset(walk.patch, consumer);
  const int last_slab_step = walk.steps - walk.taps.value;
  TapCursor tap(walk, share.first_step);
#pragma unroll
  for (int i = 0; i < MOST_N / 2; i++) sums[0][i] = 0;
#pragma unroll 1
  for (int step = share.first_step; step < share.end_step; step++) {
    const uint32 start = patches.buffer() + tap.shift + offset;
    patches.wait_until_full();
    if (LAST_SLAB_MMAS < 4 && step >= last_slab_step)
      multiply_step_in_parts<LAST_SLAB_MMAS>(sums[0], start, weights, walk.weights_stay);
    else multiply_step_in_parts<4>(sums[0], start, weights, walk.weights_stay);
    const bool patch_is_used_up = tap.advance(walk.patch);
    __syncwarp();
    if (threadIdx.x % WARP == 0 && !walk.weights_stay) weights.empty().arrive();
    if (threadIdx.x % WARP == 0 && patch_is_used_up) patches.empty().arrive();
    patches.advance(patch_is_used_up);
    weights.advance();
  }
  all_issued();
}
