// The main loop: a warpgroup multiplies its part of one tile.
#pragma once
#include "load.cuh"

// Where the present tap starts in the present patch.
struct TapCursor {
  uint32 shift = 0;  // bytes
  uint32 left_in_row = 1, left_in_patch = 1;

  __device__ TapCursor(const Walk& walk, int first_step) {
    if (walk.gathers) return;
    const Patch& patch = walk.patch;
    const Step step(walk, first_step);
    const int row_bytes = (patch.taps_across - 1) * patch.next_tap_bytes + patch.next_row_bytes;
    shift = step.tap_y * row_bytes + step.tap_x * patch.next_tap_bytes;
    left_in_row = patch.taps_across - step.tap_x;
    left_in_patch = patch.taps - step.tap_y * patch.taps_across - step.tap_x;
  }

  // Returns whether the patch is used up.
  __device__ bool advance(const Patch patch) {
    const bool ends_row = left_in_row == 1, ends_patch = left_in_patch == 1;
    shift = ends_patch ? 0 : shift + (ends_row ? patch.next_row_bytes : patch.next_tap_bytes);
    left_in_row = ends_row ? patch.taps_across : left_in_row - 1;
    left_in_patch = ends_patch ? patch.taps : left_in_patch - 1;
    return ends_patch;
  }
};

// A warpgroup's way through both rings for one tile.
struct MainLoop {
  const Walk& walk;
  Ring &patches, &weights;
  TapCursor tap;
  Descriptor first_patch, first_weights;
  uint32 a_block_bytes;  // from one product's rows to the next's
  // One step stays in flight, so its slots are released during the next.
  Mbarrier used_patch = {}, used_weights = {};
  bool is_under_way = false, patch_is_used_up = false;

  __device__ MainLoop(const Params& params, Share share, int consumer, Ring& patches, Ring& weights)
      : walk(params.walk),
        patches(patches),
        weights(weights),
        tap(walk, share.first_step),
        first_patch(Descriptor::of(patches.buffers, walk.patch.group_bytes)),
        first_weights(Descriptor::of(weights.buffers)),
        a_block_bytes(SWAPPED ? MMA_M * SLAB_BYTES : MMA_M / 8 * walk.patch.group_bytes) {
    Descriptor& a = SWAPPED ? first_weights : first_patch;
    a = a + first_row(consumer) / MMA_M * a_block_bytes;
  }

  // A branch between the fence and the commit would make the assembler wait for each product.
  template <int N, int MMAS>
  __device__ void multiply(Sums& sums, Descriptor x, Descriptor w) const {
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < MMAS; k++) {
      const Descriptor x_part = x + k * (READS_PLANES ? 16 * SLAB_BYTES : MMA_K_BYTES);
      const Descriptor w_part = w + k * MMA_K_BYTES;
      const Descriptor a = SWAPPED ? w_part : x_part, b = SWAPPED ? x_part : w_part;
#pragma unroll
      for (int m = 0; m < MMA_ROWS; m++)
        Wgmma<N>::template multiply<OPERAND, READS_PLANES && !SWAPPED, READS_PLANES && SWAPPED>(
            sums[m], a + m * a_block_bytes, b, is_under_way || k > 0);
    }
    wgmma_commit();
  }

  template <int N> __device__ void step(Sums& sums, bool is_in_last_slab) {
    const Descriptor x = first_patch + (patches.offset + tap.shift);
    const Descriptor w = first_weights + weights.offset;
    patches.wait_until_full();
    if (COPIES_INPUT) fence_async_proxy();
    weights.full().wait(walk.weights_stay ? 0 : weights.phase);
    if (LAST_SLAB_MMAS < 4 && is_in_last_slab) multiply<N, LAST_SLAB_MMAS>(sums, x, w);
    else multiply<N, 4>(sums, x, w);
    wgmma_wait<1>();
    release(is_under_way, patch_is_used_up);
    used_patch = patches.empty(), used_weights = weights.empty();
    is_under_way = true;
    patch_is_used_up = tap.advance(walk.patch);
    patches.advance(patch_is_used_up);
    weights.advance();
  }

  // A warp takes about 300 cycles to issue `step`, and a small tile's products take less. If each
  // patch serves one tap, one ring can hold both operands, which halves the bookkeeping.
  template <int N> __device__ void lockstep(Sums& sums, bool is_in_last_slab) {
    const Descriptor x = first_patch + patches.offset, w = first_weights + patches.offset;
    patches.wait_until_full();
    if (COPIES_INPUT) fence_async_proxy();
    if (LAST_SLAB_MMAS < 4 && is_in_last_slab) multiply<N, LAST_SLAB_MMAS>(sums, x, w);
    else multiply<N, 4>(sums, x, w);
    wgmma_wait<1>();
    release(false, is_under_way);
    used_patch = patches.empty();
    is_under_way = true;
    patches.advance();
  }

  __device__ void release(bool the_weights, bool the_patch) const {
    const bool is_first_lane = threadIdx.x % WARP == 0;
    if (is_first_lane && the_weights && !walk.weights_stay) used_weights.arrive();
    if (is_first_lane && the_patch) used_patch.arrive();
  }
};

// Runs the loop that was compiled for this `n`. It calls `all_issued` once the last product is
// under way.
template <int N, int... WIDER, class Callback>
__device__ __forceinline__ void run_loop(MainLoop& loop, Share share, int n, Sums& sums,
                                         Callback all_issued) {
  if constexpr (sizeof...(WIDER) > 0)
    if (n != N) return run_loop<WIDER...>(loop, share, n, sums, all_issued);
  const int last_slab_step = loop.walk.steps - loop.walk.taps.value;
  int step = share.first_step;
  if constexpr (N <= LOCKSTEP_N) {
    if (loop.walk.in_lockstep) {
#pragma unroll 1
      do loop.lockstep<N>(sums, step >= last_slab_step);
      while (++step < share.end_step);
      return all_issued(), wgmma_wait<0>();
    }
  }
#pragma unroll 1
  do loop.step<N>(sums, step >= last_slab_step);
  while (++step < share.end_step);
  all_issued();
  wgmma_wait<0>();
}

template <class Callback>
__device__ __forceinline__ void multiply_tile(const Params& params, Share share, int consumer,
                                              Ring& patches, Ring& weights, Sums& sums,
                                              Callback all_issued) {
  MainLoop loop(params, share, consumer, patches, weights);
  run_loop<WIDTHS>(loop, share, params.tiles.n(), sums, all_issued);
#pragma unroll
  for (int m = 0; m < MMA_ROWS; m++) pin(sums[m]);
  loop.release(!params.walk.shares_slots(), true);
}
