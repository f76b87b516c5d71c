// The parameters of mma.cu, and where a block's tile lies. epilogue.cuh has more -D values.
//
//   -DWEIGHT                         float16 or bfloat16, which is also the input's type
//   -DTILE_PIXELS, -DTILE_CHANNELS   a block's outputs
//   -DWARP_COLS                      how many of the four warps lie side by side along the channels
//   -DSTAGES                         K tiles in shared memory, at least 2
//   -DHALO                           1 to load patches of the input, or 0 to gather its windows
//   -DPACKED                         1 if eight channels of the result are aligned and contiguous
//   -DSPLIT                          1 to write float32 parts, which add_splits.cu finishes
#pragma once
#include "../../../../_cuda/divisor.cuh"
#include "../../../../_cuda/mma.cuh"
#include "../epilogue.cuh"
#include "result_strides.cuh"

#ifndef WEIGHT
#define WEIGHT float16
#endif
#ifndef TILE_PIXELS
#define TILE_PIXELS 128
#endif
#ifndef TILE_CHANNELS
#define TILE_CHANNELS 128
#endif
#ifndef WARP_COLS
#define WARP_COLS 2
#endif
#ifndef STAGES
#define STAGES 3
#endif
#ifndef HALO
#define HALO 1
#endif
#ifndef SPLIT
#define SPLIT 0
#endif
#ifndef PACKED
#define PACKED 1
#endif

constexpr int THREADS = 128, WARP_ROWS = THREADS / WARP / WARP_COLS;
constexpr int BLOCK_K = 32, CHUNK = 8;  // elements in a row of a K tile, and in one copy
constexpr int ROW_BYTES = 2 * BLOCK_K, ROWS_PER_COPY = THREADS * CHUNK / BLOCK_K;
// A warp's part of the tile, in products of 16 pixels × 8 channels.
constexpr int MMA_ROWS = TILE_PIXELS / WARP_ROWS / 16, MMA_COLS = TILE_CHANNELS / WARP_COLS / 8;

struct Axis {
  int size, taps, stride, dilation, before;
  Divisor outputs;
};

// With HALO, a tile is `tile_rows` × `tile_width` outputs. The batch's images lie one below the
// other, so a tile may span several. Its patch then has the halo rows of each.
struct PatchShape {
  int tile_rows;
  Divisor tile_width, column_tiles;
  Divisor image_rows;  // of outputs and halo
  Divisor row_slots;   // `width`, rounded up to 8
  int width, slots, row_bytes, image_skew, bytes;
};

struct Params {
  const WEIGHT* source;   // NHWC, with channels in multiples of 8
  const WEIGHT* weights;  // [out channel][tap][in channel]
  OUTPUT* out;
  float* parts;  // with SPLIT: [split][pixel][channel], and the strides below are its own
  Epilogue epilogue;
  ResultStrides strides;
  int64 split_stride;
  int planes, out_channels;  // of the result. Unless there is a z axis, a plane is an image.
  int steps, split_steps;    // K tiles in all, and of one block
  Divisor in_channels, taps, taps_across, taps_down, channel_tiles;
  Axis z, y, x;
  PatchShape patch;
};

struct Pixel {
  int plane, y, x;
};

struct Tile {
  const Params& params;
  int first_channel, first_step, steps;
  int first_pixel;  // without HALO
  Pixel corner;     // with it

  __device__ Tile(const Params& params) : params(params) {
    int index = blockIdx.x;  // neighbouring blocks share their pixels, through the L2 cache
    first_channel = params.channel_tiles.peel(index) * TILE_CHANNELS;
    first_step = blockIdx.y * params.split_steps;
    steps = min(params.steps - first_step, params.split_steps);
    if constexpr (HALO) {
      corner.x = params.patch.column_tiles.peel(index) * params.patch.tile_width.value;
      corner.plane = index * params.patch.tile_rows;
      corner.y = params.y.outputs.peel(corner.plane);
    } else {
      first_pixel = index * TILE_PIXELS;
    }
  }

  // The output in row `m` of the product. One that does not exist has a plane past the last.
  __device__ Pixel pixel(int m) const {
    if constexpr (HALO) {
      const int x = corner.x + params.patch.tile_width.peel(m);
      if (m >= params.patch.tile_rows || x >= params.x.outputs.value) return {params.planes, 0, 0};
      m += corner.y;
      const int y = params.y.outputs.peel(m);
      return {corner.plane + m, y, x};
    } else {
      m += first_pixel;
      const int x = params.x.outputs.peel(m), y = params.y.outputs.peel(m);
      return {m, y, x};
    }
  }
};

// A lane holds two neighbouring columns of each product. The channels are dealt to the columns so
// that its pairs in RUN neighbouring products are neighbours in the result, for one wide store.
constexpr int RUN = MMA_COLS % 4 == 0 && sizeof(OUTPUT) == 2 && !SPLIT ? 4 : 2;

__device__ __forceinline__ int channel_of(unsigned column) {
  const unsigned product = column / 8 % RUN, lane = column % 8 / 2;
  return column / (8 * RUN) * (8 * RUN) + (lane * RUN + product) * 2 + column % 2;
}
