// The two producers. Each is one thread, which keeps a ring full by TMA.
#pragma once
#include "tiles.cuh"

// The tap and the slab of one step along K.
struct Step {
  int tap_x, tap_y, slab;

  __device__ Step(const Walk& walk, int index) : slab(index) {
    tap_y = walk.taps.peel(slab);
    tap_x = walk.taps_across.peel(tap_y);
  }

  __device__ void advance(const Walk& walk) {
    if (++tap_x < walk.x.taps) return;
    tap_x = 0;
    if (++tap_y < walk.y.taps) return;
    tap_y = 0;
    slab++;
  }
};

__device__ __forceinline__ void load_patches(const Params& params, Share share, Ring ring) {
  const Walk& walk = params.walk;
  const auto claim_slot = [&] {
    ring.wait_until_empty();
    ring.full().arrive_expecting(walk.patch.bytes);
  };
  const Step first(walk, share.first_step);
  const int last_slab = walk.taps.quotient(share.end_step - 1);
  for (int index = share.first_tile; index < params.tiles.total; index += share.stride) {
    const Tile tile = params.tiles.at(index);
    const Pixel pixel = walk.gathers ? params.result.unflattened(tile.pixel) : tile.pixel;
    const int group_start = walk.group_outputs.quotient(tile.channel) * walk.group_inputs;
    const int left = pixel.x * walk.x.stride - walk.x.before;
    const int top = pixel.y * walk.y.stride - walk.y.before;
    wait_for_earlier_kernels();
    if (walk.gathers) {
      Step step = first;
#pragma unroll 1
      for (int k = share.first_step; k < share.end_step; k++) {
        claim_slot();
        load_im2col(ring.buffer(), params.x_map,
                    {group_start + step.slab * SLAB, left, top, pixel.image},
                    step.tap_x * walk.x.dilation, step.tap_y * walk.y.dilation, ring.full());
        step.advance(walk);
        ring.advance();
      }
    } else {
#pragma unroll 1
      for (int slab = first.slab; slab <= last_slab; slab++) {
        const int channel = group_start + slab * SLAB;
        claim_slot();
        if (!READS_PLANES)
          load_box(ring.buffer(), params.x_map, {channel, left, pixel.image, top}, ring.full());
#pragma unroll 1
        for (int x = 0; READS_PLANES && x < params.tiles.pixels; x += 64)
          load_box(ring.buffer() + x * SLAB_BYTES, params.x_map,
                   {left + x, channel, pixel.image, top}, ring.full());

        ring.advance();
      }
    }
  }
}

__device__ __forceinline__ void load_weights(const Params& params, Share share, Ring ring) {
  const Walk& walk = params.walk;
  if (!walk.weights_are_constant) wait_for_earlier_kernels();
  for (int index = share.first_tile; index < params.tiles.total; index += share.stride) {
    const int channel = params.tiles.at(index).channel;
    int slab = share.first_step, tap = walk.taps.peel(slab);
#pragma unroll 1
    for (int k = share.first_step; k < share.end_step; k++) {
      ring.wait_until_empty();
      ring.full().arrive_expecting(ring.slot_bytes);
      load_box(ring.buffer(), params.weight_map, {slab * SLAB, tap, channel, 0}, ring.full());
      if (++tap == walk.taps.value) tap = 0, slab++;
      ring.advance();
    }
    if (walk.weights_stay) break;
  }
}
