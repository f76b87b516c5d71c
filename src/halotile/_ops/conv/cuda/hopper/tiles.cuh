// The shape of a tile, the kernel's parameters, and where each tile lies in the result.
//
// A tile is a product of BLOCK_M rows and n columns, one of which are pixels and the other
// channels. One kernel takes a few values of n, so that tiles can fill whole waves on any
// image.
//
// A tile's pixels are a run along one row, or a box 8 columns wide. A box counts its pixels over
// (row, image, column), as its patch lies in shared memory, so that its groups of eight lie evenly
// apart even if it spans images.
//
// Images are the planes of volumes. A 2-D layer has one volume, which is its batch.
//
//   -DOPERAND          float16, bfloat16, tfloat32, or float32 to keep its accuracy
//   -DMAP_AXES         4, or 5 for a 3-D layer
//   -DBLOCK_M
//   -DWIDTHS           each n, such as 80,112,128: rising multiples of 16
//   -DSWAPPED          1 if channels are the rows and pixels the columns, and 0 for the reverse
//   -DPINGPONG         1 if the two warpgroups take alternate tiles, and 0 if they halve the rows
//   -DLOCKSTEP_N       the largest n that has the shorter loop of multiply.cuh, or 0
//   -DLAST_SLAB_MMAS   how many of a slab's four products the last slab has channels for
//   -DREADS_PLANES     1 if the input has pixels, and not channels, side by side (1×1 layers only)
//   -DCOPIES_INPUT     1 if threads copy it, as in copy.cuh, and 0 if TMA loads it
//   -DSTORE            by_pixels or by_planes, through shared memory, or scattered, for any strides
//   -DCOPIES_RESULT    as COPIES_INPUT
//   -DSCATTER_WIDTH    2 if scattered stores can take two channels at once, and otherwise 1
//   -DLAYERS           that one launch runs side by side, such as the phases of a transposed layer
#pragma once
#include "../../../../_cuda/divisor.cuh"
#include "../../../../_cuda/overlap.cuh"
#include "../../../../_cuda/tma.cuh"
#include "../../../../_cuda/wgmma.cuh"

#ifndef OPERAND
#define OPERAND float16
#define OUTPUT float16
#define MAP_AXES 4
#define BLOCK_M 128
#define WIDTHS 128
#define SWAPPED 0
#define PINGPONG 0
#define LOCKSTEP_N 0
#define LAST_SLAB_MMAS 4
#define READS_PLANES 0
#define COPIES_INPUT 0
#define STORE by_pixels
#define COPIES_RESULT 0
#define SCATTER_WIDTH 1
#define LAYERS 1
#endif
#include "../epilogue.cuh"

enum class Store { by_pixels, by_planes, scattered };

constexpr int CONSUMERS = 2;     // warpgroups that multiply
constexpr int SLAB_BYTES = 128;  // of a pixel's channels, in one step along K
constexpr int SLAB = SLAB_BYTES / sizeof(OPERAND);
constexpr int EACH_N[] = {WIDTHS};
constexpr int LEAST_N = EACH_N[0], MOST_N = EACH_N[sizeof(EACH_N) / sizeof(int) - 1];
constexpr int MOST_CHANNELS = SWAPPED ? BLOCK_M : MOST_N;
constexpr int WARPGROUP_M = PINGPONG ? BLOCK_M : BLOCK_M / CONSUMERS;
constexpr int MMA_ROWS = WARPGROUP_M / MMA_M;  // products that a warpgroup stacks along M
constexpr int WARPS_PER_TILE = PINGPONG ? 4 : 4 * CONSUMERS;
constexpr bool IN_PARTS = same<OPERAND, float32>;  // see multiply_parts.cuh
constexpr bool IN_REGISTERS = IN_PARTS || (READS_PLANES && sizeof(OPERAND) == 4);
constexpr bool STORES_BY_TMA = Store::STORE != Store::scattered && !COPIES_RESULT;

using Sums = float[MMA_ROWS][MOST_N / 2];

struct Pixel {
  int volume, image, y, x;
};

// Its first channel and its first pixel.
struct Tile {
  int channel;
  Pixel pixel;
};

struct TileGrid {
  int total;
  int pixels, channels;  // of each
  Divisor channel_tiles, column_tiles, row_tiles, image_tiles;
  Divisor sharers;  // tiles in a row that have the same channels: 1, or all that there are
  int is_run;       // and not a box
  int image_shift;  // a box has 2 to this power images

  __device__ int n() const { return LEAST_N == MOST_N ? MOST_N : SWAPPED ? pixels : channels; }
  __device__ bool lacks(int column) const { return column >= LEAST_N && column >= n(); }

  // Neighbouring blocks' loads of one line merge on their way to L2. So tiles that follow one
  // another have the same pixels, or if the weights are far the larger, the same channels.
  __device__ Tile at(int index) const {
    const int sharer = sharers.peel(index), channel = channel_tiles.peel(index) * channels;
    index = index * sharers.value + sharer;
    const int x = column_tiles.peel(index) * (is_run ? pixels : 8);
    const int y = row_tiles.peel(index) * (is_run ? 1 : pixels / 8 >> image_shift);
    const int image = image_tiles.peel(index) << image_shift;
    return {channel, {index, image, y, x}};
  }

  __device__ Pixel pixel(const Tile& tile, uint32 index) const {
    const auto [volume, image, y, x] = tile.pixel;
    if (is_run) return {volume, image, y, int(x + index)};
    const int group = index / 8, row = group >> image_shift;
    return {volume, image + group - (row << image_shift), y + row, int(x + index % 8)};
  }
};

// In elements.
struct Strides {
  int64 volume, image, row, pixel, channel;

  __device__ int64 offset(Pixel p) const {
    return p.volume * volume + p.image * image + p.y * row + p.x * pixel;
  }
};

// The input, if threads copy it.
struct Source {
  const uint16* cells;
  Strides strides;
  int piece;
};

// If the result `is_flat`, tiles see each image, or the whole batch, as one long row.
struct Result {
  OUTPUT* cells;
  Strides strides;
  int channels;
  int piece;  // bytes that a thread copies at once
  Pixel end;  // as tiles see it
  int is_flat;
  int is_linear;  // a tile's pixels lie evenly apart
  Divisor depth, height, width;

  __device__ bool has(Pixel p) const {
    return p.volume < end.volume && p.image < end.image && p.y < end.y && p.x < end.x;
  }

  __device__ Pixel unflattened(Pixel pixel) const {
    if (!is_flat) return pixel;
    int index = pixel.x;
    const int x = width.peel(index), y = height.peel(index);
    const int image = depth.peel(index += pixel.image);
    return {pixel.volume + index, image, y, x};
  }

  __device__ int64 offset(Pixel pixel) const { return strides.offset(unflattened(pixel)); }
};

struct Window {
  int taps, stride, dilation, before;

  __device__ int start(int output) const { return output * stride - before; }
};

// What one load brings of the input. It either has a halo and serves every tap of its plane, each
// through a shifted descriptor, or is gathered for one tap by TMA's im2col mode.
struct Patch {
  int bytes;
  int group_bytes;        // from one group of eight pixels to the next
  int taps_across, taps;  // that it serves
  int next_tap_bytes;     // from a tap to the one on its right
  int next_row_bytes;     // from the last tap of a row to the first of the next
};

// The walk along K. One step is one tap of one slab of channels, and the taps count fastest.
struct Walk {
  Window z, y, x;
  Divisor taps, taps_down, taps_across, patch_taps;
  Divisor group_outputs;
  int group_inputs;
  int steps;
  int gathers;
  Patch patch;
  int weight_bytes;          // of one step
  Divisor split;             // blocks of a cluster, which share each tile's steps
  Divisor portion;           // pixels that each of them finishes
  Divisor quads;             // of a tile's channels
  int weights_stay;          // the ring holds all that a block's tiles need, so is filled once
  int in_lockstep;           // a patch and its weights share one slot, and its barriers
  int weights_are_constant;  // no earlier kernel writes them
  int patch_laps, patch_places, weight_laps, weight_places;  // a tile's way round each ring

  __device__ bool shares_slots() const { return LOCKSTEP_N && in_lockstep; }
};

struct Params {
  TensorMap x_map, weight_map;
  TensorMap out_maps[2], residual_maps[2];  // for a whole chunk, and for a narrower last one
  TileGrid tiles;
  Walk walk;
  RingLayout patches, weights, chunks[CONSUMERS];
  int turns, terms, partials;  // in shared memory
  Result result;
  Epilogue epilogue;
  const float* scales;  // of each channel's sums, if IN_PARTS
  Source x;
};

// Each has blocks of its own.
struct Layers {
  Params each[LAYERS];
  int ends[LAYERS];  // of its blocks

  __device__ int own() const {
    int layer = 0;
#pragma unroll
    for (int i = 0; i < LAYERS - 1; i++) layer += blockIdx.x >= ends[i];
    return layer;
  }
};

// What one block does: these steps of every `stride`-th tile.
struct Share {
  int first_tile, stride, rank, first_step, end_step;

  __device__ Share(const Layers& layers, int layer) {
    const Walk& walk = layers.each[layer].walk;
    const int first_block = layer ? layers.ends[layer - 1] : 0;
    first_tile = blockIdx.x - first_block;
    rank = walk.split.peel(first_tile);
    stride = walk.split.quotient((LAYERS > 1 ? layers.ends[layer] : gridDim.x) - first_block);
    first_step = walk.split.quotient(walk.steps * rank);
    end_step = walk.split.quotient(walk.steps * (rank + 1));
  }

  // The part of it that one consumer multiplies.
  __device__ Share of_consumer(int consumer) const {
    Share part = *this;
    if (PINGPONG) part.first_tile += consumer * stride, part.stride *= CONSUMERS;
    return part;
  }
};

// A consumer's first row of the tile.
__device__ __forceinline__ int first_row(int consumer) {
  return PINGPONG ? 0 : consumer * WARPGROUP_M;
}
