// Any rank of a window that is too large for a network, or whose NaNs are omitted. Each thread
// bisects the range of its window's keys, which it reads from shared memory.
//
// Its -D values are those of cells.cuh.
#include "patch.cuh"
#include "select.cuh"

constexpr int MOST_RUNS = 800;

struct Params {
  Tiles tiles;
  Wanted wanted;
  int run_count;
  uint16 shifts[MOST_RUNS], lengths[MOST_RUNS];
};

extern "C" __global__ void __launch_bounds__(THREADS)
    rank_bisection(const __grid_constant__ Params params) {
  Patch patch(params.tiles);
  patch.load();
  __syncthreads();

  const Arrays& arrays = params.tiles.arrays;
  for (int n = 0; n < params.tiles.outputs && patch.has_outputs_left(); ++n) {
    const Word* window = patch.words + patch.first + n * patch.slab;
    patch.store_next(select(params.wanted, arrays.nan, [&](auto visit) {
      for (int run = 0; run < params.run_count; ++run) {
        const Word* words = window + params.shifts[run];
#pragma unroll 4
        for (int i = 0; i < params.lengths[run]; ++i) visit(words[i * arrays.channels]);
      }
    }));
  }
}
