// Layers whose matrix products are narrow, on tensor cores: groups, few inputs, or few outputs.
//
// A block brings a patch with its halo into shared memory, channels last, while it multiplies the
// one before. A *unit* is 4 or 8 channels of one cell. For each y of the window, K counts over
// (tap, unit), and a table gives each unit's offset. So one step along K may span several taps, and
// few channels waste little.
//
// A *stack* is MMA_ROWS outputs, one above another, and a *strip* is 16 stacks. A fragment of cells
// is one row of a strip, so it is loaded once for all the taps above and below that meet it.
//
// A *bundle* is one group, or several small ones whose weights lie along a diagonal. Its outputs
// are cut into *parts*. A block keeps to one *slab* of parts, and a warp to one part.
//
//   -DINPUT          float16, bfloat16 or float32, as the weights are. See epilogue.cuh too.
//   -DTAPS_Y, -DSTRIDE_Y, -DDILATION_Y
//   -DUNIT           4, or if the input has 16 bits also 8
//   -DMMA_ROWS       the fragments of 16 pixels in a warp's tile
//   -DMMA_CHANNELS   and those of 8 channels
//   -DMERGED         1 if a bundle has several groups
//   -DCHUNKED        1 if a patch holds only some of a bundle's inputs. A warp then has one strip.
//   -DGATHER         0 if units can be copied whole from the input
//   -DLOAD_RUN       if not, the neighbouring elements that one instruction loads
//   -DINTERLEAVED    0 if those are one channel's, or else the channels of the packed pixels
//   -DPLANAR         1 to put channels on the product's rows, so that a lane gets runs of pixels
//   -DSTAGED         1 to store planes through shared memory, as in staged_planes.cuh
//   -DSTORE_RUN      the most outputs that one instruction may store
//
//   block   (up to 256, 1, 1)
//   grid    (slabs · tile_step, 1, 1)
#ifndef INPUT  // the file compiles alone, with these -D values
#define INPUT float16
constexpr int TAPS_Y = 3, STRIDE_Y = 1, DILATION_Y = 1, UNIT = 8, MMA_ROWS = 2, MMA_CHANNELS = 2;
constexpr int MERGED = 1, CHUNKED = 0, GATHER = 0, PLANAR = 0, STAGED = 0, STORE_RUN = 1;
constexpr int LOAD_RUN = 1, INTERLEAVED = 0;
#endif
#include "../../../../_cuda/overlap.cuh"
#include "staged_planes.cuh"

// One chunk of one tile, and the buffer that holds it.
struct Stage {
  int tile, chunk, buffer;

  __device__ Stage next(const Params& params) const {
    const int other = params.shared.buffer - buffer;
    if (CHUNKED && chunk + 1 < params.chunks) return {tile, chunk + 1, other};
    return {tile + params.tile_step, 0, other};
  }
};

// Blocks of 256 threads on a multiprocessor, which leaves a thread 80, 128 or 255 registers.
constexpr int RESIDENT = SPLITS && SUMS > 16                             ? 1
                         : SPLITS || GATHER || SUMS > (MERGED ? 16 : 32) ? 2
                                                                         : 3;

extern "C" __global__ void __launch_bounds__(256, RESIDENT)
    conv_narrow_mma(const __grid_constant__ Params params) {
  int first_tile = blockIdx.x;
  const Slab slab(params, params.slabs.peel(first_tile));
  slab.write_tables();
  Warp warp(slab);
  wait_for_earlier_kernels();

  // The first turn of the loop only loads.
  for (Stage ready{-1}, loading{first_tile}; ready.tile < params.tiles;
       ready = loading, loading = loading.next(params)) {
    const bool is_first = ready.tile < 0;
    if (!is_first) wait_for_copies<0>(), __syncthreads();
    if (loading.tile < params.tiles) {
      if (CHUNKED || is_first) slab.load_weights(loading.chunk, loading.buffer);
      slab.load_patch(Corner(params, loading.tile), loading.chunk, loading.buffer);
      commit_copies();
    }
    if (is_first) {
      slab.load_biases();
      continue;
    }
    const Corner corner(params, ready.tile);
#pragma unroll 1
    for (int strip = warp.first_strip; strip < params.strips; strip += params.strip_step) {
      if (!CHUNKED || ready.chunk == 0) warp.clear();
      warp.multiply(corner, strip, ready.buffer);
      if (CHUNKED && ready.chunk < params.chunks - 1) continue;
      if constexpr (MERGED || SPLITS) warp.repair(corner, strip);
      if constexpr (STAGED) StagedTile(slab, corner).take(warp, strip);
      else warp.store(corner, strip);
    }
    if constexpr (STAGED)
      if (!CHUNKED || ready.chunk == params.chunks - 1) StagedTile(slab, corner).store(slab);
  }
}
