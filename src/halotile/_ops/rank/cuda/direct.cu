// Any rank of any window, with a thread for each output and no shared memory.
//
// One reading of the window finds its least and greatest keys. Each further one halves the range
// that holds the result, and shrinks it to keys that occur.
//
// Its -D values are those of cells.cuh.
#include "cells.cuh"

enum Statistic { MINIMUM, MAXIMUM, MEDIAN, FIXED_RANK };

struct Run {
  int z, y, x, length;
};

struct Params {
  Arrays arrays;
  const Run* runs;
  int64 outputs;
  int run_count, statistic, rank, omits_nan;
};

struct Window {
  const Params& params;
  int64 z, y, x, start;

  // Calls `visit` with the key of each cell that is not skipped.
  template <class Visit> __device__ void each(Visit visit) const {
    const Arrays& arrays = params.arrays;
    const auto unless_omitted = [&](Key key) {
      if (!(IS_FLOAT && params.omits_nan && key == Key(arrays.nan))) visit(key);
    };
    const bool skips_outside = arrays.z.boundary == RENORMALIZE ||
                               arrays.y.boundary == RENORMALIZE || arrays.x.boundary == RENORMALIZE;
    for (int n = 0; n < params.run_count; ++n) {
      const Run run = params.runs[n];
      const int64 line = start + arrays.z.offset(z + run.z) + arrays.y.offset(y + run.y);
      const int64 first = x + run.x - arrays.x.before;
      if (line >= 0 && first >= 0 && first + run.length <= arrays.x.size) {
        const Cell* cells = arrays.source + line + first * arrays.x.stride;
#pragma unroll 4
        for (int i = 0; i < run.length; ++i) {
          unless_omitted(arrays.key_of(cells[i * arrays.x.stride]));
        }
        continue;
      }
#pragma unroll 1
      for (int i = 0; i < run.length; ++i) {
        const int64 place = line + arrays.x.offset(x + run.x + i);
        if (place >= 0) unless_omitted(arrays.key_of(arrays.source[place]));
        else if (!skips_outside) unless_omitted(arrays.fill_key());
      }
    }
  }
};

__device__ Key select(const Window& window) {
  const Params& params = window.params;
  const Key nan = params.arrays.nan;
  Key low = MAGNITUDE, high = ~MAGNITUDE;
  int count = 0;
  window.each([&](Key key) { low = min(low, key), high = max(high, key), ++count; });
  if (IS_FLOAT && (count == 0 || low == nan || high == nan)) return nan;
  if (params.statistic == MINIMUM) return low;
  if (params.statistic == MAXIMUM) return high;

  const int rank = params.statistic == MEDIAN ? count / 2 : params.rank;
  while (low < high) {
    const Key middle = (low & high) + ((low ^ high) >> 1);  // their mean, which cannot overflow
    Key below = low, above = high;
    count = 0;
    window.each([&](Key key) {
      if (key <= middle) below = max(below, key), ++count;
      else above = min(above, key);
    });
    if (count > rank) high = below;
    else low = above;
  }
  return low;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    rank_direct(const __grid_constant__ Params params) {
  const Arrays& arrays = params.arrays;
  int64 index = int64(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= params.outputs) return;
  const auto peel = [&](int64 size) {
    const int64 digit = index % size;
    index /= size;
    return digit;
  };
  const int64 channel = peel(arrays.channels), x = peel(arrays.x.size);
  const int64 y = peel(arrays.y.size), z = peel(arrays.z.size);
  const int64 start = arrays.image_offset(index) + channel;
  const int64 place = start + z * arrays.z.stride + y * arrays.y.stride + x * arrays.x.stride;
  arrays.target[place] = cell_of(select(Window{params, z, y, x, start}));
}
