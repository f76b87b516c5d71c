// Strategy 3: the block covers the output tile, and only that core goes to shared memory. The halo
// is read from global memory, where neighbouring blocks have brought it into the cache. So a mask
// of any size fits. stencil.cuh has the -D values.
//
//   output tile  block
//   shared       block · sizeof(Cell) bytes
#include "stencil.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    core_tile(const __grid_constant__ Params params) {
  const Stencil s = stencil_of(params);
  const int3 t = thread_in_block(), block = block_size();
  Cell* core = shared_memory<Cell>();

  core[(t.z * block.y + t.y) * block.x + t.x] =
      s.load(t.x + s.x.before, t.y + s.y.before, t.z + s.z.before);
  __syncthreads();

  if (s.has_output(t.x, t.y, t.z)) {
    Cell sum = {};
    s.for_each_tap([&](Sum weight, int tx, int ty, int tz) {
      const int px = t.x + tx, py = t.y + ty, pz = t.z + tz;
      const unsigned cx = px - s.x.before, cy = AXES > 1 ? py - s.y.before : 0,
                     cz = AXES > 2 ? pz - s.z.before : 0;
      // `load` tells a ghost cell from the halo, and has done so for a ragged tile's core too.
      const bool in_core = cx < block.x && cy < block.y && cz < block.z;
      sum.add(weight, in_core ? core[(cz * block.y + cy) * block.x + cx] : s.load(px, py, pz));
    });
    s.store(t.x, t.y, t.z, sum);
  }
}
