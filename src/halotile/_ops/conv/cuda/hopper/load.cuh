// The two producers. Each is one thread, which keeps a ring full by TMA.
//
// A lone thread issues an instruction only every few cycles. For a small tile that sets the pace of
// the whole block, so the innermost loops do nothing that can be done outside them.
#pragma once
#include "tiles.cuh"

// The tap and the slab of one step along K.
struct Step {
  int tap_x, tap_y, tap_z = 0, slab;

  __device__ Step(const Walk& walk, int index) : slab(index) {
    tap_y = walk.taps.peel(slab);
    tap_x = walk.taps_across.peel(tap_y);
    if (MAP_AXES == 5) tap_z = tap_y, tap_y = walk.taps_down.peel(tap_z);
  }
};

// Counts from 0 to `end` and starts again, as the digit of an odometer does.
struct Wheel {
  int at, step, end;

  // Returns whether it started again.
  __device__ bool turn(bool moves = true) {
    at += moves ? step : 0;
    const bool wraps = at == end;
    at = wraps ? 0 : at;
    return wraps;
  }
};

// An axis's taps, as offsets from a window's corner.
__device__ __forceinline__ Wheel tap_wheel(const Window& window, int tap) {
  return {tap * window.dilation, window.dilation, window.taps * window.dilation};
}

// Calls `load` for each of the next `count` slots, once it is free.
template <class Load>
__device__ __forceinline__ void fill_slots(Ring& ring, int count, int bytes, Load load) {
#pragma unroll 1
  do {
    ring.wait_until_empty();
    ring.full().arrive_expecting(bytes);
    load(ring.buffer(), ring.full());
    ring.advance();
  } while (--count);
}

// `corner` is that of the tile's first window.
__device__ __forceinline__ void load_tile(const Params& params, Share share, Pixel corner,
                                          int group_start, Ring& ring) {
  const Walk& walk = params.walk;
  const int volume = corner.volume, image = corner.image, y = corner.y, x = corner.x;
  const Step first(walk, share.first_step);
  int channel = group_start + first.slab * SLAB;
  Wheel dx = tap_wheel(walk.x, first.tap_x), dy = tap_wheel(walk.y, first.tap_y),
        dz = tap_wheel(walk.z, first.tap_z);
  const auto next_plane = [&](bool moves) {
    channel += (MAP_AXES == 5 ? dz.turn(moves) : moves) ? SLAB : 0;
  };
  const int count =
      walk.patch_taps.quotient(share.end_step - 1) - walk.patch_taps.quotient(share.first_step) + 1;
  wait_for_earlier_kernels();
  if (READS_PLANES) {
    constexpr int BOX = IN_REGISTERS ? BLOCK_M : 64;  // pixels
    fill_slots(ring, count, walk.patch.bytes, [&](uint32 to, Mbarrier full) {
#pragma unroll
      for (int pixel = 0; pixel < (SWAPPED ? MOST_N : BLOCK_M); pixel += BOX)
        if (!SWAPPED || !params.tiles.lacks(pixel))
          load_box<MAP_AXES>(to + pixel * SLAB_BYTES, params.x_map,
                             {x + pixel, channel, image, y, volume}, full);
      channel += SLAB;
    });
  } else if (walk.gathers) {
    fill_slots(ring, count, walk.patch.bytes, [&](uint32 to, Mbarrier full) {
      load_im2col<MAP_AXES>(to, params.x_map, {channel, x, y, image, volume}, {dx.at, dy.at, dz.at},
                            full);
      next_plane(dy.turn(dx.turn()));
    });
  } else {
    fill_slots(ring, count, walk.patch.bytes, [&](uint32 to, Mbarrier full) {
      load_box<MAP_AXES>(to, params.x_map, {channel, x, image + dz.at, y, volume}, full);
      next_plane(true);
    });
  }
}

__device__ __forceinline__ void load_patches(const Params& params, Share share, Ring ring) {
  const Walk& walk = params.walk;
  for (int index = share.first_tile; index < params.tiles.total; index += share.stride) {
    const Tile tile = params.tiles.at(index);
    const Pixel first = walk.gathers ? params.result.unflattened(tile.pixel) : tile.pixel;
    const Pixel corner = {first.volume, walk.z.start(first.image), walk.y.start(first.y),
                          walk.x.start(first.x)};
    load_tile(params, share, corner, walk.group_outputs.quotient(tile.channel) * walk.group_inputs,
              ring);
  }
}

__device__ __forceinline__ void load_weights(const Params& params, Share share, Ring ring) {
  const Walk& walk = params.walk;
  if (!walk.weights_are_constant) wait_for_earlier_kernels();
  for (int index = share.first_tile; index < params.tiles.total; index += share.stride) {
    const int out_channel = params.tiles.at(index).channel;
    int slab = share.first_step;
    Wheel tap = {walk.taps.peel(slab), 1, walk.taps.value};
    int channel = slab * SLAB;
    fill_slots(ring, share.end_step - share.first_step, walk.weight_bytes,
               [&](uint32 to, Mbarrier full) {
                 load_box<4>(to, params.weight_map, {channel, tap.at, out_channel}, full);
                 channel += tap.turn() ? SLAB : 0;
               });
    if (walk.weights_stay) break;
  }
}
