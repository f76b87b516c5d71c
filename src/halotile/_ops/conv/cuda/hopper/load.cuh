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

// Waits for a slot. A pair that shares the ring loads alternate slots, for both of its blocks.
template <class Load>
__device__ __forceinline__ void fill_slot(Ring& ring, int bytes, bool is_shared, Load load) {
  ring.wait_until_empty();
  ring.full().arrive_expecting(bytes);
  if (!is_shared || (ring.pair / Ring::PAIR_BYTES ^ blockIdx.x) % 2)
    load(Destination{ring.buffer(), ring.full(), uint16(is_shared ? 0b11 : 0)});
  ring.advance();
}

// `corner` is that of the tile's first window.
__device__ __forceinline__ void load_patch(const Params& params, Pixel corner, int channel,
                                           Step step, Destination to) {
  const Walk& walk = params.walk;
  const auto [volume, image, y, x] = corner;
  const int dz = step.tap_z * walk.z.dilation;
  if (READS_PLANES) {
#pragma unroll 1
    for (int pixel = 0; pixel < params.tiles.pixels; pixel += 64, to.address += 64 * SLAB_BYTES)
      load_box(to, params.x_map, {x + pixel, channel, image, y, volume});
  } else if (walk.gathers) {
    const int3 offset = {step.tap_x * walk.x.dilation, step.tap_y * walk.y.dilation, dz};
    load_im2col(to, params.x_map, walk.has_volumes, {channel, x, y, image, volume}, offset);
  } else {
    load_box(to, params.x_map, {channel, x, image + dz, y, volume});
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
    for (int k = share.first_step; k < share.end_step; k += step.advance(walk))
      fill_slot(ring, walk.patch.bytes, params.tiles.shares_patches, [&](Destination to) {
        load_patch(params, corner, group_start + step.slab * SLAB, step, to);
      });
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
      fill_slot(ring, ring.slot_bytes, params.tiles.shares_weights, [&](Destination to) {
        load_box(to, params.weight_map, {slab * SLAB, tap, channel});
      });
      if (++tap == walk.taps.value) tap = 0, slab++;
    }
    if (walk.weights_stay) break;
  }
}
