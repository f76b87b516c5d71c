// A tile's way out through shared memory, for planes whose rows do not start on sectors.
//
// A warp's sums are 16 pixels wide, so storing them at once would split every sector, which costs
// L2 several times what a whole one does. Here a block gathers a finished tile, and then stores its
// *segments*: the rows of each plane or, if those are whole, all of them together.
//
// The tile's pitches equal the result's strides modulo 16 bytes. So a piece that is aligned in the
// result is aligned here too, and only a segment's two ends move an element at a time.
#pragma once
#include "warp_tile.cuh"

constexpr int PIECE = 16 / sizeof(OUTPUT);

struct StagedTile {
  const Params& params;
  Corner corner;
  int first_channel;
  OUTPUT *out, *cells;  // its first output in the result, and in shared memory

  __device__ StagedTile(const Slab& slab, Corner corner)
      : params(slab.params), corner(corner), first_channel(slab.part(0).channel) {
    const TensorStrides& strides = params.out_strides;
    out = params.out + strides.of(corner.volume, corner.front, corner.top, corner.left) +
          first_channel * strides.channel;
    cells = shared_at<OUTPUT>(params.shared.staged + reinterpret_cast<uint64>(out) % 16);
  }

  __device__ int offset(int channel, int plane, int row) const {
    const StagedPitches& pitches = params.staged;
    return channel * pitches.channel + plane * pitches.plane + row * pitches.row;
  }

  __device__ void take(const Warp& warp, int strip) const {
    OUTPUT* firsts[2];
    bool exists[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const Stack stack(params, 16 * strip + warp.stack_of(0, 2 * half));
      firsts[half] =
          cells + offset(warp.part.channel - first_channel, stack.plane, stack.row) + stack.column;
      exists[half] = stack.plane < params.z.tile;
    }
#pragma unroll
    for (int i = 0; i < 2 * MMA_CHANNELS; i++) {
      const int n = i / 2, row = warp.row_of(n, i % 2);
      const bool is_real = row < warp.part.channels;
      const float bias = warp.bias_of(row);
      const float slope = is_real ? params.epilogue.slope_of(warp.part.channel + row) : 0;
#pragma unroll
      for (int j = 0; j < 2 * MMA_ROWS; j++) {
        const int m = j / 2, half = j % 2;
        const float value = activate(warp.sums[m][n][2 * half + i % 2] + bias, slope);
        if (is_real & exists[half]) firsts[half][offset(row, 0, m)] = convert<OUTPUT>(value);
      }
    }
  }

  // Sixteen lanes take a segment.
  __device__ static void store_segment(OUTPUT* to, const OUTPUT* from, int length) {
    const int lane = threadIdx.x % 16;
    const int start = min(length, int(-reinterpret_cast<uint64>(to) % 16 / sizeof(OUTPUT)));
    const int end = start + ((length - start) & -PIECE);
    const int single = lane < 8 ? lane : end + lane - 8;
    if (single < (lane < 8 ? start : length)) to[single] = from[single];
#pragma unroll 1
    for (int i = start + lane * PIECE; i < end; i += 16 * PIECE)
      Run<OUTPUT, PIECE>::load(from + i).store(to + i);
  }

  // Every thread of the block runs this. The result's pixels are neighbours.
  __device__ void store(const Slab& slab) const {
    const TensorStrides& strides = params.out_strides;
    const int rows = min(params.y.tile, params.y.outputs - corner.top);
    const int columns = min(params.x.tile, params.x.outputs - corner.left);
    const int length = params.staged.segments.value < params.y.tile ? rows * columns : columns;
    const int channels = slab.channels(), count = channels * params.staged.segments.value;
    __syncthreads();
#pragma unroll 1
    for (int plane = 0; plane < corner.planes(params); plane++)
#pragma unroll 1
      for (int index = threadIdx.x / 16; index < count; index += blockDim.x / 16) {
        int channel = index;
        const int row = params.staged.segments.peel(channel);
        OUTPUT* to = out + plane * strides.plane + channel * strides.channel + row * strides.row;
        if (row < rows) store_segment(to, cells + offset(channel, plane, row), length);
      }
  }
};
