// The two producers. Each is one thread, which keeps a ring full by TMA.
#pragma once
#include "tiles.cuh"

// The tap and the slab of one step along K.
struct Step {
  int tap_x, tap_y, tap_z, slab;

  __device__ Step(const Walk& walk, int index) : slab(index) {
    tap_z = walk.taps.peel(slab);
    tap_x = walk.taps_across.peel(tap_z);
    tap_y = walk.taps_down.peel(tap_z);
  }

  // To the first step of the next patch. Returns how many steps that is.
  __device__ int advance(const Walk& walk) {
    if (walk.gathers && ++tap_x < walk.x.taps) return 1;
    const int passed = walk.gathers ? 1 : walk.patch.taps - tap_y * walk.x.taps - tap_x;
    tap_x = 0;
    if (walk.gathers && ++tap_y < walk.y.taps) return 1;
    tap_y = 0;
    if (++tap_z == walk.z.taps) tap_z = 0, slab++;
    return passed;
  }
};

// `corner` is that of the tile's first window.
__device__ __forceinline__ void load_patch(const Params& params, Pixel corner, int channel,
                                           Step step, const Ring& ring) {
  const Walk& walk = params.walk;
  const auto [volume, image, y, x] = corner;
  const int dz = step.tap_z * walk.z.dilation;
  if (READS_PLANES) {
#pragma unroll 1
    for (int pixel = 0; pixel < params.tiles.pixels; pixel += 64)
      load_box(ring.buffer() + pixel * SLAB_BYTES, params.x_map,
               {x + pixel, channel, image, y, volume}, ring.full());
  } else if (walk.gathers) {
    const int3 offset = {step.tap_x * walk.x.dilation, step.tap_y * walk.y.dilation, dz};
    load_im2col(ring.buffer(), params.x_map, walk.has_volumes, {channel, x, y, image, volume},
                offset, ring.full());
  } else {
    load_box(ring.buffer(), params.x_map, {channel, x, image + dz, y, volume}, ring.full());
  }
}

__device__ __forceinline__ void load_patches(const Params& params, Share share, Ring ring) {
  const Walk& walk = params.walk;
  for (int index = share.first_tile; index < params.tiles.total; index += share.stride) {
    const Tile tile = params.tiles.at(index);
    const Pixel first = walk.gathers ? params.result.unflattened(tile.pixel) : tile.pixel;
    const Pixel corner = {first.volume, walk.z.start(first.image), walk.y.start(first.y),
                          walk.x.start(first.x)};
    const int group_start = walk.group_outputs.quotient(tile.channel) * walk.group_inputs;
    Step step(walk, share.first_step);
    wait_for_earlier_kernels();
#pragma unroll 1
    for (int k = share.first_step; k < share.end_step; k += step.advance(walk)) {
      ring.wait_until_empty();
      ring.full().arrive_expecting(walk.patch.bytes);
      load_patch(params, corner, group_start + step.slab * SLAB, step, ring);
      ring.advance();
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
