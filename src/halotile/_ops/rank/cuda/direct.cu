// Any rank of any window, with a thread for each output and no shared memory.
//
// Its -D values are those of cells.cuh.
#include "select.cuh"

struct Run {
  int z, y, x, length;
};

struct Params {
  Arrays arrays;
  const Run* runs;
  int64 outputs;
  int run_count, skips_outside;
  Wanted wanted;
};

// The run that starts at position `x` of the line at offset `line`.
template <class Visit>
__device__ void visit_run(const Params& params, int64 line, int64 x, int length, Visit visit) {
  const Arrays& arrays = params.arrays;
  const int64 first = x - arrays.x.before;
  if (line >= 0 && first >= 0 && first + length <= arrays.x.size) {
    const Cell* cells = arrays.source + line + first * arrays.x.stride;
#pragma unroll 4
    for (int i = 0; i < length; ++i) visit(arrays.key_of(cells[i * arrays.x.stride]));
    return;
  }
#pragma unroll 1
  for (int i = 0; i < length; ++i) {
    const int64 place = line + arrays.x.offset(x + i);
    if (place >= 0) visit(arrays.key_of(arrays.source[place]));
    else if (!params.skips_outside) visit(arrays.fill_key());
  }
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
  const Key result = select(params.wanted, arrays.nan, [&](auto visit) {
    for (int n = 0; n < params.run_count; ++n) {
      const Run run = params.runs[n];
      const int64 line = start + arrays.z.offset(z + run.z) + arrays.y.offset(y + run.y);
      visit_run(params, line, x + run.x, run.length, visit);
    }
  });
  const int64 place = start + z * arrays.z.stride + y * arrays.y.stride + x * arrays.x.stride;
  arrays.target[place] = cell_of(result);
}
