// Strategy 2: the block covers the input tile. Each thread loads one cell, and those within the
// halo's width of the far edges then idle. stencil.cuh has the -D values.
//
//   output tile  block - (mask - 1)
//   shared       block · sizeof(Cell) bytes
#include "stencil.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    input_tile(const __grid_constant__ Params params) {
  const Stencil s = stencil_of(params);
  const int3 t = thread_in_block(), block = block_size();
  Cell* own = shared_memory<Cell>() + (t.z * block.y + t.y) * block.x + t.x;

  *own = s.load(t.x, t.y, t.z);
  __syncthreads();

  if (t.x < params.x.tile && t.y < params.y.tile && t.z < params.z.tile &&
      s.has_output(t.x, t.y, t.z)) {
    Cell sum = {};
    s.for_each_tap([&](Sum weight, int tx, int ty, int tz) {
      sum.add(weight, own[(tz * block.y + ty) * block.x + tx]);
    });
    s.store(t.x, t.y, t.z, sum);
  }
}
