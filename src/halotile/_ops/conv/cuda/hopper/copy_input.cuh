// The producer for an input that TMA cannot reach.
#pragma once
#include "copy.cuh"

// The patch's loader copies the input. A storer that has nothing to do helps it.
constexpr int COPYING_THREADS = STORES_BY_TMA ? WARP : 2 * WARP;

// Starts to fill up to 64 rows, 16 at a time. Those past the `existing` ones get zeros.
template <int BYTES> __device__ __forceinline__ void copy_rows(Pieces<COPYING_THREADS, BYTES> own,
                                                               uint32 to, const uint16* from,
                                                               int stride, int rows, int existing) {
  from += own.first_row * stride, existing -= own.first_row;
#pragma unroll
  for (int row = 0; row < 64; row += own.ROW_STEP) {
    if (row % 16 == 0 && row >= rows) break;
    copy_piece<BYTES>(to + own.offset(row), stepped(from, 2 * stride, row), row < existing);
  }
}

// For a 1×1 layer, whose input has the result's pixels.
template <int BYTES> __device__ __forceinline__ void copy_patches(const Params& params, Share share,
                                                                  Ring ring, int thread) {
  constexpr int RUNS = ((SWAPPED ? MOST_N : BLOCK_M) + 63) / 64;  // of 64 pixels
  const Result& result = params.result;
  const Source& x = params.x;
  const Pieces<COPYING_THREADS, BYTES> own(thread);
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int index = share.first_tile; index < params.tiles.total; index += share.stride) {
    const Pixel first = params.tiles.at(index).pixel;
    int starts[RUNS];
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
      Pixel pixel = first;
      pixel.x += 64 * run + (READS_PLANES ? own.column : 0);
      starts[run] = x.strides.offset(result.unflattened(pixel));
    }
#pragma unroll 1
    for (int channel = share.first_step * SLAB; channel < share.end_step * SLAB; channel += SLAB) {
      const uint16* slab = x.cells + channel * int(x.strides.channel);
      const int channels = params.walk.group_inputs - channel;
      ring.wait_until_empty();
#pragma unroll
      for (int run = 0; run < RUNS; run++) {
        if (SWAPPED && params.tiles.lacks(64 * run)) break;
        const uint32 to = ring.buffer() + 64 * run * SLAB_BYTES;
        const int pixels = result.end.x - first.x - 64 * run;
        if (READS_PLANES)
          copy_rows(own, to, slab + starts[run], x.strides.channel, channels,
                    own.column < pixels ? channels : 0);
        else
          copy_rows(own, to, slab + starts[run] + own.column, x.strides.pixel,
                    params.tiles.pixels - 64 * run, own.column < channels ? pixels : 0);
      }
      ring.full().arrive_after_copies();
      ring.advance();
    }
  }
  wait_for_pieces();
}
